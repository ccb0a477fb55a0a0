"""Measures a watched source."""

from collections.abc import Callable
from typing import ClassVar

import polars as pl

from looptrace.libraries.pytorch import reader as dataloader
from looptrace.libraries.watched.model import Model
from looptrace.read.intervals import Intervals
from looptrace.read.tables import Capture, Loader
from looptrace.reduce.chain import ChainTrace
from looptrace.reduce.sums import seconds_in
from looptrace.reduce.trace import LoaderTrace, Topics

_NO_WORKERS = {"num_workers": 0, "prefetch_factor": None, "persistent_workers": False, "in_order": None}


class Reader(dataloader.Reader):
    essential_probes: ClassVar = {"watch"}
    loader_fields: ClassVar = ChainTrace.loader_fields  # Its probe describes it as a chain of one link.
    works_by_element = True
    dispatch_names_worker = False
    model_type: ClassVar = Model

    def __init__(self, capture: Capture, loader: Loader, run_stacks: Callable[[], pl.DataFrame]) -> None:
        super().__init__(capture, loader, run_stacks)
        self.settings = self.settings | _NO_WORKERS

    def explain(self) -> Topics:
        yield "Workers", "None. The loop does its own loading, and then its step."

    def is_covered_by(self, other: LoaderTrace) -> bool:
        """Its wait may be mostly that of a loader inside it, of which more is known."""
        if isinstance(other, Reader) or other.lane != self.lane:
            return False
        return (Intervals.of(other.calls) & Intervals.of(self.calls)).seconds > seconds_in(self.calls) / 2

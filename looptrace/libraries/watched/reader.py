"""Measures a watched source."""

from collections.abc import Callable
from functools import cached_property
from typing import ClassVar

import numpy as np
import polars as pl

from looptrace import words
from looptrace.libraries.pytorch import reader as dataloader
from looptrace.libraries.pytorch.model import Model as DataLoaderModel
from looptrace.libraries.watched.model import Model
from looptrace.profile.evidence import Gap
from looptrace.profile.graph import Work
from looptrace.read.dialect import Tables
from looptrace.read.intervals import Intervals
from looptrace.read.tables import Capture, Loader
from looptrace.reduce.chain import ChainTrace
from looptrace.reduce.gil import StepsGil, steps_gil
from looptrace.reduce.sums import Records, seconds_in
from looptrace.reduce.trace import LoaderTrace, Topics

_NO_WORKERS = {"num_workers": 0, "prefetch_factor": None, "persistent_workers": False, "in_order": None}
_MOST_PARTS_OF_A_BATCH = 4
_UNFOLLOWED = Gap(
    "several threads call it at once, and no loop was seen to take their results",
    "Results are followed through a Future, a queue.Queue or a ThreadPool. Otherwise, watch what the loop iterates.",
)


class Reader(dataloader.Reader):
    essential_probes: ClassVar = {"watch"}
    loader_fields: ClassVar = ChainTrace.loader_fields  # Its probe describes it as a chain of one link.
    topics: ClassVar = {"pooled": {"loader": str}, "returns-a-loader": {"loader": str}}
    works_by_element = True
    dispatch_names_worker = False
    model_type: ClassVar = Model

    @classmethod
    def address(cls, tables: Tables, loaders: list[Loader]) -> Tables:
        """The threads of a pool are numbered as its workers."""
        tables, spans = super().address(tables, loaders), tables.spans
        pooled = [loader.id for loader in loaders if loader.facts.get("is_pooled")]
        if not (followed := spans.filter(pl.col("loader").is_in(pooled), kind="take")["loader"].unique().to_list()):
            return tables
        thread = pl.when(pl.col("loader").is_in(followed), kind="fetch").then("tid").rank("dense").over("loader") - 1
        return tables._replace(spans=tables.spans.with_columns(pl.coalesce("worker_id", thread.cast(pl.Int32))))

    def __init__(self, capture: Capture, loader: Loader, run_stacks: Callable[[], pl.DataFrame]) -> None:
        super().__init__(capture, loader, run_stacks)
        # A program may make a new pool for each epoch, so only the threads that load at the same time are counted.
        starts, ends = (np.sort(self.worker_fetches[edge].to_numpy()) for edge in ("start", "end"))
        self._threads = int((np.arange(len(starts)) - np.searchsorted(ends, starts, "right") + 1).max(initial=0))
        self.settings = self.settings | _NO_WORKERS | {"num_workers": self._threads}

    def measure_model(self) -> DataLoaderModel:
        model = super().measure_model()
        if self._threads and isinstance(model, Model):
            begun = self.worker_fetches["start"].sort().to_numpy()
            taken = np.searchsorted(self.delivered["wait_end"].to_numpy(), begun)
            model.ahead = max(int((np.arange(len(begun)) - taken).max()) + 1, 2 * self._threads)
            model.steps_gil_wait = self._steps_gil.share
        return model

    def own_records(self) -> dict[str, Records]:
        records = super().own_records()
        if not self._threads:
            return records
        return {"load": records["load"], "loop": Records("overhead", Work()), **self._steps_gil.records}

    @cached_property
    def _steps_gil(self) -> StepsGil:
        return steps_gil(self, seconds_in(self.fetches, pl.col("cpu")) * self._gil.held, has_threads=True)

    def why_unseen(self) -> Gap | None:
        """Threads that work between their calls are loops in their own right."""
        if not self.facts.get("is_pooled") or self._threads:
            return None
        return _UNFOLLOWED if seconds_in(self.of_kind("step"), pl.col("cpu")) < 0.1 * seconds_in(self.fetches) else None

    def explain(self) -> Topics:
        if self._threads:
            yield (
                "Workers",
                f"{words.count(self._threads, 'thread')} call it at once, and the loop takes their results.",
            )
        else:
            yield "Workers", "None. The loop does its own loading, and then its step."

    def is_covered_by(self, other: LoaderTrace) -> bool:
        """Its wait may be mostly that of a loader inside it, or its calls a part of a loader's loading."""
        if isinstance(other, Reader):
            return bool(self.facts.get("returns_a_loader")) or self._gives_way_to(other)
        waiting = Intervals.of(other.calls) & Intervals.of(self.calls)
        if other.lane == self.lane and waiting.seconds > seconds_in(self.calls) / 2:
            return True
        own, theirs = (
            each.of_kind("fetch").drop_nulls("lane").partition_by("lane", as_dict=True) for each in (self, other)
        )
        inside = sum((Intervals.of(own[lane]) & Intervals.of(theirs[lane])).seconds for lane in own.keys() & theirs)
        return inside > min(seconds_in(each.of_kind("fetch")) for each in (self, other)) / 2

    def _gives_way_to(self, other: "Reader") -> bool:
        """A function that returns an iterable is recorded twice. `x, y = get_batch()` iterates what is only a batch."""
        is_function = bool(self.facts.get("is_a_function"))
        function, iterable = (self, other) if is_function else (other, self)
        if iterable.facts["title"] != f"{function.facts['title']}()":
            return False
        calls, elements = (int(each.epochs["batches"].sum()) for each in (function, iterable))
        yields_batches = calls == 1 or elements > _MOST_PARTS_OF_A_BATCH * iterable.epochs.height
        return yields_batches == is_function

"""A function or an iterable that the user pointed out. It is a DataLoader with no workers, as far as costs go."""

import difflib
import os
import re
from collections.abc import Callable
from dataclasses import replace
from typing import ClassVar

import polars as pl

from looptrace import words
from looptrace.model.contract import Topics
from looptrace.model.graph import Setting, Settings
from looptrace.model.intervals import Intervals
from looptrace.model.libraries.dataloader import DataLoaderTrace
from looptrace.model.libraries.phrases import WATCHED
from looptrace.model.origins import with_packages
from looptrace.model.tables import Capture, Loader
from looptrace.model.trace import LoaderTrace, seconds_in

_NO_WORKERS = {"num_workers": 0, "prefetch_factor": None, "persistent_workers": False, "in_order": None}
_LOADS = re.compile(r"(?i)batch|load|data|sampl|read|fetch|next|iter")
_LEAST_SHARE = 0.05


class WatchedTrace(DataLoaderTrace):
    essential_probes: ClassVar = {"watch"}
    phrases: ClassVar = WATCHED

    def __init__(self, capture: Capture, loader: Loader, run_stacks: Callable[[], pl.DataFrame]) -> None:
        super().__init__(capture, loader, run_stacks)
        self.settings = {**self.settings, **_NO_WORKERS}

    def tunable(self, settings: Settings) -> list[Setting]:
        risk = "Each worker has its own copy of its state, so each needs its own seed, or its own part of the data."
        return [replace(super().tunable(settings)[0], risk=risk, needs_code=True)]

    def explain(self) -> Topics:
        yield "Workers", "None. The loop does its own loading, and then its step."


def wraps_another(loader: LoaderTrace, everyone: list[LoaderTrace]) -> bool:
    """Its wait is mostly that of a loader inside it, of which more is known."""
    inner = (other for other in everyone if isinstance(loader, WatchedTrace) and other.lane == loader.lane)
    waits = (Intervals.of(other.calls) for other in inner if not isinstance(other, WatchedTrace))
    return any((calls & Intervals.of(loader.calls)).seconds > seconds_in(loader.calls) / 2 for calls in waits)


def names_not_found(capture: Capture) -> list[str]:
    notes = [note for process in capture.processes for note in process.notes]
    found = {note["name"] for note in notes if note["topic"] == "watching"}
    known = sorted({name for note in notes if note["topic"] == "watchable" for name in note["names"]})
    refused = sorted({note["name"] for note in notes if note["topic"] == "unwatchable"})
    told = [f"{name} is an asynchronous generator, which looptrace cannot watch. It ran as usual." for name in refused]
    for name in (name for name in capture.job.get("watch", ()) if name not in found):
        near = difflib.get_close_matches(name.rpartition(":")[2], known, 3, 0.4)
        told.append(
            f"--watch {name} was never found at the top level of the script or of a module that it imported."
            + words.when(near, f" The nearest names: {words.listing(near)}.")
        )
    return told


def what_to_watch(capture: Capture) -> str | None:
    """For a run with no loader: the outermost function of the user's that sounds like one, and took the most time."""
    own = with_packages(capture.frames).filter(pl.col("package").is_null(), ~pl.col("function").str.contains("<"))
    first = own.filter(pl.col("function").str.contains(_LOADS.pattern)).sort("depth").unique("stack", keep="first")
    stacks = capture.stacks.join(first, on="stack").group_by("file", "function").agg(pl.col("weight").sum())
    if stacks.is_empty():
        return None
    file, function, weight = stacks.sort("weight", "function").row(-1)
    if weight < _LEAST_SHARE * capture.duration:
        return None
    name = re.sub(r"\.__(next|iter|call)__$", "", function)
    return (
        f"{function} in {os.path.basename(file)} took about {words.duration(weight / 1e9)}. If it loads your batches, "
        f"run again with --watch {name}."
    )

"""The totals of a stream's stages, summed over the processes that loaded it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import polars as pl

from looptrace.format import StageTally
from looptrace.read.tables import Capture, Loader, Process

_TIMES = StageTally.IN_FETCH, StageTally.ON_THREADS


class Spent(NamedTuple):
    """Seconds of a thread's time."""

    cpu: float = 0.0
    queued: float = 0.0
    blocked: float = 0.0


@dataclass(eq=False)
class StageTotals:
    about: dict[str, Any]
    """Its `stream-stage` note."""
    place: tuple[str, int] | None
    words: list[int] = field(default_factory=lambda: [0] * StageTally.SIZE)
    called: dict[str, "StageTotals"] = field(default_factory=dict)
    """The stages that it calls, by key."""

    def spent(self, where: StageTally) -> Spent:
        wall = self.words[where]
        off_core = min(self.words[where + 1], wall)
        queued = min(self.words[where + 2], off_core)
        return Spent((wall - off_core) / 1e9, queued / 1e9, (off_core - queued) / 1e9)

    @property
    def longest_calls(self) -> float:
        """The seconds that its longest call in each process took, added up."""
        return sum(self.words[where + 3] for where in _TIMES) / 1e9

    @property
    def is_one_off(self) -> bool:
        """Whether most of its time went in one call in each process, as on a lazy import."""
        return self.longest_calls > sum(self.words[where] for where in _TIMES) / 1e9 / 2

    @property
    def is_handed_on(self) -> bool:
        """Whether another thread runs it, and the stages before it, for the one that wants its elements."""
        return self.words[StageTally.BETWEEN] > 0

    @property
    def waits_for_threads(self) -> bool:
        return self.about["has_pool"] or any(each.is_handed_on for each in self.called.values())

    def in_order(self) -> Iterator["StageTotals"]:
        """It and all that it calls, as an element passes them."""
        inner = [each for each in self.called.values() if each.about["is_inner"]]
        for each in (each for each in self.called.values() if each not in inner):
            yield from each.in_order()
        yield self
        for each in inner:
            yield from each.in_order()


def stream_totals(capture: Capture, loader: Loader) -> list[StageTotals]:
    """In order. Empty if any are incomplete, or if they count a whole outer run of which this is an excerpt."""
    processes = [capture.processes[loader.process], *capture.workers_of(loader)]
    places, failed, last = dict[str, Any](), set[str](), dict[str, StageTotals]()
    for note in (note for process in processes for note in process.notes):
        if note["topic"] == "stream-places" and note["loader"] == loader.key:
            places |= note["places"]
        elif note["topic"] == "probe-failed":
            failed.add(note["observes"])
    for process in processes:
        known: dict[int, StageTotals] = {}
        for note in _stage_notes(process, loader):
            if note["observer"] in failed or not note.get("totals") or capture.job.is_excerpt:
                return []
            siblings = known[note["consumer"]].called if note["consumer"] in known else last
            place = places.get(note["key"])
            stage = known[note["at"]] = siblings.setdefault(note["key"], StageTotals(note, place and tuple(place)))
            stage.words = [total + more for total, more in zip(stage.words, note["totals"], strict=True)]
    return [stage for each in last.values() for stage in each.in_order()]


def _stage_notes(process: Process, loader: Loader) -> list[dict[str, Any]]:
    own = {note["id"] for note in process.notes if note["topic"] == "subject" and note.get("loader") == loader.key}
    return [note for note in process.notes if note["topic"] == "stream-stage" and note["subject"] in own]


def on_threads(stages: list[StageTotals]) -> Spent:
    """What other threads spent on the stream, with what it took to hand them each element."""
    parts = [stage.spent(where) for stage in stages for where in (StageTally.ON_THREADS, StageTally.BETWEEN)]
    return Spent(*(sum(column) for column in zip(*parts, strict=True)))


def runs_on_threads(stages: list[StageTotals]) -> bool:
    return any(stage.waits_for_threads or stage.is_handed_on for stage in stages)


def with_threads_work(fetches: pl.DataFrame, stages: list[StageTotals]) -> pl.DataFrame:
    """A fetch that waits while the library's own threads run its stages is not blocked: that time is their work.

    So their CPU time, and their waits for a core, become the fetch's own, as far as it was waiting.
    """
    if not runs_on_threads(stages):
        return fetches
    threads, cpu, queued = on_threads(stages), pl.col("cpu"), pl.col("queued")
    waited = sum(stage.spent(StageTally.IN_FETCH).blocked for stage in stages)
    blocked = pl.col("end") - pl.col("start") - cpu - queued.fill_null(0)
    # A fetch that follows many quick ones has no reading of its process's CPU time.
    worked = pl.coalesce(pl.col("process_cpu") - cpu, blocked * (threads.cpu / waited if waited else 0.0))
    worked = worked.clip(0, blocked).cast(pl.Int64)
    crowded = (worked * (threads.queued / threads.cpu if threads.cpu else 0.0)).clip(0, blocked - worked)
    return fetches.with_columns(cpu=cpu + worked, queued=queued + crowded.cast(pl.Int64))

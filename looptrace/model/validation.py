"""Takes out of a file the records that cannot be true, so that damage is never turned into figures.

Events and readings end at the first such record, since a loop with batches missing from its middle would look slow.
Notes and blocks stand alone, so only the one is lost.
"""

from dataclasses import dataclass
from statistics import median_low
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from looptrace.format import UNKNOWN, Block, Gauge, Kind, Layout, Outcome, State, Tally
from looptrace.model.reader import CaptureFile
from looptrace.model.topics import TIME_FIELDS, Note

_SECOND = 10**9
_LONGEST_RUN = 366 * 86_400 * _SECOND
_LONGEST_SET_UP = 3600 * _SECOND  # from a launcher's start to its first record
_GRACE = 10 * _SECOND
_MOST_WEIGHT_PER_AGE = 16  # a stack of an idle thread stands for several intervals
_ABSURD = 2**56  # as a count, as bytes, or as nanoseconds on one core

_NUMBERED_BY_VALUE = [Kind.DISPATCH, Kind.COLLECT, Kind.OPERATOR_TASK, Kind.DECODE]
_CPU_TOTALS = [Gauge.CPU, Gauge.MACHINE_BUSY, Gauge.MACHINE_STOLEN, Gauge.THROTTLED, Gauge.QUOTA_USED]  # of many cores

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Lifetime:
    """The times at which one launch can have recorded anything, on one host's clock."""

    first: int
    last: int
    has_ended: bool
    """Otherwise it is live or was killed, and `last` is only a bound."""

    @classmethod
    def of(cls, files: list[CaptureFile]) -> "Lifetime":
        for file in files:
            for run in file.about("run"):
                if 0 <= file.monotonic - run["time"] <= _LONGEST_SET_UP:
                    return cls._from_launcher(file, run["time"] - _GRACE)
        middle = median_low(file.monotonic for file in files)
        return cls(middle - _LONGEST_RUN, middle + _LONGEST_RUN, False)

    @classmethod
    def _from_launcher(cls, file: CaptureFile, first: int) -> "Lifetime":
        unended, times = cls(first, first + _LONGEST_RUN, False), file.readings["time"]
        earliest_end = median_low([file.monotonic, *times[unended.holds(times)][-8:].tolist()])
        for end in file.about("end"):
            if earliest_end <= end["time"] <= unended.last:
                return cls(first, end["time"] + _GRACE, True)
        return unended

    def holds(self, time: Any) -> Any:
        return (time >= self.first) & (time <= self.last)

    def lived_by(self, file: CaptureFile) -> "Lifetime":
        """A process may outlive the run, as a worker outlives a `trace()` block."""
        return Lifetime(max(self.first, file.monotonic - _LONGEST_SET_UP), self.first + 2 * _LONGEST_RUN, False)


def validate(file: CaptureFile, run: Lifetime, is_settled: bool) -> None:
    """Unless it `is_settled`, the file may have been read or copied while it was written, and may lack anything."""
    own = run.lived_by(file)
    _validate_notes(file, run, own)
    file.readings = _up_to(_impossible_readings(file.readings, run), file.readings, "reading", file)
    file.events = _up_to(_impossible_events(file.events, own), file.events, "event", file)
    _validate_subjects(file)
    _validate_blocks(file, own, is_settled)
    _validate_tallies(file)
    _validate_stacks(file, run)
    _end_with_the_run(file, run)
    if is_settled and file.lacks:
        _blame(file, file.lacks)


def forget_unwritten_blocks(file: CaptureFile, since: int) -> None:
    """Once a write has failed, a fetch's block may be in memory only, and its offset means nothing."""
    file.events["value"][(file.events["kind"] == Kind.FETCH) & (file.events["start"] >= since)] = 0


def _blame(file: CaptureFile, damage: str) -> None:
    file.damage = file.damage or damage


def _up_to(is_impossible: Mask, records: NDArray[Any], noun: str, file: CaptureFile) -> NDArray[Any]:
    if not is_impossible.any():
        return records
    first = int(is_impossible.argmax())
    _blame(file, f"{noun} {first + 1:,} of {len(records):,} is impossible")
    return records[:first]


def _validate_notes(file: CaptureFile, run: Lifetime, own: Lifetime) -> None:
    is_launchers = bool(file.about("run"))

    def is_kept(note: Note) -> bool:
        times = [note[name] for name in TIME_FIELDS.get(note["topic"], ()) if note.get(name) is not None]
        if all(map(run.holds, times)) and (note["topic"] != "end" or run.has_ended):
            return True
        if is_launchers or not all(map(own.holds, times)):
            _blame(file, f"one {note['topic']!r} note has an impossible time")
        return False

    file.notes = list(filter(is_kept, file.notes))


def _impossible_events(events: NDArray[Any], own: Lifetime) -> Mask:
    kind, start, end, value = (np.ascontiguousarray(events[name]) for name in ("kind", "start", "end", "value"))
    largest_value = np.full(1 << 16, _ABSURD)
    largest_value[_NUMBERED_BY_VALUE], largest_value[Kind.WAIT] = 2**31 - 1, 2**63 - 1
    is_possible: Mask = (
        np.isin(kind, list(Kind), kind="table")
        & (events["outcome"] <= max(Outcome))
        & own.holds(start)
        & ((events["outcome"] == Outcome.OPEN) | ((end >= start) & (end <= own.last)))
        & (value >= UNKNOWN)
        & (value <= largest_value[kind])
    )
    for name in ("count", "epoch", "batch"):
        is_possible &= events[name] >= UNKNOWN
    return ~is_possible


def _end_with_the_run(file: CaptureFile, run: Lifetime) -> None:
    """What began after the run is no part of it, and what ended after it was still open."""
    events = file.events
    is_late = np.maximum(events["start"], np.where(events["outcome"] == Outcome.OPEN, 0, events["end"])) > run.last
    if is_late.any():
        # A thread cannot do the same thing again at an earlier time.
        alike = pl.DataFrame({name: np.ascontiguousarray(events[name]) for name in ("tid", "kind", "subject")})
        is_followed = (~pl.col("late")).cum_max(reverse=True).over(alike.columns)
        is_impossible = alike.with_columns(late=is_late).select(pl.col("late") & is_followed).to_series().to_numpy()
        events = _up_to(is_impossible, events, "event", file)
        events["outcome"][is_late[: len(events)]] = Outcome.OPEN
        events = events[events["start"] <= run.last]
    events["end"][events["outcome"] == Outcome.OPEN] = 0  # a kill can come between the two
    file.events = events


def _impossible_readings(readings: NDArray[Any], run: Lifetime) -> Mask:
    gauge, value = readings["gauge"], readings["value"]
    is_possible: Mask = (
        np.isin(gauge, list(Gauge))
        & run.holds(readings["time"])
        & (np.minimum(readings["pid"], readings["tid"]) >= 0)
        & (value >= 0)
        & ((value < _ABSURD) | np.isin(gauge, _CPU_TOTALS))
    )
    return ~is_possible


def _validate_stacks(file: CaptureFile, run: Lifetime) -> None:
    """Stacks end at the first whose frames are lost, as those that were left would favour the lines seen earliest."""
    frames, stacks = file.frames, file.stacks
    if not (len(frames) or len(stacks)):
        return
    is_possible = (
        (frames["id"] == np.arange(len(frames)) + 1) & (frames["parent"] < frames["id"]) & (frames["line"] > 0)
    )
    frames = _up_to(~is_possible, frames, "frame", file)
    is_possible = (
        np.isin(stacks["state"], list(State))
        & run.holds(stacks["time"])
        & (np.minimum(stacks["pid"], stacks["tid"]) > 0)
        & (stacks["weight"] > 0)
        & (stacks["weight"] <= _MOST_WEIGHT_PER_AGE * (stacks["time"] - run.first))
    )
    stacks = _up_to(~is_possible, stacks, "stack", file)
    is_named = np.isin(frames["function"], [note["id"] for note in file.about("function")])
    file.frames = frames[: np.append(is_named, False).argmin()]
    file.stacks = stacks[: np.append(stacks["stack"] <= len(file.frames), False).argmin()]
    if len(file.stacks) < len(stacks):
        file.lacks = file.lacks or "some stacks refer to frames that it does not hold"


def _validate_subjects(file: CaptureFile) -> None:
    is_known = np.isin(file.events["subject"], [0, *(note["id"] for note in file.about("subject"))])
    if not is_known.all():
        file.lacks = file.lacks or "some events refer to notes that it does not hold"
        file.events = file.events[is_known]


def _validate_blocks(file: CaptureFile, own: Lifetime, is_settled: bool) -> None:
    """A fetch whose block is unsound is kept, without its samples."""
    words = file.words
    rows = np.flatnonzero((file.events["kind"] == Kind.FETCH) & (file.events["value"] > 0))
    if not len(rows):
        return
    fetches = file.events.take(rows)
    at = fetches["value"] // 8
    size, layout, process_cpu = (words.take(at + field, mode="clip") for field in list(Block)[: Block.COLLATE_START])
    columns = 1 + (layout & Layout.INDICES > 0).astype(int) + (layout & Layout.DATASET_INDICES > 0)
    is_whole = (size >= 0) & (size < len(words)) & (at + Block.STAMPS + size * columns < len(words))
    is_sound = is_whole & (layout >= 0) & (layout <= sum(Layout)) & (process_cpu < _LONGEST_RUN)
    is_sound &= np.cumsum(np.where(is_sound, size, 0)) <= len(words)  # blocks cannot share space
    since, until = fetches["start"], np.where(fetches["outcome"] == Outcome.OPEN, own.last, fetches["end"])
    is_sound[is_sound] = _are_in_order(words, is_settled, *(column[is_sound] for column in (at, size, since, until)))
    if (~is_sound & ((at < len(words)) | is_settled)).any():
        _blame(file, f"the samples of {(~is_sound).sum():,} of its fetches are missing or impossible")
    file.events["value"][rows[~is_sound]] = 0


def _validate_tallies(file: CaptureFile) -> None:
    for note in file.about("tally"):
        totals = file.words[note["at"] // 8 :][: len(Tally)]
        if len(totals) < len(Tally):
            file.lacks = file.lacks or "a loader's totals are missing"
        elif totals.min() < 0 or totals.max() >= _ABSURD:
            _blame(file, "a loader's totals are impossible")
        else:
            continue
        file.notes.remove(note)


def _are_in_order(words: NDArray[np.int64], is_settled: bool, at: Any, size: Any, since: Any, until: Any) -> Mask:
    """Whether each block's clock readings rise from `since` to `until`, with only zeros after them."""
    order = np.argsort(at, kind="stable")  # so that the stretches between blocks are passed over only once
    first = at + Block.STAMPS
    earlier, later = words[:-1], words[1:]
    steps_back = np.append((later != 0) & ((later < earlier) | ((earlier == 0) & is_settled)), False)
    pairs = np.column_stack([first, first + size])[order].ravel()
    is_disordered, latest = np.empty(len(at), bool), np.empty_like(at)
    is_disordered[order] = np.logical_or.reduceat(steps_back, pairs)[::2]
    latest[order] = np.maximum.reduceat(words, pairs)[::2]
    is_in_order: Mask = ~is_disordered | (size == 0)
    for time in (words[at + Block.COLLATE_START], words[first], latest, words[first + size]):
        is_in_order &= (time == 0) | ((time >= since) & (time <= until))
    return is_in_order

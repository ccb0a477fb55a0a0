"""Takes out of a file the records that cannot be true, so that damage is never turned into figures.

Events and readings end at the first such record, since a loop with batches missing from its middle would look slow.
Notes and blocks stand alone, so only the one is lost.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median_low
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from looptrace.format import UNKNOWN, Block, Gauge, Kind, Layout, Outcome, StageTally, State, Stream, Tally
from looptrace.read.files import CaptureFile, Records
from looptrace.read.notes import TIME_FIELDS, Note

_SECOND = 10**9
_LONGEST_RUN = 366 * 86_400 * _SECOND
_LONGEST_SET_UP = 3600 * _SECOND  # from a launcher's start to its first record
_GRACE = 10 * _SECOND
_MOST_WEIGHT_PER_AGE = 16  # a stack of an idle thread stands for several intervals
_ABSURD = 2**56  # as a count, as bytes, or as nanoseconds on one core

_LARGEST_VALUE = np.full(1 << 16, UNKNOWN - 1)  # by kind, so that no value is possible for a kind that does not exist
_LARGEST_VALUE[list(Kind)], _LARGEST_VALUE[Kind.WAIT] = _ABSURD, 2**63 - 1
_LARGEST_VALUE[[Kind.DISPATCH, Kind.COLLECT, Kind.OPERATOR_TASK, Kind.DECODE]] = 2**31 - 1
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


@dataclass(eq=False)
class Validated:
    """A file whose notes, readings and frames have been checked. Its other records are checked as they are read."""

    file: CaptureFile
    run: Lifetime
    is_settled: bool
    """Otherwise it may have been read or copied while it was written, and may lack anything."""
    write_failed_at: int | None = None

    def __post_init__(self) -> None:
        file, self._own = self.file, self.run.lived_by(self.file)
        _validate_notes(file, self.run, self._own)
        file.readings = _up_to(_impossible_readings(file.readings, self.run), file.readings, "reading", file)
        _validate_tallies(file)
        _validate_frames(file)

    @property
    def damage(self) -> str | None:
        """As far as it has been read."""
        return self.file.damage or (self.file.lacks if self.is_settled else None)

    def events(self) -> Iterator[Records]:
        file, earlier = self.file, 0
        subjects = np.array([0, *(note["id"] for note in file.about("subject"))])
        for chunk in file.chunks(Stream.EVENTS):
            if self.write_failed_at is not None:  # A block may then be in memory only, so its offset means nothing.
                chunk["value"][(chunk["kind"] == Kind.FETCH) & (chunk["start"] >= self.write_failed_at)] = 0
            events = _up_to(_impossible_events(chunk, self._own, self.run), chunk, "event", file, earlier)
            is_whole, earlier = len(events) == len(chunk), earlier + len(chunk)
            if not (is_known := np.isin(events["subject"], subjects)).all():
                file.lacks = file.lacks or "some events refer to notes that it does not hold"
                events = events[is_known]
            yield until(self.run.last, events)
            if not is_whole:
                return

    def stacks(self) -> Iterator[Records]:
        """They end at the first whose frames are lost, as those that were left would favour the lines seen earliest."""
        file, earlier = self.file, 0
        for chunk in file.chunks(Stream.STACKS):
            possible = _up_to(_impossible_stacks(chunk, self.run), chunk, "stack", file, earlier)
            stacks = possible[: np.append(possible["stack"] <= len(file.frames), False).argmin()]
            if len(stacks) < len(possible):
                file.lacks = file.lacks or "some stacks refer to frames that it does not hold"
            yield stacks
            if len(stacks) < len(chunk):
                return
            earlier += len(chunk)

    def blocks(self, events: Records) -> NDArray[np.int64]:
        """The words of these events' blocks. Each fetch's value becomes its block's place among those words.

        A fetch whose block is unsound is kept, without its samples.
        """
        rows = np.flatnonzero((events["kind"] == Kind.FETCH) & (events["value"] > 0))
        if not len(rows):
            return np.empty(0, np.int64)
        fetches = events.take(rows)
        words, at = self.file.blocks(fetches["value"])
        size, layout, process_cpu = (
            words.take(at + field, mode="clip") for field in list(Block)[: Block.COLLATE_START]
        )
        columns = 1 + (layout & Layout.INDICES > 0).astype(int) + (layout & Layout.DATASET_INDICES > 0)
        is_whole = (size >= 0) & (size < len(words)) & (at + Block.STAMPS + size * columns < len(words))
        is_sound = is_whole & (layout >= 0) & (layout <= sum(Layout)) & (process_cpu < _LONGEST_RUN)
        is_sound &= np.cumsum(np.where(is_sound, size, 0)) <= len(words)  # blocks cannot share space
        since, end = fetches["start"], np.where(fetches["outcome"] == Outcome.OPEN, self._own.last, fetches["end"])
        is_sound[is_sound] = _are_in_order(words, self.is_settled, *(part[is_sound] for part in (at, size, since, end)))
        if (~is_sound & ((at < len(words)) | self.is_settled)).any():
            self.file.blame(f"the samples of {(~is_sound).sum():,} of its fetches are missing or impossible")
        events["value"][rows] = at * is_sound
        return words


def until(last: int, events: Records) -> Records:
    """The events as they stood at a time: what began later is left out, and what ended later is still open."""
    events["outcome"][events["end"] > last] = Outcome.OPEN
    events["end"][events["outcome"] == Outcome.OPEN] = 0  # A kill can come between the writing of the two.
    return events if events["start"].max(initial=0) <= last else events[events["start"] <= last]


def _up_to(is_impossible: Mask, records: Records, noun: str, file: CaptureFile, earlier: int = 0) -> Records:
    if not is_impossible.any():
        return records
    first = int(is_impossible.argmax())
    file.blame(f"{noun} {earlier + first + 1:,} is impossible")
    return records[:first]


def _validate_notes(file: CaptureFile, run: Lifetime, own: Lifetime) -> None:
    is_launchers = bool(file.about("run"))

    def is_kept(note: Note) -> bool:
        times = [note[name] for name in TIME_FIELDS.get(note["topic"], ()) if note.get(name) is not None]
        if all(map(run.holds, times)) and (note["topic"] != "end" or run.has_ended):
            return True
        if is_launchers or not all(map(own.holds, times)):
            file.blame(f"one {note['topic']!r} note has an impossible time")
        return False

    file.notes = list(filter(is_kept, file.notes))


def _impossible_events(events: Records, own: Lifetime, run: Lifetime) -> Mask:
    kind, start, end, value = (np.ascontiguousarray(events[name]) for name in ("kind", "start", "end", "value"))
    outcome = np.ascontiguousarray(events["outcome"])
    is_possible: Mask = (
        (outcome <= max(Outcome))
        & own.holds(start)
        & ((outcome == Outcome.OPEN) | ((end >= start) & (end <= own.last)))
        & (value >= UNKNOWN)
        & (value <= _LARGEST_VALUE[kind])
    )
    for name in ("count", "epoch", "batch"):
        is_possible &= events[name] >= UNKNOWN
    is_late = (start > run.last) | ((end > run.last) & (outcome != Outcome.OPEN))
    if is_late.any():  # An event may outlast the run, but its thread cannot then do the same again at an earlier time.
        alike = pl.DataFrame({name: np.ascontiguousarray(events[name]) for name in ("tid", "kind", "subject")})
        is_followed = (~pl.col("late")).cum_max(reverse=True).over(alike.columns)
        is_possible &= ~alike.with_columns(late=is_late).select(pl.col("late") & is_followed).to_series().to_numpy()
    return ~is_possible


def _impossible_readings(readings: Records, run: Lifetime) -> Mask:
    gauge, value = readings["gauge"], readings["value"]
    is_possible: Mask = (
        np.isin(gauge, list(Gauge))
        & run.holds(readings["time"])
        & (np.minimum(readings["pid"], readings["tid"]) >= 0)
        & (value >= 0)
        & ((value < _ABSURD) | np.isin(gauge, _CPU_TOTALS))
    )
    return ~is_possible


def _impossible_stacks(stacks: Records, run: Lifetime) -> Mask:
    is_possible: Mask = (
        np.isin(stacks["state"], list(State))
        & run.holds(stacks["time"])
        & (np.minimum(stacks["pid"], stacks["tid"]) > 0)
        & (stacks["weight"] > 0)
        & (stacks["weight"] <= _MOST_WEIGHT_PER_AGE * (stacks["time"] - run.first))
    )
    return ~is_possible


def _validate_frames(file: CaptureFile) -> None:
    if len(frames := file.frames):
        is_in_order = (frames["id"] == np.arange(len(frames)) + 1) & (frames["parent"] < frames["id"])
        frames = _up_to(~(is_in_order & (frames["line"] > 0)), frames, "frame", file)
        is_named = np.isin(frames["function"], [note["id"] for note in file.about("function")])
        file.frames = frames[: np.append(is_named, False).argmin()]


def _validate_tallies(file: CaptureFile) -> None:
    """Each sound tally's note gets its `totals`."""
    for note in file.about("stream-stage"):
        # Two clocks are read a moment apart, so a sum of their differences can come out just below zero.
        totals = file.words_at(note["at"] - note["at"] % 8, StageTally.SIZE)
        is_sound = len(totals) == StageTally.SIZE and max(totals) < _ABSURD
        note["totals"] = [max(0, total) for total in totals] if is_sound else None
    for note in file.about("tally"):
        note["totals"] = totals = file.words_at(note["at"] - note["at"] % 8, len(Tally))
        if len(totals) < len(Tally):
            file.lacks = file.lacks or "a loader's totals are missing"
        elif min(totals) < 0 or max(totals) >= _ABSURD:
            file.blame("a loader's totals are impossible")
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

"""Writes events and blocks. native/ has a quicker twin, so arguments are by position, as it takes them."""

import threading
from collections.abc import Callable, Sequence
from struct import Struct
from time import monotonic_ns
from typing import Any

from looptrace import format as fmt
from looptrace.format import UNKNOWN, Kind, Outcome, Stream
from looptrace.record.clock import Moment, ThreadClock
from looptrace.record.sample_block import SampleBlock
from looptrace.record.writer import Segment, Writer

_EVENTS, _EVENT_SIZE, _DONE, _TRANSFORM = Stream.EVENTS, fmt.EVENT.size, Outcome.DONE, Kind.TRANSFORM
_write_event, _write_end = fmt.EVENT.pack_into, fmt.EVENT_END.pack_into
_write_int32, _write_int64 = Struct("<i").pack_into, Struct("<q").pack_into


def _wall_time() -> Moment:
    return monotonic_ns(), 0, 0


class Event:
    """A span that is already in the file, marked as open."""

    __slots__ = ("_now", "_offset", "_segment", "started", "tid")

    def __init__(self, segment: Segment, offset: int, tid: int, now: Callable[[], Moment]) -> None:
        self._segment, self._offset, self.tid, self._now, self.started = segment, offset, tid, now, now()

    def set_batch(self, batch: int, /) -> None:
        _write_int32(self._segment.buffer, self._offset + fmt.EVENT_BATCH_OFFSET, batch)

    def set_value(self, value: int, /) -> None:
        _write_int64(self._segment.buffer, self._offset + fmt.EVENT_VALUE_OFFSET, value)

    def end(self, error: BaseException | None = None, count: int = 0, /) -> Moment:
        end, off_core, queued = now = self._now()
        start, was_off_core, had_queued = self.started
        cpu = end - start - (off_core - was_off_core)
        outcome = _DONE if error is None else Outcome.EXHAUSTED if isinstance(error, StopIteration) else Outcome.RAISED
        _write_end(self._segment.buffer, self._offset, cpu, queued - had_queued, end, count, outcome)
        return now


class _Local(threading.local):
    clock: ThreadClock | None = None


class EventWriter:
    def __init__(self, writer: Writer, introduce: Callable[[int], None]) -> None:
        """`introduce` is called with the id of each thread, before its first record."""
        self._writer = writer
        self._introduce = introduce
        self._local = _Local()

    def now(self) -> Moment:
        return (self._local.clock or self._join()).read()

    def tid(self) -> int:
        return (self._local.clock or self._join()).tid

    def begin(self, kind: Kind, subject: int, epoch: int = UNKNOWN, batch: int = UNKNOWN, value: int = 0, /) -> Event:
        """Transforms are too many to be worth reading the CPU counters for."""
        clock = self._local.clock or self._join()
        segment, offset = self._writer.reserve(_EVENTS, _EVENT_SIZE)
        event = Event(segment, offset, clock.tid, _wall_time if kind is _TRANSFORM else clock.read)
        start = event.started[0]
        _write_event(segment.buffer, offset, 0, 0, 0, 0, 0, kind, start, value, subject, epoch, batch, clock.tid)
        return event

    def add(
        self, kind: Kind, subject: int, epoch: int, batch: int, since: Moment, until: Moment, value: int = 0, /
    ) -> None:
        """Write a finished event of this thread."""
        (start, was_off_core, had_queued), (end, off_core, queued) = since, until
        cpu, queued = end - start - (off_core - was_off_core), queued - had_queued
        tid = (self._local.clock or self._join()).tid
        segment, offset = self._writer.reserve(_EVENTS, _EVENT_SIZE)
        _write_event(segment.buffer, offset, cpu, queued, end, 0, _DONE, kind, start, value, subject, epoch, batch, tid)

    def sample_block(
        self, size: int, keys: Sequence[Any] | None = None, dataset_keys: Sequence[Any] | None = None, /
    ) -> SampleBlock:
        return SampleBlock(self._writer, size, keys, dataset_keys)

    def _join(self) -> ThreadClock:
        clock = self._local.clock = ThreadClock()
        self._introduce(clock.tid)
        return clock

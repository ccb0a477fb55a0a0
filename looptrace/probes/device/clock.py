"""Times one thread's waits with CUDA events.

An event that is recorded as a wait begins completes when the work already queued does. One that is recorded as it ends
completes then, or later. The time between them is what the device lost. Both are read back in a later wait, and only
once they have completed, so the host never waits for the device on our account.
"""

import contextlib
from collections import deque
from time import monotonic_ns
from typing import Any, NamedTuple

from looptrace.format import UNKNOWN, Kind
from looptrace.probes.device import captures
from looptrace.probes.device.offset import Offset
from looptrace.probes.device.streams import Streams
from looptrace.record.identity import is_one_of_several_ranks
from looptrace.record.recorder import Recorder

_MOST_PENDING = 1024
_BACK_TO_BACK_NS = 20_000  # events that were queued together complete within this of each other
_STALE_NS = 1_000_000_000
_UNCOMMON_PRIORITY = -2  # torch has a pool of streams for each priority, and jobs draw on those of 0 and -1

# A forked worker has our events too, and destroying one there would call into CUDA, which fails after a fork.
_never_destroyed: list[Any] = []


class _Mark(NamedTuple):
    event: Any
    time: int
    """When the host recorded it. It cannot complete any sooner."""


class _Wait(NamedTuple):
    began: list[_Mark]
    ended: list[_Mark]
    """Both have a mark for each stream that was at work."""
    anchor: _Mark | None
    """One on a stream that has no work, which shows what the GPU's timer read just then."""
    address: tuple[int, int, int]
    """The loader's subject, the epoch and the batch."""
    follows_another: bool


class _Read(NamedTuple):
    """The end of the newest wait that was read."""

    event: Any
    reading: int
    """Of the GPU's timer, which counts from the first wait."""
    time: int


class DeviceClock:
    def __init__(self, recorder: Recorder, torch: Any, index: int) -> None:
        self._recorder, self._torch, self.index = recorder, torch, index
        self.streams = Streams(torch, index)
        self.waits = 0
        self._spare: list[Any] = []
        self._pending: deque[_Wait] = deque()
        self._marked: list[Any] = []  # the streams of the present wait
        self._began: list[_Mark] = []
        self._depth = 0  # one loader may call another, and only the outermost wait is the loop's
        self._is_tentative = self._is_unbroken = False
        self._last: _Read | None = None
        self._offset = Offset(monotonic_ns(), 0)
        self._unfinished_at = 0  # when the oldest pending wait was last seen not to have completed
        self._idle_stream: Any = None
        self._anchored_at = 0
        uuid = getattr(torch.cuda.get_device_properties(index), "uuid", None)
        recorder.note("device", tid=recorder.tid(), index=index, uuid=uuid and str(uuid))

    def begin_wait(self, is_tentative: bool) -> None:
        """A call to a queue is tentative: it is a wait only if it brings a batch, and may never be ended."""
        self.waits += 1
        if self._is_tentative:
            self._abandon_wait()
        self._is_tentative = is_tentative and not self._depth
        if is_tentative and self._depth:
            return
        self._depth += 1
        if self._depth == 1 and len(self._pending) < _MOST_PENDING:
            with captures.lock:
                if not captures.is_under_way(self._torch):
                    self._marked = self.streams.at_work()
                    self._began = [self._mark(stream) for stream in self._marked]

    def end_wait(self, subject: int, epoch: int, batch: int, was_tentative: bool) -> None:
        if was_tentative != self._is_tentative:
            return
        self._depth, self._is_tentative = max(0, self._depth - 1), False
        if self._depth:
            return
        with captures.lock:
            if captures.is_under_way(self._torch):
                self._abandon_wait()
                self._is_unbroken = False
                return
            began, self._began = self._began, []
            if began:
                ended = [self._mark(stream) for stream in self._marked]
                anchor = self._anchor_if_due(ended[0].time)
                self._pending.append(_Wait(began, ended, anchor, (subject, epoch, batch), self._is_unbroken))
            self._is_unbroken = bool(began)
            self._read_completed()

    def read_the_rest(self) -> None:
        """A host that ran ahead has left its last waits unread. By the time the job ends, the GPU has usually run them.

        A forked child has our clock too, and torch then says that CUDA has not been started.
        """
        with contextlib.suppress(Exception):  # the job may be ending because its GPU failed
            if self._pending and self._torch.cuda.is_initialized():
                with captures.lock:
                    if not captures.is_under_way(self._torch):
                        self._read_completed()

    def _abandon_wait(self) -> None:
        self._spare += [mark.event for mark in self._began]
        self._began, self._depth = [], 0

    def _mark(self, stream: Any) -> _Mark:
        if not self._spare:
            self._spare.append(self._torch.cuda.Event(enable_timing=True))
            _never_destroyed.append(self._spare[0])
        mark = _Mark(self._spare.pop(), monotonic_ns())
        mark.event.record(stream)
        return mark

    def _anchor_if_due(self, now: int) -> _Mark | None:
        """A GPU that never runs dry in a wait leaves the offset unmeasured, and ranks are matched by their GPUs' times.

        A job of one rank can do without, so it is spared the pool of streams, which NCCL has made in any other.
        """
        if now - max(self._offset.measured_at, self._anchored_at) < _STALE_NS:
            return None
        self._anchored_at = now
        if self._idle_stream is None and is_one_of_several_ranks():
            self._idle_stream = self._torch.cuda.Stream(self.index, priority=_UNCOMMON_PRIORITY)
        return None if self._idle_stream is None else self._mark(self._idle_stream)

    def _read_completed(self) -> None:
        while self._pending:
            asked = monotonic_ns()
            for mark in self._pending[0].ended:  # each was queued behind its stream's mark in `began`
                if not mark.event.query():
                    self._unfinished_at = asked
                    return
            self._write(self._pending.popleft())
            self._unfinished_at = 0

    def _write(self, wait: _Wait) -> None:
        """The GPU is idle once the last of its streams has run dry."""
        last, began, ended = self._last, wait.began[0], wait.ended[0]
        for other, others_end in zip(wait.began[1:], wait.ended[1:], strict=True):
            if _nanoseconds(began.event, other.event) > 0:
                began, ended = other, others_end
        step = _nanoseconds(last.event, began.event) if last else 0
        idle = max(0, _nanoseconds(began.event, ended.event))
        reading = (last.reading if last else 0) + step + idle
        self._tie_the_clocks(wait, began, ended, reading, idle)
        start = max(self._offset.value + reading - idle, last.time if last else 0)
        end, step = start + idle, max(0, step) if last and wait.follows_another else UNKNOWN
        self._recorder.add(Kind.DEVICE_WAIT, *wait.address, (start, start, 0), (end, end, 0), step)
        meter = self._recorder.shared["meters"][wait.address[0]]
        meter.device_idle = (meter.device_idle or 0) + idle
        done_with = (*wait.began, *wait.ended, wait.anchor, last)
        self._spare += [each.event for each in done_with if each and each is not ended]
        self._last = _Read(ended.event, reading, end)

    def _tie_the_clocks(self, wait: _Wait, began: _Mark, ended: _Mark, reading: int, idle: int) -> None:
        """`reading` is the timer's as `ended` completed."""
        offset, anchor = self._offset, wait.anchor
        if self._last is None:
            offset = self._offset = Offset(ended.time, reading)
        if idle > _BACK_TO_BACK_NS:
            offset.measure(ended.time, reading)
        # Streams may share a queue in the hardware. An anchor that did not overtake the job's work was stuck behind it.
        if anchor and anchor.event.query() and (lead := _nanoseconds(anchor.event, ended.event)) > _BACK_TO_BACK_NS:
            offset.measure(anchor.time, reading - lead)
        offset.not_before(began.time, reading - idle)
        offset.not_before(ended.time, reading)
        if len(wait.ended) == 1:
            offset.not_before(self._unfinished_at, reading)
        offset.not_after(monotonic_ns(), reading)


def _nanoseconds(since: Any, until: Any) -> int:
    """Between two events. On different streams, that may be negative."""
    return round(1e6 * float(since.elapsed_time(until)))

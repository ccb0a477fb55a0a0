"""The GPU's side of each wait. CUDA runs ahead of the host, so a loop that waits may have a busy GPU.

An event that is recorded as a wait begins completes when the work already queued does. One that is recorded as it ends
completes then, or later. The time between them is what the device lost. Both are read back in a later wait, and only
once they have completed, so the host never waits for the device on our account.
"""

import sys
import threading
from collections import deque
from time import monotonic_ns
from typing import Any, NamedTuple

from looptrace.format import UNKNOWN, Kind
from looptrace.record.probe import Probe
from looptrace.record.recorder import Recorder

probe = Probe("the GPU's wait")

_MOST_PENDING = 1024

# A forked worker has our events too, and destroying one there would call into CUDA, which fails after a fork.
_never_destroyed: list[Any] = []
# Querying an event while any thread captures a CUDA graph would invalidate the capture. PyTorch's probe updates these.
capture_lock = threading.RLock()
graphs_in_capture: set[int] = set()


class _Mark(NamedTuple):
    event: Any
    time: int
    """When the host recorded it. It cannot complete any sooner."""


class _Wait(NamedTuple):
    began: _Mark
    ended: _Mark
    address: tuple[int, int, int]
    """The loader's subject, the epoch and the batch."""
    follows_another: bool


class DeviceClock:
    """Times one thread's waits on the device that it trains on."""

    def __init__(self, recorder: Recorder, torch: Any, index: int) -> None:
        self._recorder, self._torch, self._index = recorder, torch, index
        self._streams: dict[int, Any] = {}
        self._spare: list[Any] = []
        self._pending: deque[_Wait] = deque()
        self._began: _Mark | None = None
        self._depth = 0  # one loader may call another, and only the outermost wait is the loop's
        self._is_tentative = self._is_unbroken = False
        self._last: _Mark | None = None  # the end of the newest wait that was read, at the time when it completed
        uuid = getattr(torch.cuda.get_device_properties(index), "uuid", None)
        recorder.note("device", tid=recorder.tid(), index=index, uuid=uuid and str(uuid))

    def begin_wait(self, is_tentative: bool) -> None:
        """A call to a queue is tentative: it is a wait only if it brings a batch, and may never be ended."""
        if self._is_tentative:
            self._spare += [self._began.event] if self._began else []
            self._began, self._depth = None, 0
        self._is_tentative = is_tentative and not self._depth
        if is_tentative and self._depth:
            return
        self._depth += 1
        if self._depth == 1:
            with capture_lock:
                if not graphs_in_capture and len(self._pending) < _MOST_PENDING:
                    self._began = self._mark()

    def end_wait(self, subject: int, epoch: int, batch: int, was_tentative: bool) -> None:
        if was_tentative != self._is_tentative:
            return
        self._depth, self._is_tentative = max(0, self._depth - 1), False
        if self._depth:
            return
        began, self._began = self._began, None
        with capture_lock:
            if graphs_in_capture:
                self._is_unbroken = False
                return
            if began:
                self._pending.append(_Wait(began, self._mark(), (subject, epoch, batch), self._is_unbroken))
            self._is_unbroken = began is not None
            while self._pending and self._pending[0].ended.event.query() and self._pending[0].began.event.query():
                self._write(self._pending.popleft())

    def _mark(self) -> _Mark:
        cuda = self._torch.cuda
        handle = self._torch._C._cuda_getCurrentRawStream(self._index)  # a tenth of the cost of current_stream()
        if (stream := self._streams.get(handle)) is None:
            stream = self._streams[handle] = cuda.current_stream(self._index)
        if not self._spare:
            self._spare.append(cuda.Event(enable_timing=True))
            _never_destroyed.append(self._spare[0])
        mark = _Mark(self._spare.pop(), monotonic_ns())
        mark.event.record(stream)
        return mark

    def _write(self, wait: _Wait) -> None:
        """Events give exact durations, but no times. Each wait is put as early as its own marks and the last allow."""
        last, idle = self._last, _nanoseconds(wait.began, wait.ended)
        step = _nanoseconds(last, wait.began) if last and wait.follows_another else UNKNOWN
        start = max(wait.began.time, wait.ended.time - idle, last.time + step if last else 0)
        start = min(start, monotonic_ns() - idle)  # the two clocks drift apart
        end = start + idle
        self._recorder.add(Kind.DEVICE_WAIT, *wait.address, (start, start, 0), (end, end, 0), step)
        meter = self._recorder.shared["meters"][wait.address[0]]
        meter.device_idle = (meter.device_idle or 0) + idle
        self._spare += [wait.began.event, last.event] if last else [wait.began.event]
        self._last = _Mark(wait.ended.event, end)


def _nanoseconds(since: _Mark, until: _Mark) -> int:
    return max(0, round(1e6 * float(since.event.elapsed_time(until.event))))


def begin_wait(recorder: Recorder, deliveries: int, is_tentative: bool = False) -> bool:
    """Whether there is a device to time it on."""
    if probe.has_failed:
        return False
    try:
        local = recorder.local
        if local.device is None and deliveries.bit_count() <= 1:  # a job may take up its GPU late, or never
            local.device = _clock_for_the_jobs_device(recorder)
        if local.device:
            local.device.begin_wait(is_tentative)
            return True
    except Exception as error:
        probe.fail(error)
    return False


def end_wait(recorder: Recorder, subject: int, epoch: int, batch: int, was_tentative: bool = False) -> None:
    if recorder.local.device and not probe.has_failed:
        probe.attempt(recorder.local.device.end_wait, subject, epoch, batch, was_tentative)


def _clock_for_the_jobs_device(recorder: Recorder) -> DeviceClock | None:
    """The current device is GPU 0 in a rank that never set one, and an event would start a CUDA context there."""
    torch: Any = sys.modules.get("torch")
    if not (torch and torch.cuda.is_initialized()) or graphs_in_capture:
        return None
    started = filter(torch._C._cuda_hasPrimaryContext, range(torch.cuda.device_count()))
    memory = {index: size for index in started if (size := torch.cuda.memory_allocated(index))}
    return DeviceClock(recorder, torch, max(memory, key=memory.__getitem__)) if memory else None

"""A stand-in for CUDA: streams of kernels that take time and do nothing, events, graphs, and a timer that drifts.

No thread runs it. Each piece of work is given its start and end as it is launched, or once its peers have arrived, so
its times are exact however busy the machine is. It is strict where CUDA is: whatever would start a context, break a
capture, or use a destroyed stream or a forked event is a fault. `stand_in_torch.py` puts it beneath the real torch.
"""

import ctypes
import itertools
import mmap
import os
import struct
import sys
import threading
import time
import traceback
from collections import deque
from dataclasses import dataclass

UUIDS = ("7f0000000002-0", "7f0000000000-0")  # as the stand-in for NVML has them, in another order
IN_USE = 1  # and the current device is never set, as in many a script
QUEUE_DEPTH = 1024  # launches and events, after which the host is held
LATENCY = 5e-6
KERNELS_A_STEP = 40

_yield_the_core = ctypes.CDLL(None).sched_yield  # through ctypes it gives up the GIL, as a call into CUDA does


def _is_looptrace_calling():
    callers = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe()))
    return any(name.startswith("looptrace.probes.device") for name in callers)


@dataclass
class Work:
    launched: float
    seconds: float = 0.0
    after: "Work | None" = None
    meeting: int | None = None
    is_copy: bool = False
    end: float | None = None


class Peers:
    """When each rank's GPU reached each collective. Given a path, it is shared among processes."""

    def __init__(self, ranks, path=None, meetings=100_000):
        self._ranks, size = ranks, 8 * ranks * meetings
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT) if path else -1
        if path:
            os.ftruncate(descriptor, size)
        self._arrivals = memoryview(mmap.mmap(descriptor, size)).cast("d")

    def arrive(self, rank, meeting, at):
        """Returns when the last rank arrived, or None if one has yet to."""
        self._arrivals[meeting * self._ranks + rank] = at
        everyone = self._arrivals[meeting * self._ranks : (meeting + 1) * self._ranks].tolist()
        return max(everyone) if all(everyone) else None


class Stream:
    def __init__(self, gpu, stream_id, handle):
        self.gpu, self.id, self.handle = gpu, stream_id, handle
        self.recent, self.free_at = deque(maxlen=gpu.queue_depth), 0.0
        self.graph, self.is_destroyed = None, False

    def enqueue(self, **work):
        if len(self.recent) == self.recent.maxlen:
            self.gpu.spin_until(self.recent[0])
        return self.gpu.submit(self, Work(self.gpu.now(), **work))

    def launch(self, seconds, kernels=KERNELS_A_STEP):
        if self.graph:
            self.graph.seconds += seconds
        else:
            for _ in range(kernels):
                self.enqueue(seconds=seconds / kernels)

    def copy(self):
        self.enqueue(seconds=1e-4, is_copy=True)

    def all_reduce(self):
        return self.enqueue(seconds=2e-4, meeting=next(self.gpu.meetings))

    def query(self):
        self.gpu.check("a stream was queried", self)
        return not self.recent or self.gpu.is_done(self.recent[-1])

    def synchronize(self):
        self.gpu.check("a stream was synchronised", self)
        if _is_looptrace_calling():
            self.gpu.faults.append("looptrace synchronised a stream")
        if self.recent:
            self.gpu.spin_until(self.recent[-1])


class Event:
    def __init__(self, gpu):
        self.gpu, self.work = gpu, None
        gpu.events_made += 1

    def record(self, stream):
        self.gpu.check("an event was recorded", stream)
        self.work = stream.enqueue()

    def hold(self, stream):
        stream.enqueue(after=self.work)

    def query(self):
        self.gpu.check("an event was queried")
        return self.work is None or self.gpu.is_done(self.work)

    def elapsed_time(self, later):
        """In milliseconds by the GPU's own timer, as a 32-bit float."""
        if not (self.work and later.work and self.query() and later.query()):
            raise RuntimeError("Both events must be completed before calculating elapsed time.")
        return struct.unpack("f", struct.pack("f", 1e3 * (later.work.end - self.work.end) * (1 + self.gpu.drift)))[0]

    def __del__(self):
        if os.getpid() != self.gpu.pid:
            os.write(2, b"an event was destroyed in a forked process\n")


class Graph:
    def __init__(self, gpu):
        self.gpu, self.seconds, self._stream = gpu, 0.0, None

    def begin(self):
        if self._stream or self.gpu.current is self.gpu.default:
            raise RuntimeError("CUDA graphs must be captured once, on a non-default stream.")
        self._stream, self._faults = self.gpu.current, len(self.gpu.faults)
        self._stream.graph = self
        self.gpu.captures += 1

    def end(self):
        self._stream.graph = None
        self.gpu.captures -= 1
        if len(self.gpu.faults) > self._faults:
            raise RuntimeError("CUDA error: operation failed due to a previous error during capture")

    def replay(self):
        self.gpu.current.launch(self.seconds, kernels=1)


class Gpu:
    """The one that the job uses. `drift` is how much faster its timer runs than the host's clock."""

    def __init__(self, now=time.monotonic, drift=80e-6, peers=None, rank=0, queue_depth=QUEUE_DEPTH):
        self.now, self.drift, self._peers, self._rank = now, drift, peers, rank
        self.pid, self.meetings, self.queue_depth = os.getpid(), itertools.count(), queue_depth
        self.faults, self.kernels, self.events_made, self.captures = [], [], 0, 0
        self.contexts, self.allocator, self.memory = set(), "native", {}
        self.is_broken = False
        """If so, looptrace's calls fail, and the job's do not."""
        self.has_one_queue = False
        """With one queue, as under CUDA_DEVICE_MAX_CONNECTIONS=1, all streams' work is done in order."""
        self.default = Stream(self, 0, 0)
        self.streams = {0: self.default}
        self._local, self._lock, self._unplaced = threading.local(), threading.RLock(), deque()
        self._drawn = {}

    def start(self):
        self.contexts.add(IN_USE)
        self.memory[IN_USE] = 2**20

    @property
    def current(self):
        return getattr(self._local, "stream", self.default)

    @current.setter
    def current(self, stream):
        self._local.stream = stream

    def draw_stream(self, priority=0):
        """From one of torch's pools of 32, and numbered as it numbers them."""
        place = next(self._drawn.setdefault(priority, itertools.cycle(range(32))))
        stream_id = place << 5 | (1 - priority) << 1 | 1
        return self.streams.setdefault(stream_id, Stream(self, stream_id, 0x5500_0000_0000 + 64 * stream_id))

    def external_stream(self, address):
        return self.streams.setdefault(address, Stream(self, address, address))

    def check(self, call, stream=None, index=IN_USE):
        reasons = {
            "on a device with no context": index not in self.contexts,
            "during a capture": self.captures,
            "in a forked process": os.getpid() != self.pid,
            "on a destroyed stream": stream and stream.is_destroyed,
        }
        self.faults += [f"{call} {reason}" for reason, applies in reasons.items() if applies]
        if self.is_broken and _is_looptrace_calling():
            raise RuntimeError("CUDA error: unknown error")

    def submit(self, stream, work):
        with self._lock:
            stream.recent.append(work)
            self._unplaced.append((stream, work))
            self._place()
        return work

    def is_done(self, work):
        if work.end is None:
            with self._lock:
                self._place()
        return work.end is not None and work.end <= self.now()

    def spin_until(self, work):
        while not self.is_done(work):
            _yield_the_core()

    def synchronize(self):
        for stream in list(self.streams.values()):
            if not stream.is_destroyed:
                stream.synchronize()

    def _place(self):
        """Gives work its times in the order of launch, as far as the first collective that a peer has not reached."""
        while self._unplaced:
            stream, work = self._unplaced[0]
            queue = self.default if self.has_one_queue else stream
            start = began = max(work.launched + LATENCY, queue.free_at, work.after.end if work.after else 0)
            if work.meeting is not None and (start := self._peers.arrive(self._rank, work.meeting, start)) is None:
                break
            queue.free_at = work.end = start + work.seconds
            if work.seconds:
                self.kernels.append((began, work.end, work.is_copy))
            self._unplaced.popleft()
        self._place_beside_a_collective()

    def _place_beside_a_collective(self):
        """A stream that waits for a peer does not hold up the events of an idle one."""
        held = set()
        for stream, work in () if self.has_one_queue else self._unplaced:
            if stream in held or work.meeting is not None or work.after or work.seconds:
                held.add(stream)
            else:
                work.end = max(work.launched + LATENCY, stream.free_at)

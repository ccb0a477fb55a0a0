"""Samples one thread: its stack, and what the kernel says that it is doing."""

import os
import random
from time import monotonic_ns

from looptrace.format import State
from looptrace.format.kernel import GIL, OUTSIDE_THE_GIL
from looptrace.observe.blocking import NAMED_BY_THE_CALL, Blockers, run_state
from looptrace.observe.procfs import ProcFile
from looptrace.observe.stacks.interpreter import Interpreter, RawFrame, ThreadState
from looptrace.observe.stacks.tree import CallTree
from looptrace.observe.stacks.unwinder import Unwinder, Unwound

Sample = tuple[Unwound, int, str | None]  # with its state, and what it is blocked on

_RUNNING, _BLOCKED, _WAITING_FOR_GIL, _WAITING_FOR_CORE, _GC = map(int, State)
_NO_CALL = b"running\n"
_MEMORY = 0.8  # of the scheduler's counters from one sample to the next; the kernel adds to them in lumps

# Where the standard library's threads and queues wait for work.
_IDLE_PLACES = {
    "threading.py": ("wait", "_wait_for_tstate_lock", "join"),
    "thread.py": ("_worker",),
    "selectors.py": ("select",),
    "connection.py": ("_recv",),
    "socket.py": ("accept",),
}
_IDLE_SAMPLES, _STILL_SAMPLES = 8, 200
_IDLE_STRIDE, _IDLE_MAIN_STRIDE = 16, 4


class Thread:
    def __init__(
        self,
        interpreter: Interpreter,
        unwinder: Unwinder,
        tree: CallTree,
        blockers: Blockers,
        tid: int,
        state: ThreadState,
    ) -> None:
        self.pid, self.tid, self.state = interpreter.pid, tid, state
        self.has_gone = False
        self.is_a_visitor = False
        """It is a native library's thread, which gets a new state each time that it calls into Python."""
        self.time = 0
        self.stride = 1
        """While it is idle, it need be sampled in only one round in this many."""
        self.frames: list[RawFrame] | None = None
        self.addresses: list[int] = []
        """Of its frames as they were last read, innermost first."""
        self._interpreter, self._unwinder, self._tree, self._blockers = interpreter, unwinder, tree, blockers
        folder = f"/proc/{self.pid}/task/{tid}"
        self._schedstat, self._syscall = ProcFile(f"{folder}/schedstat"), ProcFile(f"{folder}/syscall")
        self._idle_stride = _IDLE_MAIN_STRIDE if tid == self.pid else _IDLE_STRIDE
        self._counters = self._call = b""
        self._last: Sample | None = None
        self._cpu = self._queued = 0
        self._recent_cpu = self._recent_queued = 0.0
        self._idle = self._still = 0

    def look(self) -> None:
        """Take what the next `sample` will be made of, as quickly as can be."""
        self.time = monotonic_ns()
        counters = self._schedstat.read()
        # The counters move whenever a thread is given a core, so one that was blocked is where it was.
        has_run = self._call == _NO_CALL or counters != self._counters or counters[:1] in (b"", b"0")
        raw = self.frames = self._interpreter.frames(self.state, self.addresses) if has_run else self.frames
        call = self._syscall.read() or self._call_without_syscall_file()
        has_the_gil = call == _NO_CALL and self._interpreter.holds_the_gil(self.state)
        self._seen = counters, has_run, raw, call, has_the_gil, has_the_gil and self._interpreter.is_collecting()

    @property
    def call(self) -> bytes:
        """The system call that it was last sampled in, as /proc gives it."""
        return self._call

    def scheduled(self, afresh: bool = False) -> tuple[int, int]:
        """Its nanoseconds on a core and waiting for one, by default as of its last sample."""
        cpu, queued, _ = ((self._schedstat.read() if afresh else b"") or self._counters or b"0 0 0").split()
        return int(cpu), int(queued)

    def sample(self) -> Sample | None:
        """None if it was running no Python."""
        counters, has_run, raw, call, has_the_gil, is_collecting = self._seen
        unwound = self._unwinder.interpret(self.state, raw) if has_run and call else self._last and self._last[0]
        self._still = 0 if has_run else self._still + 1
        if not (unwound and call):
            self._last, self._idle, self.has_gone = None, self._idle + 1, not call
        elif call == _NO_CALL:
            state = self._running_state(counters)
            self._last = unwound, _GC if is_collecting else state, None if has_the_gil else OUTSIDE_THE_GIL
            self._idle = 0
        elif has_run or call != self._call:
            blocker = self._blockers.name(self.pid, self.tid, call, self._interpreter.read, self._interpreter.gil)
            if blocker not in NAMED_BY_THE_CALL and self._syscall.read() != call:
                blocker = None  # the call has returned, and its descriptor may now be another file's
            self._last = (unwound, _WAITING_FOR_GIL, None) if blocker == GIL else (unwound, _BLOCKED, blocker)
            self._idle = self._idle + 1 if self._is_idle_place(unwound[0]) else 0
        elif self._idle:
            self._idle += 1
        self._counters, self._call = counters, call
        self.stride = self._idle_stride if self._idle >= _IDLE_SAMPLES or self._still >= _STILL_SAMPLES else 1
        return self._last

    def _running_state(self, counters: bytes) -> int:
        """Linux calls a thread running whether or not it has a core, so draw by how often it has lately had none."""
        cpu, queued, _ = map(int, (counters or b"0 0 0").split())
        self._recent_cpu = _MEMORY * self._recent_cpu + max(0, cpu - self._cpu)
        self._recent_queued = _MEMORY * self._recent_queued + max(0, queued - self._queued)
        self._cpu, self._queued = cpu, queued
        is_queued = random.random() * (self._recent_cpu + self._recent_queued) < self._recent_queued
        return _WAITING_FOR_CORE if is_queued else _RUNNING

    def _is_idle_place(self, stack: int) -> bool:
        if not (frame := self._tree.frame(stack)):
            return False
        file, name, _ = frame.function
        return name.rpartition(".")[2] in _IDLE_PLACES.get(file.rpartition(os.sep)[2], ())

    def _call_without_syscall_file(self) -> bytes:
        state = run_state(self.pid, self.tid)
        return b"" if state in (b"", b"Z", b"X") else _NO_CALL if state == b"R" else b"unknown"

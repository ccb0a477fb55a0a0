"""Samples one thread: its stack, and what the kernel says that it is doing."""

import random
from typing import NamedTuple

from looptrace.format import State
from looptrace.stacks.interpreter import Interpreter, ThreadState
from looptrace.stacks.procfs import ProcFile
from looptrace.stacks.syscalls import GIL, LOCK, Blockers, run_state
from looptrace.stacks.unwinder import Unwinder, Unwound

_RUNNING = b"running\n"
_MEMORY = 0.8  # of the scheduler's counters from one sample to the next; the kernel adds to them in lumps
_QUIET_SAMPLES, _STILL_SAMPLES = 12, 200


class Sample(NamedTuple):
    unwound: Unwound
    state: State
    blocked_on: str | None


class Thread:
    def __init__(
        self, interpreter: Interpreter, unwinder: Unwinder, blockers: Blockers, tid: int, state: ThreadState
    ) -> None:
        self.pid, self.tid, self.state = interpreter.pid, tid, state
        self.has_gone = False
        self.is_idle = False
        """It has long been doing nothing, so it can be sampled less often."""
        self._interpreter, self._unwinder, self._blockers = interpreter, unwinder, blockers
        folder = f"/proc/{self.pid}/task/{tid}"
        self._schedstat, self._syscall = ProcFile(f"{folder}/schedstat"), ProcFile(f"{folder}/syscall")
        self._counters = self._call = b""
        self._last: Sample | None = None
        self._cpu = self._queued = 0
        self._recent_cpu = self._recent_queued = 0.0
        self._quiet = self._still = 0

    def sample(self) -> Sample | None:
        """None if it is running no Python."""
        counters = self._schedstat.read()
        # The counters move whenever a thread is given a core, so one that was blocked is where it was.
        has_not_run = counters == self._counters and self._call != _RUNNING and counters[:1] not in (b"", b"0")
        if has_not_run:
            unwound = self._last and self._last.unwound
        else:
            unwound = self._unwinder.unwind(self.state)
        call = self._syscall.read() or self._call_without_syscall_file()
        if not unwound or not call:
            sample = None
        elif has_not_run and call == self._call:
            sample = self._last
        else:
            sample = self._describe(unwound, call, counters)
        self._counters, self._call, self._last = counters, call, sample
        self.has_gone = not call
        self._still = self._still + 1 if has_not_run else 0
        is_quiet = not sample or (sample.blocked_on == LOCK and self.tid != self.pid)  # as a queue's feeder is
        self._quiet = self._quiet + 1 if is_quiet else 0
        self.is_idle = self._quiet >= _QUIET_SAMPLES or self._still >= _STILL_SAMPLES
        return sample

    def _describe(self, unwound: Unwound, call: bytes, counters: bytes) -> Sample:
        interpreter = self._interpreter
        if call != _RUNNING:
            blocker = self._blockers.name(self.pid, self.tid, call, interpreter.read, interpreter.gil)
            if blocker == GIL:
                return Sample(unwound, State.WAITING_FOR_GIL, None)
            return Sample(unwound, State.BLOCKED, blocker)
        is_queued = self._is_queued(counters)
        if interpreter.is_collecting(self.state):
            return Sample(unwound, State.GC, None)
        return Sample(unwound, State.WAITING_FOR_CORE if is_queued else State.RUNNING, None)

    def _is_queued(self, counters: bytes) -> bool:
        """Linux calls a thread running whether or not it has a core, so draw by how often it has lately had none."""
        if not counters:
            return False
        cpu, queued, _ = map(int, counters.split())
        self._recent_cpu = _MEMORY * self._recent_cpu + cpu - self._cpu
        self._recent_queued = _MEMORY * self._recent_queued + queued - self._queued
        self._cpu, self._queued = cpu, queued
        return random.random() * (self._recent_cpu + self._recent_queued) < self._recent_queued

    def _call_without_syscall_file(self) -> bytes:
        state = run_state(self.pid, self.tid)
        return b"" if state in (b"", b"Z", b"X") else _RUNNING if state == b"R" else b"unknown"

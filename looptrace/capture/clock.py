"""Wall time, CPU time and time spent waiting for a core, for the calling thread."""

import os
from _thread import get_native_id
from time import monotonic_ns, process_time_ns, thread_time_ns
from typing import Any

from looptrace.capture.interruptions import pass_on_if_the_programs

# The kernel's counters cost microseconds to read, so shorter gaps than this are taken as spent running.
_RESOLUTION_NS = 30_000

Moment = tuple[int, int, int]


def family_cpu() -> int:
    """CPU time of all this process's threads, and of the children that it has waited for, such as an ffmpeg."""
    times = os.times()
    return process_time_ns() + round(1e9 * (times.children_user + times.children_system))


class ThreadClock:
    __slots__ = ("_last_read", "_off_core", "_opened", "_queued", "_schedstat", "tid")

    def __init__(self) -> None:
        self.tid = get_native_id()
        self._last_read = self._off_core = self._queued = 0
        self._schedstat = -1
        self._opened: os.stat_result | None = None

    def read(self) -> Moment:
        """Return (wall, off a core, queued for one) in ns. Without /proc, `queued` stays zero."""
        wall = monotonic_ns()
        if wall - self._last_read > _RESOLUTION_NS:
            off_core = wall - thread_time_ns()
            # A thread that never left its core cannot have queued for one.
            if off_core - self._off_core > _RESOLUTION_NS:
                self._read_queued()
            self._off_core = off_core
        self._last_read = wall
        return wall, self._off_core, self._queued

    def _read_queued(self) -> None:
        try:
            if self._schedstat < 0:
                self._schedstat = os.open("/proc/thread-self/schedstat", os.O_RDONLY)
                self._opened = os.fstat(self._schedstat)
            _, self._queued, _ = map(int, os.pread(self._schedstat, 96, 0).split(b" "))
        except (OSError, ValueError) as error:
            pass_on_if_the_programs(error)
            self._schedstat = -1  # the program may have closed it; the number is no longer ours

    def __del__(self, system: Any = (os.fstat, os.close)) -> None:  # modules may be gone at exit
        fstat, close = system
        try:
            if self._opened and self._schedstat >= 0 and fstat(self._schedstat)[1:3] == self._opened[1:3]:
                close(self._schedstat)  # its inode and device say that it is still ours
        except OSError:
            pass

"""Wall time, CPU time and time spent waiting for a core, for the calling thread."""

import contextlib
import os
from _thread import allocate_lock, get_native_id
from time import monotonic_ns, process_time_ns, thread_time_ns

from looptrace.record.interruptions import pass_on_if_the_programs

# The kernel's counters cost microseconds to read, so shorter gaps than this are taken as spent running.
_RESOLUTION_NS = 30_000
_PATIENCE_S = 0.02

Moment = tuple[int, int, int]


def family_cpu() -> int:
    """CPU time of all this process's threads, and of the children that it has waited for, such as an ffmpeg."""
    times = os.times()
    return process_time_ns() + round(1e9 * (times.children_user + times.children_system))


class ThreadClock:
    __slots__ = ("_last_read", "_off_core", "_queued", "tid")

    def __init__(self) -> None:
        self.tid = get_native_id()
        self._last_read = self._off_core = self._queued = 0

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
        """Other threads run during each call here, so they take turns, or each could have the file open at once."""
        if not _schedstat.lock.acquire(timeout=_PATIENCE_S):  # this thread may hold it, and be in a signal handler
            return
        try:
            self._queued = _schedstat.queued(self.tid)
        except (OSError, ValueError) as error:
            pass_on_if_the_programs(error)
        finally:
            _schedstat.lock.release()


class _Schedstat:
    """Keeps the file of the last thread to ask open. A descriptor for each thread could run the job out of them."""

    def __init__(self) -> None:
        self.lock = allocate_lock()
        self._tid, self._descriptor, self._file = 0, -1, (0, 0)

    def queued(self, tid: int) -> int:
        if tid != self._tid:
            self._close()
            self._descriptor = os.open("/proc/thread-self/schedstat", os.O_RDONLY)
            self._file = os.fstat(self._descriptor)[1:3]
        self._tid = 0  # if the read fails, the program has closed the descriptor
        _, queued, _ = map(int, os.pread(self._descriptor, 96, 0).split(b" "))
        self._tid = tid
        return queued

    def _close(self) -> None:
        self._tid, descriptor, self._descriptor = 0, self._descriptor, -1
        with contextlib.suppress(OSError):
            if os.fstat(descriptor)[1:3] == self._file:  # its inode and device say that it is still ours
                os.close(descriptor)


_schedstat = _Schedstat()
os.register_at_fork(after_in_child=lambda: setattr(_schedstat, "lock", allocate_lock()))

"""Follows a job's processes as they start, become Python, start threads and end."""

import os
from collections.abc import Callable, Iterable

from looptrace.observe.blocking import Blockers, run_state
from looptrace.observe.procfs import ProcFile, read_once
from looptrace.observe.stacks.interpreter import Interpreter, NotReady, ThreadState
from looptrace.observe.stacks.layouts import Unsupported
from looptrace.observe.stacks.threads import Thread
from looptrace.observe.stacks.tree import CallTree
from looptrace.observe.stacks.unwinder import Unwinder

_FIRST_RETRY_S, _LAST_RETRY_S = 0.004, 2.0
_LASTING_FAILURE = 11  # attempts, about four seconds: Python may be slow to load, or have yet to allow us
_MOST_RELISTINGS = 8
_SHORTEST_SEARCH_S, _LONGEST_SEARCH_S = 0.01, 0.5
_WATCHED_FOR_S = 0.3
_OUTSIDE_PYTHON = ThreadState(0, 0)


class Process:
    def __init__(self, pid: int, parent: "Process | None", tree: CallTree, blockers: Blockers) -> None:
        self.pid, self.parent = pid, parent
        self.threads: dict[int, Thread] = {}
        self.has_gone = False
        self.failure: Exception | None = None
        """Why this Python cannot be read."""
        self.attempts = 0
        self._tree, self._blockers = tree, blockers
        self.interpreter: Interpreter | None = None
        self._retry_at = 0.0
        self._threads_made = b""
        self._relistings = 0

    def refresh(self, now: float) -> bool:
        """Bring `threads` up to date. Returns whether anything changed."""
        if any(thread.has_gone for thread in self.threads.values()):
            self.threads = {tid: thread for tid, thread in self.threads.items() if not thread.has_gone}
        if self.interpreter is None and now >= self._retry_at:
            self._attach(now)
        if self.interpreter is None:
            return self.attempts < _LASTING_FAILURE
        if not (made := self.interpreter.threads_made()):
            self.interpreter, self.threads, self._threads_made, self.attempts = None, {}, b"", 0
        elif made != self._threads_made or self._relistings:
            states, is_whole = self.interpreter.threads()
            left = _MOST_RELISTINGS if made != self._threads_made else self._relistings - 1
            self._threads_made, self._relistings = made, 0 if is_whole else left
            readers = self.interpreter, self._unwinder, self._tree, self._blockers
            new = {tid: Thread(*readers, tid, state) for tid, state in states.items() if tid not in self.threads}
            self.threads = self.threads | new
            for tid, thread in self.threads.items():  # One that has left Python is kept until it is seen to have gone.
                state = states.get(tid, _OUTSIDE_PYTHON)
                thread.is_a_visitor |= state not in (thread.state, _OUTSIDE_PYTHON)
                thread.state = state
        else:
            return False
        return True

    def children(self) -> list[int]:
        listings = (read_once(f"/proc/{self.pid}/task/{tid}/children", 1 << 16) for tid in {self.pid, *self.threads})
        return [int(child) for listing in listings for child in listing.split()]

    def _attach(self, now: float) -> None:
        self._retry_at = now + min(_FIRST_RETRY_S * 2 ** min(self.attempts, 20), _LAST_RETRY_S)
        self.attempts += 1
        if run_state(self.pid, self.pid) in (b"", b"Z", b"X"):
            self.has_gone = True
            return
        try:
            self.interpreter = Interpreter(self.pid, self.parent.interpreter if self.parent else None)
        except (NotReady, OSError, Unsupported) as error:
            is_failure = isinstance(error, NotReady | PermissionError) and seems_python(self.pid)
            self.failure = error.with_traceback(None) if is_failure or isinstance(error, Unsupported) else None
        else:
            self._unwinder = Unwinder(self.interpreter, self._tree)
            self.failure, self.attempts, self._retry_at = None, 0, 0.0


def seems_python(pid: int) -> bool:
    """By its executable if we may see that, since a shell script that starts Python can have Python's name."""
    try:
        return os.path.basename(os.readlink(f"/proc/{pid}/exe")).startswith("python")
    except OSError:
        return read_once(f"/proc/{pid}/comm").startswith((b"python", b"pt_"))


class Family:
    """A process and its descendants. `others` gives any that were found by other means, such as orphans."""

    def __init__(self, root: int, leave_out: int, others: Callable[[], Iterable[int]], tree: CallTree) -> None:
        self._others, self._tree = others, tree
        self._ignored = {leave_out, os.getpid()}
        self._blockers = Blockers()
        self._loadavg = ProcFile("/proc/loadavg")
        self._newest_pid = b""
        self._searched_at = 0.0
        self._changed_at: dict[Process, float] = {}
        self._visited: set[Process] = set()
        self.processes = {root: Process(root, None, tree, self._blockers)}
        self.last_failure: Exception | None = None
        self.has_lasting_failure = False

    def refresh(self, now: float) -> None:
        # The last field is the newest pid on the machine. While that stands, no process or thread has been started.
        newest = self._loadavg.read().rpartition(b" ")[2]
        is_stale = newest != self._newest_pid or now >= self._searched_at + _LONGEST_SEARCH_S
        if is_stale and now >= self._searched_at + _SHORTEST_SEARCH_S:
            self._newest_pid, self._searched_at = newest, now
            self._search()
        # A thread of a C++ library can enter Python at any time, so a process that has changed is watched for a while.
        for process in list(self.processes.values() if is_stale else self._changed_at):
            if process.refresh(now):
                self._changed_at[process] = now
            if not process.has_gone and any(thread.is_a_visitor for thread in process.threads.values()):
                self._visited.add(process)
            else:
                self._visited.discard(process)
            if process.has_gone or now > self._changed_at.get(process, now) + _WATCHED_FOR_S:
                self._changed_at.pop(process, None)
            if process.has_gone:
                del self.processes[process.pid]
            elif process.failure and not self.has_lasting_failure:
                self.has_lasting_failure = process.attempts >= _LASTING_FAILURE
                if self.has_lasting_failure or not isinstance(process.failure, NotReady):  # it may be starting
                    self.last_failure = process.failure

    def find_visitors(self, now: float) -> None:
        """Call this just before looking. A native thread's call into Python may be shorter than a round."""
        for process in self._visited:
            process.refresh(now)

    def threads(self) -> list[Thread]:
        return [thread for process in self.processes.values() for thread in process.threads.values()]

    def _search(self) -> None:
        pending = list(self.processes.values())
        while pending:
            parent = pending.pop()
            pending += self._adopt(parent.children(), parent)
        self._adopt(self._others(), None)

    def _adopt(self, pids: Iterable[int], parent: Process | None) -> list[Process]:
        new = {pid for pid in pids if pid not in self.processes and pid not in self._ignored}
        self.processes.update((pid, Process(pid, parent, self._tree, self._blockers)) for pid in new)
        return [self.processes[pid] for pid in new]

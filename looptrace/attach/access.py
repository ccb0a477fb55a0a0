"""Whether a job can be read. If the system refuses, this gives what /proc shows to anybody, and how to get the rest."""

import contextlib
import os
import re
import shlex
import site
import sys
import time
from collections.abc import Iterator

import psutil

from looptrace import words
from looptrace.attach import jobs
from looptrace.attach.library import views
from looptrace.errors import LooptraceError
from looptrace.observe.blocking import blocked_on
from looptrace.observe.procfs import read_once, read_text
from looptrace.observe.stacks.interpreter import Interpreter, NotReady
from looptrace.observe.stacks.layouts import Unsupported

_GLANCE_S = 1.0
_MOST_LISTED = 16
_ATTEMPTS, _BETWEEN_ATTEMPTS_S = 10, 0.05  # A Python that has only just been started is not ready at once.
_CAP_SYS_PTRACE = 19


class Refused(LooptraceError):
    """The system does not let us read the job's memory."""

    def __init__(self, pids: list[int]) -> None:
        super().__init__(_remedy())
        self.pids = pids


def check(roots: list[int]) -> None:
    """Raises an error unless one of the job's Pythons can be read."""
    failure: Exception = NotReady()
    for _ in range(_ATTEMPTS):
        for pid in (pids := jobs.processes_of(roots)):
            try:
                Interpreter(pid)
            except (NotReady, Unsupported, OSError) as error:
                failure = error if isinstance(failure, NotReady | FileNotFoundError | ProcessLookupError) else failure
            else:
                return
        if isinstance(failure, PermissionError):
            raise Refused(pids)
        if not pids:
            raise LooptraceError(f"process {roots[0]} has ended.")
        if isinstance(failure, Unsupported):
            break
        time.sleep(_BETWEEN_ATTEMPTS_S)
    python = failure if isinstance(failure, Unsupported) else "a build of Python that looptrace cannot read"
    raise LooptraceError(f"process {roots[0]} runs {python}. Attaching needs a usual build of CPython 3.10 to 3.14.")


def outline(pids: list[int]) -> Iterator[str]:
    """A line for each process, after watching them for a moment."""
    loading = re.compile("|".join(view.thread_names for view in views() if view.thread_names))
    before, began = {pid: _counters(pid) for pid in pids}, time.monotonic()
    time.sleep(_GLANCE_S)
    seconds, rows = time.monotonic() - began, []
    for pid, earlier in before.items():
        if earlier and (later := _counters(pid)):
            cpu, running, queued = ((new - old) / seconds for new, old in zip(later, earlier, strict=True))
            role = "worker" if loading.match(read_text(f"/proc/{pid}/comm")) else "process"
            state = blocked_on(pid) or ""
            shares = f"its main thread ran {words.percent(min(1, running))} of the time"
            shares += words.when(queued >= 0.05, f" and waited for a core {words.percent(min(1, queued))}")
            rows.append(f"  {role} {pid}: {cpu:.2f} cores in use; {shares}{words.when(state, f'; now {state}')}")
    yield f"Over {words.duration(seconds)}, this is all that /proc shows of the job without permission to read it:"
    yield from rows[:_MOST_LISTED]
    if len(rows) > _MOST_LISTED:
        yield f"  and {len(rows) - _MOST_LISTED:,} more"


def _counters(pid: int) -> tuple[float, float, float] | None:
    """Seconds: the process's CPU time, and its main thread's on a core and waiting for one."""
    with contextlib.suppress(psutil.Error, ValueError):
        running, queued, _ = map(int, read_text(f"/proc/{pid}/schedstat").split() or "000")
        return sum(psutil.Process(pid).cpu_times()[:2]), running / 1e9, queued / 1e9
    return None


def _remedy() -> str:
    start = (
        "the system does not let looptrace read the job's memory, which the wait, the cause and the lines come from."
    )
    if read_once("/proc/sys/kernel/yama/ptrace_scope").strip() == b"3":
        return f"{start} kernel.yama.ptrace_scope is 3, which only a reboot undoes. Start the job with `looptrace run`."
    allowed = int(read_text("/proc/self/status").partition("CapBnd:")[2].split()[0], 16)
    if os.geteuid() == 0 or not allowed >> _CAP_SYS_PTRACE & 1:
        return f"{start} Run looptrace on the host with sudo, or start the container with --cap-add SYS_PTRACE."
    # sudo has a PATH and a HOME of its own, so it would find neither this Python nor the user's own packages.
    own = [*os.environ.get("PYTHONPATH", "").split(os.pathsep), site.getusersitepackages()]
    paths = [os.path.abspath(path) for path in own if path and os.path.abspath(path) in sys.path]
    setting = ["env", f"PYTHONPATH={os.pathsep.join(paths)}"] if paths else []
    return f"{start} Run: {shlex.join(['sudo', *setting, sys.executable, '-B', '-m', 'looptrace', *sys.argv[1:]])}"

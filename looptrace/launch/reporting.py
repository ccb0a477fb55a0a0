"""Builds a run's outputs in a child process, so that nothing that befalls the report reaches the job or its status."""

import contextlib
import math
import os
import signal
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import IO

import psutil

from looptrace import words
from looptrace.launch.signals import interruptible
from looptrace.observe.cgroups import Cgroups
from looptrace.own_command import own_command

_POLL_S = 0.05
_SHARE_OF_FREE_MEMORY = 0.8


def report_in_a_child(folder: Path, terminal: IO[str] | None, say: Callable[[str], None]) -> bool:
    """Returns whether the outputs were written. It never raises."""
    try:
        with interruptible():
            fault = _run_child("_report", folder, terminal)
    except KeyboardInterrupt:
        say(f"interrupted; `looptrace report {folder}` will finish the report")
        return False
    except Exception as error:
        fault = str(error)
    if fault:
        say(f"the report could not be written: {fault}. `looptrace report {folder}` tries again.")
    return fault is None


def reduce_in_a_child(folder: Path) -> None:
    """Saves one launcher's profile. If that fails, whoever reports on the job tries again and says why."""
    with contextlib.suppress(KeyboardInterrupt, Exception), interruptible():
        _run_child("_reduce", folder, None)


def _run_child(action: str, folder: Path, terminal: IO[str] | None) -> str | None:
    """Returns what went wrong, which is empty if the child has said so itself.

    The child is ended before memory runs out, since a container's OOM killer may take every process in it at once.
    """
    allowed = _SHARE_OF_FREE_MEMORY * _free_memory()
    command = own_command(sys.executable, action, str(folder))
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=terminal or subprocess.DEVNULL, start_new_session=True
    ) as child:
        try:
            with contextlib.suppress(OSError):
                Path(f"/proc/{child.pid}/oom_score_adj").write_text("1000")
            while not _has_ended(child):
                if _own_memory(child.pid) > allowed:
                    return f"it needs more than the {words.size(allowed)} of memory that can be spared"
        finally:
            with contextlib.suppress(OSError):
                os.killpg(child.pid, signal.SIGKILL)  # With any helpers that it has started.
    if child.returncode < 0:
        return f"its process was killed by {words.signal_name(child.returncode)}, as when memory runs out"
    return "" if child.returncode else None


def _free_memory() -> float:
    left = Cgroups().memory_left()
    with contextlib.suppress(OSError):  # there may be no /proc
        return min(psutil.virtual_memory().available, math.inf if left is None else left)
    return math.inf


def _has_ended(child: "subprocess.Popen[bytes]") -> bool:
    with contextlib.suppress(subprocess.TimeoutExpired):
        child.wait(_POLL_S)
    return child.returncode is not None


def _own_memory(pid: int) -> int:
    """With that of its helpers."""
    try:
        process = psutil.Process(pid)
        uses = [each.memory_info() for each in (process, *process.children())]
    except (psutil.Error, OSError):
        return 0
    return sum(memory.rss - getattr(memory, "shared", 0) for memory in uses)

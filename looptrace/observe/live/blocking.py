"""What the kernel says that a process's main thread is waiting for."""

import contextlib
import os
import platform
import re
from pathlib import Path

from looptrace.redaction import safe_path

# Parts of the names of kernel functions, and what sleeping in one means. The first match counts.
_MEANINGS = (
    ("futex", "a lock"),
    ("nanosleep", "a sleep"),
    ("pipe|fifo|wait_for_partner", "a pipe"),
    ("nfs|rpc_|ptlrpc|ceph", "a network file system"),
    ("fuse|request_wait_answer", "a FUSE file system"),
    ("flock|locks_|fcntl_setlk", "a file lock"),
    ("sk_wait|tcp_|inet_|unix_stream|wait_woken", "a socket"),
    ("poll|select", "a socket or pipe"),
    ("io_schedule|folio|wait_on_page|blk_", "the disk"),
    ("do_wait", "a child process"),
)
_READS = {"x86_64": ("0", "17"), "aarch64": ("63", "67")}.get(platform.machine(), ())  # read and pread64


def blocked_on(pid: int) -> str | None:
    """In words, such as "blocked on a lock (futex_wait)". None where /proc does not say."""
    state = _read(pid, "stat").rpartition(")")[2].split()[:1]
    if state == ["R"]:
        return "running on a core"
    if state in (["T"], ["t"]):
        return "stopped by a signal or a debugger"
    function = _read(pid, "wchan")
    if function in ("", "0"):
        return None
    meaning = next((meaning for pattern, meaning in _MEANINGS if re.search(pattern, function)), None)
    words = f"blocked on {meaning} ({function})" if meaning else f"blocked in the kernel's {function}"
    with contextlib.suppress(OSError, ValueError):
        call, descriptor, *_ = _read(pid, "syscall").split()
        if call in _READS:
            target = os.readlink(f"/proc/{pid}/fd/{int(descriptor, 16)}")
            words += f", reading {safe_path(target) if target.startswith('/') else target}"
    return words


def _read(pid: int, name: str) -> str:
    try:
        return Path(f"/proc/{pid}/{name}").read_text(errors="replace")
    except OSError:
        return ""

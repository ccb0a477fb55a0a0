"""What a blocked thread is waiting for, from the system call and the kernel function that /proc shows it in."""

import contextlib
import ipaddress
import os
import platform
import struct
import time
from collections.abc import Callable

from looptrace.format.kernel import (
    CHILD,
    FILE,
    GIL,
    LOCK,
    PAGE_FAULT,
    PIPE,
    SLEEP,
    SOCKET,
    SOCKETS_OR_PIPES,
    meaning_of,
)
from looptrace.observe.procfs import read_once, read_text
from looptrace.redaction import safe_path

# System calls, grouped by what their arguments mean. Each group has their numbers on x86-64, and then on aarch64.
_CALLS = {
    "read": ((0, 17), (63, 67)),
    "descriptor": (
        (1, 3, 5, 16, 18, 19, 20, 40, 42, 43, 44, 45, 46, 47, 72, 73, 74, 75, 217, 288, 295, 296, 327, 328),
        (64, 57, 80, 29, 68, 65, 66, 71, 203, 202, 206, 207, 211, 212, 25, 32, 82, 83, 61, 242, 69, 70),
    ),
    "path": ((2, 4, 6, 21, 89), ()),
    "folder and path": ((257, 262, 267, 269, 332, 437, 439), (56, 79, 78, 48, 291, 437, 439)),
    "poll": ((7, 271), (73,)),
    "select": ((23, 270), (72,)),
    "epoll": ((232, 281, 441), (22, 441)),
    "futex": ((202, 449), (98, 449)),
    "sleep": ((34, 35, 230), (101, 115)),
    "child": ((56, 58, 61, 247, 435), (220, 260, 95, 435)),
}
_COLUMN = {"x86_64": 0, "aarch64": 1}.get(platform.machine())
_KINDS = {b"%d" % n: kind for kind, numbers in _CALLS.items() for n in (() if _COLUMN is None else numbers[_COLUMN])}
_FLOCK = None if _COLUMN is None else (b"73", b"32")[_COLUMN]
_FUTEX_PRIVATE = 128
_LAST_CORE = 36  # among the fields of /proc/PID/stat that follow the name

NAMED_BY_THE_CALL = frozenset({None, GIL, LOCK, SLEEP, CHILD, SOCKETS_OR_PIPES})
_PLAIN = {"epoll": SOCKETS_OR_PIPES, "sleep": SLEEP, "child": CHILD}
# To find a socket's peer, the kernel lists every connection on the machine. That may take this share of one core.
_SHARE_FOR_PEERS = 0.001
_TABLES = {b"TCP": "tcp", b"TCPv6": "tcp6"}
_MOST_PEERS = 4096


class Blockers:
    """Names what sampled threads wait for, and remembers the peers of their sockets."""

    def __init__(self) -> None:
        self._peers: dict[str, str] = {}
        self._next_lookup = 0.0

    def name(self, pid: int, tid: int, call: bytes, read: Callable[[int, int], bytes], gil: range) -> str | None:
        """`call` is the text of the thread's `syscall` file, and `read` reads the process's memory."""
        number, *words = call.split()
        if number == b"-1":  # in the kernel, but not by a system call
            return PAGE_FAULT if run_state(pid, tid) == b"D" else None
        if (kind := _KINDS.get(number)) is None or len(words) < 2:
            return None
        first, second = int(words[0], 16), int(words[1], 16)
        if kind == "futex":
            return GIL if first in gil else LOCK
        if kind in ("read", "descriptor"):
            return self._descriptor(pid, first)
        if kind == "poll" and second == 1:
            return self._descriptor(pid, int.from_bytes(read(4, first), "little"))
        if kind in ("poll", "select"):
            return SOCKETS_OR_PIPES if (second if kind == "poll" else first) else SLEEP
        if kind == "path":
            return _path(read, first) or FILE
        if kind == "folder and path":
            return _path(read, second) or self._descriptor(pid, first) or FILE
        return _PLAIN[kind]

    def _descriptor(self, pid: int, descriptor: int) -> str | None:
        if (target := _target(pid, descriptor)) is None:
            return None
        if target.startswith("socket:["):
            return self._socket(pid, descriptor, target[8:-1])
        if target.startswith(("pipe:", "anon_inode:")):
            return PIPE if target.startswith("pipe:") else SOCKETS_OR_PIPES
        return target

    def _socket(self, pid: int, descriptor: int, inode: str) -> str:
        if inode not in self._peers and time.monotonic() >= self._next_lookup:
            began = time.thread_time()
            if len(self._peers) >= _MOST_PEERS:
                self._peers.clear()
            peer = _peer(pid, descriptor, inode)
            self._peers[inode] = f"{SOCKET} to {peer}" if peer else SOCKET
            self._next_lookup = time.monotonic() + (time.thread_time() - began) / _SHARE_FOR_PEERS
        return self._peers.get(inode, SOCKET)


def blocked_on(pid: int) -> str | None:
    """What a process's main thread is doing, such as "blocked on a lock (futex_wait)". None where /proc does not say.

    It goes by the kernel function, which can be read without the permission to trace the process.
    """
    state = run_state(pid, pid)
    if state == b"R":
        return "running on a core"
    if state in (b"T", b"t"):
        return "stopped by a signal or a debugger"
    function = read_text(f"/proc/{pid}/wchan")
    if function in ("", "0"):
        return None
    meaning = meaning_of(function)
    words = f"blocked on {meaning} ({function})" if meaning else f"blocked in the kernel's {function}"
    call = read_once(f"/proc/{pid}/syscall").split()
    if len(call) > 1 and _KINDS.get(call[0]) == "read" and (target := _target(pid, int(call[1], 16))):
        words += f", reading {target}"
    return words


def waits_for_another_process(call: bytes) -> bool:
    """Whether this system call waits for a lock that processes share: a file's, or one in shared memory."""
    number, *words = call.split() or [b""]
    is_shared = _KINDS.get(number) == "futex" and len(words) > 1 and not int(words[1], 16) & _FUTEX_PRIVATE
    return is_shared or number == _FLOCK


def seconds_since_it_ran(pid: int, tid: int) -> float | None:
    """At least how long a thread has been asleep. None where the kernel does not say.

    The scheduler notes when a thread last ran by the clock of its core, which falls behind by the time that the core
    loses to interrupts and the hypervisor. So we move ourselves to that core, and compare with our own note.
    """

    def last_ran(folder: str) -> float:
        return float(read_text(f"{folder}/sched").partition("se.exec_start")[2].split()[1]) / 1000

    ours, folder = os.sched_getaffinity(0), f"/proc/{pid}/task/{tid}"
    try:
        os.sched_setaffinity(0, {int(read_text(f"{folder}/stat").rpartition(")")[2].split()[_LAST_CORE])})
        os.sched_yield()
        return max(0.0, last_ran("/proc/thread-self") - last_ran(folder))
    except (OSError, IndexError, ValueError):
        return None
    finally:
        os.sched_setaffinity(0, ours)


def run_state(pid: int, tid: int) -> bytes:
    """R if it is running or waiting for a core, and empty if it has gone."""
    return read_once(f"/proc/{pid}/task/{tid}/stat").rpartition(b")")[2][1:2]


def _target(pid: int, descriptor: int) -> str | None:
    """A file's path, or the kernel's name for anything else, such as "pipe:[7]"."""
    try:
        target = os.readlink(f"/proc/{pid}/fd/{descriptor}")
    except OSError:
        return None
    return safe_path(target) if target.startswith("/") else target


def _path(read: Callable[[int, int], bytes], address: int) -> str:
    text, end, _ = read(1024, address).partition(b"\0")
    return safe_path(os.fsdecode(text)) if end else ""


def _peer(pid: int, descriptor: int, inode: str) -> str | None:
    with contextlib.suppress(OSError, KeyError):
        table = _TABLES[os.getxattr(f"/proc/{pid}/fd/{descriptor}", "system.sockprotoname").rstrip(b"\0")]
        with open(f"/proc/{pid}/net/{table}") as lines:
            rows = (line.split() for line in lines if f" {inode} " in line)
            remote = next((row[2] for row in rows if row[9] == inode), None)
        if remote:
            host, _, port = remote.partition(":")
            packed = b"".join(struct.pack("=I", int(host[at : at + 8], 16)) for at in range(0, len(host), 8))
            address = ipaddress.ip_address(packed)
            shown = f"[{address}]" if address.version == 6 else address
            return f"{shown}:{int(port, 16)}" if int(port, 16) else None
    return None

"""Cuts a forked child off from the job, so that nothing it does while loading can reach the job or its files.

A fork copies private memory, and shares the rest: files' offsets, pipes, sockets, shared memory and the file system.
"""

import contextlib
import ctypes
import fcntl
import gc
import mmap
import os
import resource
import signal
import socket
import stat
import struct
import sys
from typing import Any

from looptrace.probes.data_check import overlay

_PR_SET_PDEATHSIG, _PR_SET_NO_NEW_PRIVS = 1, 38
_MAP_FIXED, _MAP_NORESERVE, _MREMAP_TO_ADDRESS = 0x10, 0x4000, 3
_LANDLOCK_CREATE, _LANDLOCK_ADD, _LANDLOCK_RESTRICT = 444, 445, 446
# Writing to a file, and removing or making anything. Versions 2 and 3 of Landlock add moving and truncating.
_WRITE_FILE, _CHANGE_FOLDERS, _MOVE, _TRUNCATE = 1 << 1, 0x1FF << 4, 1 << 13, 1 << 14
_LARGEST_COPY = 1 << 28


def isolate(scratch: str, keep: int) -> None:
    """`keep` is the one descriptor that is left as it is."""
    libc = ctypes.CDLL(None, use_errno=True)
    os.setsid()
    libc.prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    gc.freeze()  # Collecting the job's garbage would run its finalisers a second time.
    sys.settrace(None)
    sys.setprofile(None)
    signal.set_wakeup_fd(-1)
    for handled in (each for each in signal.valid_signals() if callable(signal.getsignal(each))):
        signal.signal(handled, signal.SIG_DFL)
    files = _open_files(keep)
    _unshare_memory(libc, {(status.st_dev, status.st_ino): number for number, status in files.items()})
    for number, status in files.items():
        _unshare_descriptor(number, status)
    sys.stdout = sys.stderr = open(os.devnull, "w")  # noqa: SIM115 (a notebook's would reach the user by a socket)
    os.makedirs(scratch)
    os.environ["TMPDIR"] = scratch
    _forbid_writes(libc, scratch)
    overlay.install(scratch)
    _copy_managed_objects()
    _copy_named_shared_memory()
    _revive_thread_pools()


def _open_files(keep: int) -> dict[int, os.stat_result]:
    found = {}
    for number in set(map(int, os.listdir("/proc/self/fd"))) - {keep}:
        with contextlib.suppress(OSError):  # One was the listing's own.
            found[number] = os.fstat(number)
    return found


def _unshare_descriptor(number: int, status: os.stat_result) -> None:
    """A file is opened again at the same offset. A socket seems to have been hung up, so a client makes a new one."""
    access = fcntl.fcntl(number, fcntl.F_GETFL) & os.O_ACCMODE
    if stat.S_ISCHR(status.st_mode) and not os.isatty(number):
        return
    if stat.S_ISSOCK(status.st_mode):
        ours, theirs = socket.socketpair()
        theirs.close()
        substitute = ours.detach()
    elif (
        (stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode))
        and access != os.O_WRONLY
        and number not in (1, 2)
    ):
        substitute = os.open(path := f"/proc/self/fd/{number}", os.O_RDONLY)
        if access == os.O_RDWR and not os.readlink(path).startswith("/dev/shm/"):
            substitute = _writable_copy(substitute)
        with contextlib.suppress(OSError):  # A descriptor that only names a path has no offset.
            os.lseek(substitute, os.lseek(number, 0, os.SEEK_CUR), os.SEEK_SET)
    else:
        substitute = os.open(os.devnull, os.O_RDWR)
    os.dup2(substitute, number, os.get_inheritable(number))
    os.close(substitute)


def _writable_copy(descriptor: int) -> int:
    """Takes over a read-only descriptor. That of a large file is returned as it is, so that writing to it fails."""
    if (size := os.fstat(descriptor).st_size) > _LARGEST_COPY // 8:
        return descriptor
    copy = os.memfd_create("copy")
    os.sendfile(copy, descriptor, 0, size)
    os.close(descriptor)
    return copy


def _unshare_memory(libc: Any, descriptors: dict[tuple[int, int], int]) -> None:
    """Puts a private mapping in the place of each shared one. `descriptors` are by device and inode."""
    address, size, flag = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
    libc.mmap.restype = libc.mremap.restype = address
    libc.mmap.argtypes = address, size, flag, flag, flag, ctypes.c_long
    libc.mremap.argtypes, libc.mprotect.argtypes = (address, size, size, flag, address), (address, size, flag)
    writable = mmap.PROT_READ | mmap.PROT_WRITE
    with open("/proc/self/maps", errors="surrogateescape") as maps:
        shared = [line.rstrip("\n").split(maxsplit=5) for line in maps if line.split()[1] == "rw-s"]
    for extent, _, offset, device, inode, *names in shared:
        path, (start, end) = "".join(names), (int(each, 16) for each in extent.split("-"))
        if path.startswith(("/dev/", "anon_inode:")) and not path.startswith(("/dev/shm/", "/dev/zero")):
            continue  # A device's registers are not data.
        file = descriptors.get((os.makedev(*(int(each, 16) for each in device.split(":"))), int(inode)))
        with (
            contextlib.suppress(OSError),
            open(path if file is None else file, "rb", 0, closefd=file is None) as source,
        ):
            flags = mmap.MAP_PRIVATE | _MAP_FIXED | _MAP_NORESERVE
            if libc.mmap(start, end - start, writable, flags, source.fileno(), int(offset, 16)) == start:
                continue
        if (length := end - start) <= _LARGEST_COPY:
            copy = libc.mmap(None, length, writable, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)
            ctypes.memmove(copy, start, length)
            if libc.mremap(copy, length, length, _MREMAP_TO_ADDRESS, start) == start:
                continue
        if libc.mprotect(start, length, mmap.PROT_READ):
            raise OSError(ctypes.get_errno(), "shared memory cannot be protected")


def _forbid_writes(libc: Any, scratch: str) -> None:
    """The overlay sees only Python's writes. Landlock, where the kernel has it, refuses those of C code too."""
    long = ctypes.c_long
    if (version := libc.syscall(long(_LANDLOCK_CREATE), None, long(0), long(1))) < 1:
        return
    changes = _WRITE_FILE | _CHANGE_FOLDERS | _MOVE * (version >= 2) | _TRUNCATE * (version >= 3)
    rules = libc.syscall(long(_LANDLOCK_CREATE), struct.pack("Q", changes), long(8), long(0))
    for folder in filter(os.path.isdir, (scratch, "/dev", "/proc")):
        descriptor = os.open(folder, os.O_PATH)
        libc.syscall(long(_LANDLOCK_ADD), long(rules), long(1), struct.pack("=Qi", changes, descriptor), long(0))
        os.close(descriptor)
    libc.prctl(_PR_SET_NO_NEW_PRIVS, long(1), long(0), long(0), long(0))
    if libc.syscall(long(_LANDLOCK_RESTRICT), long(rules), long(0)):
        raise OSError(ctypes.get_errno(), "writes cannot be forbidden")
    os.close(rules)


def _copy_managed_objects() -> None:
    """A cache in a `multiprocessing.Manager` lives in another process, so calls go to a copy of it."""
    if (managers := sys.modules.get("multiprocessing.managers")) is None:
        return
    ask_the_manager, copies = managers.BaseProxy._callmethod, dict[object, Any]()

    def call_the_copy(proxy: Any, method: str, args: Any = (), kwds: Any = None) -> Any:
        if isinstance(proxy, managers.AcquirerProxy):
            return True
        if proxy._id not in copies:
            proxy._connect()
            copies[proxy._id] = ask_the_manager(proxy, "#GETVALUE")
        return copies[proxy._id] if method == "#GETVALUE" else getattr(copies[proxy._id], method)(*args, **kwds or {})

    managers.BaseProxy._callmethod = call_the_copy


def _copy_named_shared_memory() -> None:
    if (module := sys.modules.get("_posixshmem")) is None:
        return
    shm_open = module.shm_open

    def open_a_copy(path: str, flags: int, mode: int = 0o777) -> int:
        return int(shm_open(path, flags, mode) if flags & os.O_EXCL else _writable_copy(shm_open(path, os.O_RDONLY)))

    vars(module).update(shm_open=open_a_copy)


def _revive_thread_pools() -> None:
    """A pool that has been used believes that it has idle threads, which the fork did not copy."""
    if (module := sys.modules.get("concurrent.futures.thread")) is None:
        return
    submit = module.ThreadPoolExecutor.submit

    def revive_and_submit(pool: Any, /, *arguments: Any, **options: Any) -> Any:
        if pool._threads and not any(thread.is_alive() for thread in pool._threads):
            pool._threads, pool._work_queue = set(), type(pool._work_queue)()
            pool._idle_semaphore = type(pool._idle_semaphore)(0)
        return submit(pool, *arguments, **options)

    module.ThreadPoolExecutor.submit = revive_and_submit

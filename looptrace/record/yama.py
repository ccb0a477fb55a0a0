"""Lets the watcher behind `trace()` read this process's stacks where Yama allows only a process's ancestors to."""

import contextlib

_PR_SET_PTRACER = 0x59616D61


def admit_reader(pid: int) -> None:
    """The permission is not inherited, so each worker gives it again. It ends when the reader does."""
    with contextlib.suppress(OSError, ImportError, AttributeError):
        with open("/proc/sys/kernel/yama/ptrace_scope") as scope:
            if scope.read().strip() != "1":
                return
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_PTRACER, *map(ctypes.c_ulong, (pid, 0, 0, 0)))

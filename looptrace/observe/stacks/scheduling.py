"""Has the kernel run the sampling thread at the moment that it chose, and not at one that suits the job.

Left alone, the kernel wakes it together with a sleeper whose timer is due at about the same time, or, when every
core is busy, once some thread blocks. Either way it would see too many stacks that are blocked.
"""

import ctypes
import os
import platform
import struct

_PR_SET_TIMERSLACK = 29
_SCHED_SETATTR = {"x86_64": 314, "aarch64": 274}.get(platform.machine())
_SHORTEST_SLICE_NS = 100_000


def wake_promptly() -> None:
    """Affects only the calling thread."""
    libc = ctypes.CDLL(None)
    libc.prctl(_PR_SET_TIMERSLACK, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    # From Linux 6.12, a thread that asks for short time slices may preempt others. Earlier kernels ignore this.
    if _SCHED_SETATTR and os.sched_getscheduler(0) == os.SCHED_OTHER:
        nice = os.getpriority(os.PRIO_PROCESS, 0)
        attributes = struct.pack("=IIQiIQQQ", 48, os.SCHED_OTHER, 0, nice, 0, _SHORTEST_SLICE_NS, 0, 0)
        libc.syscall(_SCHED_SETATTR, 0, attributes, 0)

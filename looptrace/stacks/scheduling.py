"""Has the kernel run the sampling thread when its timer expires, even if every core is busy.

Otherwise it runs when some thread of the job blocks, and sees too many stacks that are blocked.
"""

import ctypes
import os
import platform
import struct

_SCHED_SETATTR = {"x86_64": 314, "aarch64": 274}.get(platform.machine())
_SHORTEST_SLICE_NS = 100_000


def wake_promptly() -> None:
    """From Linux 6.12, a thread that asks for short time slices may preempt others. Earlier kernels ignore this."""
    if _SCHED_SETATTR and os.sched_getscheduler(0) == os.SCHED_OTHER:
        nice = os.getpriority(os.PRIO_PROCESS, 0)
        attributes = struct.pack("=IIQiIQQQ", 48, os.SCHED_OTHER, 0, nice, 0, _SHORTEST_SLICE_NS, 0, 0)
        ctypes.CDLL(None).syscall(_SCHED_SETATTR, 0, attributes, 0)

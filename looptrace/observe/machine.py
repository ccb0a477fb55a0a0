"""What the machine and the job's container allow."""

import ctypes
import hashlib
import os
import platform
import resource
import shutil
from typing import Any

from looptrace.observe.cgroups import Cgroups
from looptrace.observe.procfs import read_once

SHM = "/dev/shm"
_UNSYNCHRONISED, _MAX_ERROR_US = 5, 3  # TIME_ERROR, and the place of `maxerror` in struct timex


def describe() -> dict[str, Any]:
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    cgroups, allowed = Cgroups(), sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
    return {
        "system": f"{platform.system()} {platform.machine()}",
        "cores": os.cpu_count() or 1,
        "allowed_cores": allowed,
        "physical_cores": allowed and _physical_cores(allowed),
        "cpu_quota": cgroups.cpu_quota,
        "memory": min(physical, cgroups.memory_limit or physical),
        "memory_limit": cgroups.memory_limit if (cgroups.memory_limit or physical) < physical else None,
        "shm_size": shutil.disk_usage(SHM).total if os.path.isdir(SHM) else None,
        "descriptor_limit": resource.getrlimit(resource.RLIMIT_NOFILE)[0],
        "boot": hashlib.sha256(read_once("/proc/sys/kernel/random/boot_id").strip()).hexdigest()[:12],
        "clock_error": clock_error(),
    }


def clock_error() -> int | None:
    """The most that the kernel believes its wall clock to be wrong, in ns. None if NTP is not steering it."""
    if platform.system() != "Linux":
        return None
    timex = (ctypes.c_long * 64)()  # all zero, which only asks
    state = ctypes.CDLL(None).adjtimex(timex)
    return None if state in (-1, _UNSYNCHRONISED) else int(timex[_MAX_ERROR_US]) * 1000


def _physical_cores(cores: list[int]) -> int:
    """Hyperthreads of one core count once."""
    return len(
        {read_once(f"/sys/devices/system/cpu/cpu{core}/topology/thread_siblings_list") or core for core in cores}
    )

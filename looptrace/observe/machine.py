"""What the machine and the job's container allow."""

import ctypes
import hashlib
import os
import platform
import resource
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from looptrace.observe.cgroups import Cgroups
from looptrace.observe.procfs import environment_of, read_once, root_of

_UNSYNCHRONISED, _MAX_ERROR_US = 5, 3  # TIME_ERROR, and the place of `maxerror` in struct timex


class Place(NamedTuple):
    """Where a process runs. A job that we start runs where we do, which is the place of pid 0."""

    pid: int = 0

    def cores(self) -> list[int] | None:
        return sorted(os.sched_getaffinity(self.pid)) if hasattr(os, "sched_getaffinity") else None

    def cgroups(self) -> Cgroups:
        return Cgroups(membership=Path(f"/proc/{self.pid or 'self'}/cgroup"))

    def shm(self) -> str:
        return f"{root_of(self.pid) if self.pid else ''}/dev/shm"

    def environment(self) -> Mapping[str, str]:
        return environment_of(self.pid) if self.pid else os.environ

    def descriptor_limit(self) -> int | None:
        if not self.pid:
            return resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        limit = read_once(f"/proc/{self.pid}/limits").partition(b"Max open files")[2].split()[:1]
        return int(limit[0]) if limit and limit[0].isdigit() else None


def describe(pid: int = 0) -> dict[str, Any]:
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    place = Place(pid)
    cgroups, allowed, shm = place.cgroups(), place.cores(), place.shm()
    return {
        "system": f"{platform.system()} {platform.machine()}",
        "cores": os.cpu_count() or 1,
        "allowed_cores": allowed,
        "physical_cores": allowed and _physical_cores(allowed),
        "cpu_quota": cgroups.cpu_quota,
        "memory": min(physical, cgroups.memory_limit or physical),
        "memory_limit": cgroups.memory_limit if (cgroups.memory_limit or physical) < physical else None,
        "shm_size": shutil.disk_usage(shm).total if os.path.isdir(shm) else None,
        "descriptor_limit": place.descriptor_limit(),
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

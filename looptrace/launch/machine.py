"""What the machine and the job's container allow."""

import contextlib
import ctypes
import hashlib
import os
import platform
import resource
import shutil
from pathlib import Path
from typing import Any

_CGROUPS = Path("/sys/fs/cgroup")
SHM = "/dev/shm"
_UNSYNCHRONISED, _MAX_ERROR_US = 5, 3  # TIME_ERROR, and the place of `maxerror` in struct timex


def describe() -> dict[str, Any]:
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    memory = [physical, *_numbers("memory", "memory.max", "memory.limit_in_bytes")]
    return {
        "system": f"{platform.system()} {platform.machine()}",
        "cores": os.cpu_count() or 1,
        "allowed_cores": sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None,
        "cpu_quota": cpu_quota(),
        "memory": min(memory),
        "shm_size": shutil.disk_usage(SHM).total if os.path.isdir(SHM) else None,
        "descriptor_limit": resource.getrlimit(resource.RLIMIT_NOFILE)[0],
        "boot": hashlib.sha256("".join(_words(Path("/proc/sys/kernel/random/boot_id"))).encode()).hexdigest()[:12],
        "clock_error": clock_error(),
    }


def clock_error() -> int | None:
    """The most that the kernel believes its wall clock to be wrong, in ns. None if NTP is not steering it."""
    if platform.system() != "Linux":
        return None
    timex = (ctypes.c_long * 64)()  # all zero, which only asks
    state = ctypes.CDLL(None).adjtimex(timex)
    return None if state in (-1, _UNSYNCHRONISED) else int(timex[_MAX_ERROR_US]) * 1000


def cpu_quota() -> float | None:
    """The tightest cgroup limit above this process, in cores."""
    quotas = []
    for folder in cgroup_folders("cpu"):
        words = _words(folder / "cpu.max") or [
            *_words(folder / "cpu.cfs_quota_us"),
            *_words(folder / "cpu.cfs_period_us"),
        ]
        if len(words) == 2 and words[0].isdecimal():
            quotas.append(int(words[0]) / int(words[1]))
    return min(quotas, default=None)


def throttled_ns(folders: list[Path]) -> int:
    total = 0
    for folder in folders:
        words = _words(folder / "cpu.stat")
        fields = dict(zip(words[::2], words[1::2], strict=False))
        total = max(total, int(fields.get("throttled_usec", 0)) * 1000, int(fields.get("throttled_time", 0)))
    return total


def cgroup_folders(controller: str) -> list[Path]:
    """This process's cgroup and those above it, in either version of the hierarchy."""
    folders = []
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controller in controllers.split(",") or not controllers:
                own = Path(path.lstrip("/"))
                folders += [_CGROUPS / controllers / level for level in (own, *own.parents)]
    return [folder for folder in folders if folder.is_dir()]


def _numbers(controller: str, *names: str) -> list[int]:
    words = (word for folder in cgroup_folders(controller) for name in names for word in _words(folder / name))
    return [int(word) for word in words if word.isdecimal()]


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []

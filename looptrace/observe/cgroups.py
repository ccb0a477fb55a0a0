"""The limits that a container or a scheduler has set on this process, in either version of cgroups."""

import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePath

_MOUNTS, _MEMBERSHIP = Path("/proc/self/mountinfo"), Path("/proc/self/cgroup")
_VERSION_2 = ""  # its one hierarchy lists no controllers


class Cgroups:
    """Each limit is the tightest above this process. Other ranks may be under it too, so its use is its own figure."""

    cpu_quota: float | None
    memory_limit: int | None
    _cpu: Path | None
    _memory: Path | None

    def __init__(self, mounts: Path = _MOUNTS, membership: Path = _MEMBERSHIP) -> None:
        groups = _groups(mounts, membership)
        cpu, memory = (
            [*groups.get(name, {}).items(), *groups.get(_VERSION_2, {}).items()] for name in ("cpu", "memory")
        )
        quotas = [(quota, folder, name) for name, folder in cpu if (quota := _quota(folder))]
        limits = [(limit, folder) for _, folder in memory if (limit := _memory_limit(folder))]
        self.cpu_quota, self._cpu, name = min(quotas, default=(None, None, PurePath()))
        self._accounting = groups.get("cpuacct", {}).get(name)
        self.memory_limit, self._memory = min(limits, default=(None, None))

    def cpu_times(self) -> tuple[int | None, int] | None:
        """Under a quota: the nanoseconds used, if known, and those for which the group was throttled."""
        if self._cpu is None:
            return None
        stat = _fields(self._cpu / "cpu.stat")
        used = 1000 * stat["usage_usec"] if "usage_usec" in stat else None
        if used is None and self._accounting:
            used = _number(self._accounting / "cpuacct.usage")
        return used, stat.get("throttled_time", 1000 * stat.get("throttled_usec", 0))

    def memory_left(self) -> int | None:
        """The page cache counts as used, but it gives way."""
        if self._memory is None or self.memory_limit is None:
            return None
        used = _number(self._memory / "memory.current", self._memory / "memory.usage_in_bytes") or 0
        stat = _fields(self._memory / "memory.stat")
        cache = sum(stat.get(f"total_{name}", stat.get(name, 0)) for name in ("active_file", "inactive_file"))
        return max(0, self.memory_limit - used + cache)


def _groups(mounts: Path, membership: Path) -> dict[str, dict[PurePath, Path]]:
    """By controller, the folders of the process's group and of those above it, each by the group's name."""
    groups: dict[str, dict[PurePath, Path]] = {}
    mounted = list(_mounted(mounts))
    for _, controllers, path in (line.split(":", 2) for line in _text(membership).splitlines()):
        own = PurePath(path)
        for controller in controllers.split(",") if ".." not in own.parts else ():  # or it is outside our namespace
            for root, place in ((root, place) for has, root, place in mounted if controller in has):
                # A container may have only its own group mounted, and a sandbox may give that group another name.
                top = root if own.is_relative_to(root) else PurePath("/")
                names = (name for name in (own, *own.parents) if name.is_relative_to(top))
                folders = {name: folder for name in names if (folder := place / name.relative_to(top)).is_dir()}
                groups[controller] = folders | groups.get(controller, {})
    return groups


def _mounted(mounts: Path) -> Iterator[tuple[list[str], PurePath, Path]]:
    """Each mount's controllers, the group at its top, and its place.

    The place's name says nothing: the kernel's "cpu,cpuacct" may be mounted as "cpuacct,cpu", or anywhere else.
    """
    for line in _text(mounts).splitlines():
        mount, _, file_system = (part.split(" ") for part in line.partition(" - "))
        if file_system[0] in ("cgroup", "cgroup2"):
            root, place = (re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), path) for path in mount[3:5])
            yield (
                file_system[-1].split(",") if file_system[0] == "cgroup" else [_VERSION_2],
                PurePath(root),
                Path(place),
            )


def _quota(folder: Path) -> float | None:
    words = _words(folder / "cpu.max") or _words(folder / "cpu.cfs_quota_us") + _words(folder / "cpu.cfs_period_us")
    return int(words[0]) / int(words[1]) if len(words) == 2 and words[0].isdecimal() else None


def _memory_limit(folder: Path) -> int | None:
    limit = _number(folder / "memory.max", folder / "memory.limit_in_bytes")
    return limit if limit and limit < 2**60 else None  # version 1 writes "none" as a huge number


def _number(*paths: Path) -> int | None:
    return next((int(word) for path in paths for word in _words(path) if word.isdecimal()), None)


def _fields(path: Path) -> dict[str, int]:
    words = _words(path)
    return {name: int(value) for name, value in zip(words[::2], words[1::2], strict=False) if value.isdecimal()}


def _words(path: Path) -> list[str]:
    return _text(path).split()


def _text(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""

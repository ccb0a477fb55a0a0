"""The limits that a container or a scheduler has set on this process, in either version of cgroups."""

import contextlib
from pathlib import Path

_ROOT, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


class Cgroups:
    """Each limit is the tightest above this process. Other ranks may be under it too, so its use is its own figure."""

    cpu_quota: float | None
    memory_limit: int | None
    _cpu: Path | None
    _memory: Path | None

    def __init__(self, root: Path = _ROOT, membership: Path = _MEMBERSHIP) -> None:
        self._root, self._membership = root, membership
        quotas = [(quota, folder) for folder in self._folders("cpu") if (quota := _quota(folder))]
        limits = [(limit, folder) for folder in self._folders("memory") if (limit := _memory_limit(folder))]
        self.cpu_quota, self._cpu = min(quotas, default=(None, None))
        self.memory_limit, self._memory = min(limits, default=(None, None))

    def cpu_times(self) -> tuple[int | None, int] | None:
        """Under a quota: the nanoseconds used, if known, and those for which the group was throttled."""
        if self._cpu is None:
            return None
        stat = _fields(self._cpu / "cpu.stat")
        _, *place = self._cpu.relative_to(self._root).parts or ("",)
        usages = (self._cpu / "cpuacct.usage", self._root.joinpath("cpuacct", *place, "cpuacct.usage"))
        used = 1000 * stat["usage_usec"] if "usage_usec" in stat else _number(*usages)
        return used, stat.get("throttled_time", 1000 * stat.get("throttled_usec", 0))

    def memory_left(self) -> int | None:
        """The page cache counts as used, but it gives way."""
        if self._memory is None or self.memory_limit is None:
            return None
        used = _number(self._memory / "memory.current", self._memory / "memory.usage_in_bytes") or 0
        stat = _fields(self._memory / "memory.stat")
        cache = sum(stat.get(f"total_{name}", stat.get(name, 0)) for name in ("active_file", "inactive_file"))
        return max(0, self.memory_limit - used + cache)

    def _folders(self, controller: str) -> list[Path]:
        folders = []
        with contextlib.suppress(OSError):
            for line in self._membership.read_text().splitlines():
                _, controllers, path = line.split(":", 2)
                if controller in controllers.split(",") or not controllers:
                    own = Path(path.lstrip("/"))
                    folders += [self._root / controllers / level for level in (own, *own.parents)]
        return [folder for folder in folders if folder.is_dir()]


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
    try:
        return path.read_text().split()
    except OSError:
        return []

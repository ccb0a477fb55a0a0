"""Containers that grow during the first epoch, with the memory and descriptors that the process has meanwhile."""

import contextlib
import mmap
import os
from collections import deque
from collections.abc import Callable
from typing import Any

from looptrace.probes.dataset_state.snapshot import LRU_CACHE, Sight
from looptrace.probes.introspection import is_a, is_scalar

_FEWEST_GAINED, _MOST_CONTAINERS = 4, 8
_LONG_TEXT = 1000
_ADDING = {"append", "appendleft", "extend", "add"}


class GrowthWatch:
    def __init__(self, sight: Sight, note: Callable[..., None], in_worker: bool) -> None:
        self._note = note
        # In the loop's process, a list may be filled by the step, as a replay buffer is.
        self._kinds = (dict, list, deque, set) if in_worker or sight.names & _ADDING else (dict,)
        self._at_first = self._lengths(sight)
        self.has_seen_growth = False

    def look(self, sight: Sight, fetches: int) -> None:
        gains = {path: length - self._at_first.get(path, 0) for path, length in self._lengths(sight).items()}
        grown = [path for path, gain in gains.items() if gain >= _FEWEST_GAINED][:_MOST_CONTAINERS]
        self.has_seen_growth |= bool(grown)
        if self.has_seen_growth:
            containers = {
                path: {"gained": gains[path], "is_light": _is_light(sight.objects[path]), "place": sight.place_of(path)}
                for path in grown
            }
            self._note(fetches=fetches, containers=containers, **_resources())

    def _lengths(self, sight: Sight) -> dict[str, int]:
        found = {}
        for path, value in sight.objects.items():
            base: Any = next((kind for kind in self._kinds if is_a(value, kind)), None)
            if base and not (base is deque and base.maxlen.__get__(value)):
                found[path] = base.__len__(value)
            elif type(value) is LRU_CACHE and (info := value.cache_info()).maxsize is None:
                found[path] = info.currsize
        return found


def _is_light(container: Any) -> bool:
    """Whether it holds numbers or short strings, which cannot be why memory grows. One entry is taken for all."""
    if type(container) is LRU_CACHE:
        return False
    base: Any = next(kind for kind in (dict, list, deque, set) if is_a(container, kind))
    entries = reversed(dict.values(container)) if base is dict else base.__iter__(container)
    try:
        entry = next(entries, None)
    except RuntimeError:  # Another thread has just changed it.
        return True
    return is_scalar(entry) and not (isinstance(entry, str | bytes) and len(entry) > _LONG_TEXT)


def _resources() -> dict[str, int]:
    """Its anonymous memory, which leaves out mapped files and batches in shared memory. Empty without /proc."""
    found = {}
    with contextlib.suppress(OSError):
        with open("/proc/self/statm", "rb") as file:
            resident, shared = map(int, file.read().split()[1:3])
        found["memory"] = max(0, resident - shared) * mmap.PAGESIZE
        found["descriptors"] = len(os.listdir("/proc/self/fd"))
    return found

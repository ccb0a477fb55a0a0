"""The disk space that a run's processes share. libraries/dali/native/control.cpp keeps the same account.

Past half of it, samples are timed in ever fewer batches. Once it is spent, loaders keep only their totals.
"""

import re
from collections import Counter
from time import monotonic_ns

from looptrace.errors import LooptraceError
from looptrace.format import Shared

DEFAULT_BUDGET = 10**9
_SMALLEST, _LARGEST = 10**6, 10**15
_SMALLEST_SEGMENT, _LARGEST_SEGMENT = 4096, 1 << 20
_FEWEST_SEGMENTS = 256  # or the unfilled ends of segments would take most of a small budget
_UNITS = {"": 1, **{prefix: 1000**n for n, prefix in enumerate("kmgt", 1)}}
_UNITS |= {prefix + "i": 1024**n for n, prefix in enumerate("kmgt", 1)}


class Budget:
    def __init__(self, words: memoryview) -> None:
        self._words = words
        self._fetches: Counter[int] = Counter()

    @property
    def size(self) -> int:
        return self._words[Shared.BUDGET]

    @property
    def used(self) -> int:
        return self._words[Shared.USED]

    def lower_to(self, size: int) -> None:
        """Small changes are passed over, since each is noted in the capture."""
        if (size := max(size, self.used)) < 0.9 * self.size:
            self._words[Shared.BUDGET] = size

    @property
    def thinned_at(self) -> int:
        return self._words[Shared.THINNED_AT]

    @property
    def spent_at(self) -> int:
        return self._words[Shared.SPENT_AT]

    def segment_after(self, last_size: int) -> int:
        """Small at first, so that thousands of short-lived workers cost little."""
        largest = min(self.size // _FEWEST_SEGMENTS // 64 * 64, _LARGEST_SEGMENT)
        return max(min(2 * last_size, largest), _SMALLEST_SEGMENT)

    def claim(self, size: int) -> bool:
        """Once one claim is refused, all are. Two processes that claim in the same instant may count as one."""
        words = self._words
        if self.spent_at or words[Shared.USED] + size > self.size:
            words[Shared.SPENT_AT] = self.spent_at or monotonic_ns()
            return False
        words[Shared.USED] += size
        if 2 * words[Shared.USED] > self.size:
            words[Shared.THINNED_AT] = self.thinned_at or monotonic_ns()
        return True

    def times_next_fetch(self, subject: int) -> bool:
        """Whether its samples get times of their own: in four times fewer fetches whenever what is left has halved."""
        if not self.thinned_at or self.spent_at:  # then nothing is kept, and a stall should name its sample
            return True
        halvings = (self.size // max(1, self.size - self.used)).bit_length() - 1
        self._fetches[subject] += 1
        return (self._fetches[subject] - 1) % (1 << 2 * halvings) == 0

    def state(self) -> dict[str, int | None]:
        """The fields of a `budget` note."""
        return {"size": self.size, "thinned_at": self.thinned_at or None, "spent_at": self.spent_at or None}


def budget_in_bytes(budget: int | str) -> int:
    """From a number of bytes, or text such as 500MB, 1.5 GiB or 2g."""
    match = re.fullmatch(r"(\d[\d_]*\.?\d*(?:e\+?\d\d?)?)\s*([kmgt]i?)?b?", str(budget).strip().lower())
    size = float(match[1].replace("_", "")) * _UNITS[match[2] or ""] if match else 0
    if not _SMALLEST <= size <= _LARGEST:
        raise LooptraceError(f"the budget must be a size from 1MB to 1000TB, such as 200MB or 5GB, not {budget!r}.")
    return int(size)

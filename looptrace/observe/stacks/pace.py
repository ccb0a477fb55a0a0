"""How often stacks are sampled: as often as a budget of CPU time and of records allows."""

import math
import random

_SHARE_OF_A_CORE = 0.009  # under 1%, as the cost of a round is known only from those before it
# A job of a few seconds would get too few stacks to tell its lines apart, so some more CPU time is given once:
# a little when the job starts, and the rest at its first batch. Each part is spent over the next several seconds.
_ALLOWANCE_AT_START_S, _ALLOWANCE_AT_FIRST_BATCH_S, _ALLOWANCE_FADES_S = 0.1, 0.3, 6.0
ALLOWANCE_S = _ALLOWANCE_AT_START_S + _ALLOWANCE_AT_FIRST_BATCH_S
_SHORTEST_INTERVAL_S = 0.002
_FULL_RATE_S = 10.0
_SMOOTHING = 0.1


class Pace:
    def __init__(self, began: float, records_per_e_fold: int) -> None:
        """Records grow with the logarithm of the job's length: this many each time that it grows by a factor of e."""
        self._began = began
        self._records_per_e_fold = records_per_e_fold
        self._rounds = 0
        self._cost_s = self._records = 0.0

    def interval(self, now: float, first_batch: float | None, cost_s: float, records: int) -> float:
        """Seconds until the next round, given what the last one took.

        It follows a long average, so that when a stack is taken does not depend on what the one before it showed.
        It is random, so that it cannot keep step with a loop.
        """
        self._rounds += 1
        smoothing = max(_SMOOTHING, 1 / self._rounds)
        self._records += smoothing * (records - self._records)
        self._cost_s += _SMOOTHING * (cost_s - self._cost_s)
        share = _SHARE_OF_A_CORE + _fading(_ALLOWANCE_AT_START_S, now - self._began)
        if first_batch is not None:
            share += _fading(_ALLOWANCE_AT_FIRST_BATCH_S, now - first_batch)
        records_per_s = self._records_per_e_fold / max(_FULL_RATE_S, now - self._began)
        mean = max(_SHORTEST_INTERVAL_S, self._cost_s / share, max(1, self._records) / records_per_s)
        return mean * random.uniform(0.5, 1.5)


def _fading(allowance_s: float, elapsed_s: float) -> float:
    return allowance_s / _ALLOWANCE_FADES_S * math.exp(-max(0, elapsed_s) / _ALLOWANCE_FADES_S)

"""How often `attach` looks: as often as a budget of CPU time allows."""

import random
import time

_SHARE_OF_A_CORE = 0.046
_START_IS_SPREAD_OVER_S = 20.0  # Our own Python's start counts too, so a watch of this length stays under 5% in all.
_LEAST_SHARE_FOR_LOOKS = 0.011
_SHORTEST_INTERVAL_S, _LONGEST_INTERVAL_S = 0.002, 0.25
_SMOOTHING = 0.02
_FIRST_ROUND_S, _COSTLIEST_ROUND = 0.001, 8
_PAID_BACK_OVER_S, _SETTLING_S = 2.0, 1.0


class Pace:
    def __init__(self) -> None:
        self._began, self._start_s = time.monotonic(), time.process_time()
        self._rounds = 0
        self._cost_s = self._shortest_s = 0.0

    def interval(self, cost_s: float, shortest_s: float) -> float:
        """Seconds until the next round, given the CPU time that the last one took, and the interval that memory allows.

        It follows long averages, so that when we look does not depend on what we last saw. It is random, so that it
        cannot keep step with the loop. Whatever else we have spent is paid back by looking less often for a while.
        """
        self._rounds += 1
        smoothing = max(_SMOOTHING, 1 / self._rounds)
        # The first rounds read every function for the first time, which says nothing of later ones.
        self._cost_s += smoothing * (min(cost_s, max(_COSTLIEST_ROUND * self._cost_s, _FIRST_ROUND_S)) - self._cost_s)
        self._shortest_s += smoothing * (shortest_s - self._shortest_s)
        elapsed = time.monotonic() - self._began
        if elapsed < _SETTLING_S:  # Every process, type and function is being read for the first time.
            self._start_s = max(self._start_s, time.process_time() - _LEAST_SHARE_FOR_LOOKS * elapsed)
        not_yet_due_s = self._start_s * max(0.0, 1 - elapsed / _START_IS_SPREAD_OVER_S)
        debt_s = time.process_time() - not_yet_due_s - _SHARE_OF_A_CORE * elapsed
        share = min(max(_SHARE_OF_A_CORE - debt_s / _PAID_BACK_OVER_S, _LEAST_SHARE_FOR_LOOKS), _SHARE_OF_A_CORE)
        mean = min(max(_SHORTEST_INTERVAL_S, self._cost_s / share), _LONGEST_INTERVAL_S)
        return max(mean, self._shortest_s) * random.uniform(0.6, 1.4)

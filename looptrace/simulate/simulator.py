"""Loaders that ran at the same time, in any rank, and what a change to any of them would do."""

import math
from collections import defaultdict
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from looptrace import words
from looptrace.profile.evidence import Phase
from looptrace.profile.graph import in_flight
from looptrace.profile.loader import LoaderProfile
from looptrace.profile.workload import Array, Period
from looptrace.simulate.abridge import step_weights
from looptrace.simulate.changes import LIKELY, NO_CHANGE, Change, Outlook, Plan
from looptrace.simulate.loops import Loop
from looptrace.simulate.simulation import Neighbours, Simulation

TOLERATED_MISS = 0.15
_SIMULATED_STEPS = 400
_SCHEDULINGS = ((1.0, 1.0), (0.0, 1.0), (0.0, 0.92), (0.0, 0.85))  # factors on `overlap`, and efficiencies
_CLOSE = 0.03


class _Seconds(NamedTuple):
    on_the_host: float
    """Which is how the run's rate was measured."""
    to_finish: float
    """Until the GPU had done the steps too."""


class Simulator:
    """Of many ranks only a few are simulated, and each of the rest gets the answers of the one most like it."""

    def __init__(self, loaders: list[LoaderProfile], loops: list[Loop], neighbours: Neighbours) -> None:
        self.loaders, self._loops, self._neighbours = loaders, loops, neighbours
        self.simulated = [loader for loop in loops for loader in loop.loaders]
        self.memo: dict[object, Any] = {}
        """Answers that took simulations to find, by question."""
        self._abridged: dict[int, list[Loop]] = {}
        self._stand_ins: dict[LoaderProfile, tuple[int, LoaderProfile]] = {}

    def during(self, loader: LoaderProfile, phase: Phase) -> "Simulator | None":
        """One for this phase alone, or None if none of the loader's sampled batches fall in it.

        A phase past the capture's budget has no batches of its own, so the recorded steady ones stand for it.
        """

        def is_in(loop: Loop) -> Array:
            if not phase.typical:
                got = loop.steps.got + (loop.loaders[0].shift - loader.shift)
                return np.asarray((phase.start <= got) & (got <= phase.end))
            has_it = loader.name in loop.steps.loaders
            return loop.steps.within(loader.name, Period.STEADY) if has_it else np.ones(len(loop.steps), bool)

        if (key := ("during", loader.name, phase.start + loader.shift, phase.end + loader.shift)) not in self.memo:
            self.memo[key] = Simulator(self.loaders, [loop.take(is_in(loop)) for loop in self._loops], self._neighbours)
        simulator: Simulator = self.memo[key]
        return simulator if len(simulator._loops[self._place(loader)[0]].steps) else None

    def _place(self, loader: LoaderProfile) -> tuple[int, LoaderProfile]:
        def distance(pair: tuple[int, LoaderProfile]) -> tuple[bool, bool, float]:
            return pair[1] is not loader, pair[1].settings != loader.settings, abs(pair[1].waited - loader.waited)

        if loader not in self._stand_ins:
            twins = ((at, twin) for at, loop in enumerate(self._loops) for twin in loop.loaders)
            self._stand_ins[loader] = min((pair for pair in twins if pair[1].name == loader.name), key=distance)
        return self._stand_ins[loader]

    def stand_in(self, loader: LoaderProfile) -> LoaderProfile:
        """The simulated loader most like this one, which in a job of a few ranks is itself."""
        return self._place(loader)[1]

    def held_by_peers(self, loader: LoaderProfile) -> float:
        """Seconds that its steps spent waiting for other ranks to arrive."""
        loop = self._loops[self._place(loader)[0]]
        return float(loop.held @ (loop.steps.weight * loop.steps.within(loader.name, Period.RECURRING)))

    def gain(self, loader: LoaderProfile, plan: Plan, steady: bool = False, outlook: Outlook = LIKELY) -> float:
        """The ratio of the loader's rate under the plan to that recorded, with its warm-up or, if `steady`, without.

        Both rates are simulated, so the model's own error cancels.
        """
        if (key := ("gain", self.stand_in(loader), frozenset(plan.items()), steady, outlook)) not in self.memo:
            changed = ((each.model, dict(plan[each.name].settings)) for each in self.simulated if each.name in plan)
            widest = max((in_flight(model.stages(model.completed(changes))) for model, changes in changed), default=1)
            # A deep queue needs more steps to show its steady state.
            budget = _SIMULATED_STEPS * 2 ** max(0, math.ceil(math.log2(max(1, 10 * widest) / _SIMULATED_STEPS)))
            before = self._seconds(loader, {}, steady, self._fitted(LIKELY), budget).to_finish
            after = self._seconds(loader, plan, steady, self._fitted(outlook), budget).to_finish
            self.memo[key] = before / max(after, 1e-9) if before else 1.0
        return float(min(self.memo[key], loader.greatest_gain))

    def miss(self, loader: LoaderProfile) -> float:
        """The self-check: by how much a simulation of the recorded settings is faster than the run was."""
        if (key := ("miss", self.stand_in(loader))) not in self.memo:
            self.memo[key] = self._miss(loader, self._fitted(LIKELY))
        return float(self.memo[key])

    def why_untrusted(self, loader: LoaderProfile) -> str | None:
        if abs(miss := self.miss(loader)) <= TOLERATED_MISS:
            return None
        simulated, measured = (words.number((loader.rate or 0) * ratio) for ratio in (1 + miss, 1))
        return f"simulating this run gives {simulated} samples/s, but {measured} was measured"

    def _miss(self, loader: LoaderProfile, outlook: Outlook) -> float:
        loop = self._abridge(_SIMULATED_STEPS)[self._place(loader)[0]]
        simulated = self._seconds(loader, {}, False, outlook, _SIMULATED_STEPS).on_the_host
        return float(loop.steps.length @ loop.counted(loader) / simulated - 1) if simulated else 0.0

    def _fitted(self, outlook: Outlook) -> Outlook:
        overlap, efficiency = self._scheduling
        return outlook._replace(overlap=outlook.overlap * overlap, efficiency=efficiency)

    @cached_property
    def _scheduling(self) -> tuple[float, float]:
        """How well this run's threads shared the cores, as far as its rate shows that."""
        longest, chosen, least = max(self.simulated, key=lambda loader: loader.seconds), _SCHEDULINGS[0], math.inf
        for overlap, efficiency in _SCHEDULINGS:
            miss = self._miss(longest, LIKELY._replace(overlap=LIKELY.overlap * overlap, efficiency=efficiency))
            if abs(miss) < least - _CLOSE / 2:
                chosen, least = (overlap, efficiency), abs(miss)
            if miss < _CLOSE:
                break
        return chosen

    def _seconds(self, loader: LoaderProfile, plan: Plan, steady: bool, outlook: Outlook, budget: int) -> _Seconds:
        budget = min(budget, max(_SIMULATED_STEPS, *(len(loop.steps) for loop in self._loops)))
        loops, at = self._abridge(budget), self._place(loader)[0]
        changes = frozenset((name, change) for name, change in plan.items() if change != NO_CHANGE)
        if (key := ("seconds", changes, steady, outlook, budget)) not in self.memo:
            simulation = Simulation(loops, self._neighbours, plan, steady, outlook)
            self.memo[key] = simulation.seconds, simulation.seconds_to_finish
        return _Seconds(*(float(seconds[at] @ loops[at].counted(loader)) for seconds in self.memo[key]))

    def _abridge(self, budget: int) -> list[Loop]:
        if budget not in self._abridged:
            alike = defaultdict(list)  # Ranks keep the same steps, so as to meet in them.
            for at, loop in enumerate(self._loops):
                alike[loop.team, len(loop.steps)].append(at)
            loops = list(self._loops)
            for places in (places for (_, length), places in alike.items() if length > budget):
                factors = step_weights(loops[places[0]].steps, loops[places[0]].main_epochs, budget)
                for at in places:
                    loops[at] = loops[at].reweighted(factors)
            self._abridged[budget] = loops
        return self._abridged[budget]


def with_partners(loader: LoaderProfile, change: Change) -> dict[str, Change]:
    """A plan that makes the change, and makes it to the loader's partners too as far as it raises their settings."""
    plan = {loader.name: change}
    for other in (other for other in loader.partners if other.costs):
        raised = {
            name: value
            for name, value in change.settings
            if name in other.settings and (isinstance(value, bool) or value > (other.settings[name] or 0))
        }
        plan[other.name] = Change.of(raised) | Change(cuts=change.cuts, reliefs=change.reliefs)
    return plan

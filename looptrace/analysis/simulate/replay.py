"""Loaders that ran at the same time, in any rank, and what a change to any of them would do."""

import math
from collections import defaultdict
from functools import cached_property

import numpy as np
import polars as pl

from looptrace import words
from looptrace.analysis.changes import LIKELY, NO_CHANGE, Change, Outlook
from looptrace.analysis.device import greatest_gain
from looptrace.analysis.gaps import why_unpredictable
from looptrace.analysis.simulate.abridge import line_weights
from looptrace.analysis.simulate.device_queue import without_waits_for_the_device
from looptrace.analysis.simulate.performance import Loop, Performance, Plan
from looptrace.analysis.simulate.script import with_meetings, write_script
from looptrace.model.graph import in_flight
from looptrace.model.intervals import Intervals, Shares
from looptrace.model.trace import LoaderTrace

TOLERATED_MISS = 0.15
_REPLAYED_LINES = 400
_MOST_LOOPS = 6
_SCHEDULINGS = ((1.0, 1.0), (0.0, 1.0), (0.0, 0.92), (0.0, 0.85))  # factors on `overlap`, and efficiencies
_CLOSE = 0.03


def replays_of(loaders: list[LoaderTrace]) -> dict[int, "Replay"]:
    """By the loader's id. Those that never ran at the same time cannot affect each other, and are replayed apart."""
    groups: list[tuple[Intervals, list[LoaderTrace]]] = []
    by_name: dict[str, list[LoaderTrace]] = defaultdict(list)
    for loader in loaders:
        if not why_unpredictable(loader):
            by_name[loader.name].append(loader)
    for members in by_name.values():
        time = Intervals.of(pl.concat(loader.epochs for loader in members))
        for at in reversed([at for at, (theirs, _) in enumerate(groups) if _overlap(theirs, time) > 0.1]):
            theirs, others = groups.pop(at)
            time, members = time | theirs, others + members
        groups.append((time, members))
    return {loader.id: replay for _, members in groups for replay in [Replay(members)] for loader in members}


def _overlap(first: Intervals, second: Intervals) -> float:
    if first.end[-1] <= second.start[0] or second.end[-1] <= first.start[0]:
        return 0.0
    return (first & second).seconds / min(first.seconds, second.seconds)


class Replay:
    def __init__(self, loaders: list[LoaderTrace], during: Intervals | None = None) -> None:
        """With `during`, only that stretch of the run is replayed."""
        self.loaders, self._during = loaders, during
        self._abridged: dict[int, list[Loop]] = {}
        self._performances: dict[object, list[Shares]] = {}

    @cached_property
    def _loops(self) -> list[list[LoaderTrace]]:
        """Those that waited most, and some from all through the rest, stand for many ranks."""
        by_lane: dict[int | None, list[LoaderTrace]] = defaultdict(list)
        for loader in self.loaders:
            by_lane[loader.lane].append(loader)
        loops = sorted(by_lane.values(), key=lambda loop: -sum(loader.waited for loader in loop))
        chosen = {0, 1, *np.linspace(2, len(loops) - 1, _MOST_LOOPS - 2).round().astype(int)}
        names = [tuple(loader.name for loader in loop) for loop in loops]
        return [loop for at, loop in enumerate(loops) if at in chosen or names.index(names[at]) == at]

    @property
    def replayed(self) -> list[LoaderTrace]:
        return [loader for loop in self._loops for loader in loop]

    @cached_property
    def _scripts(self) -> list[pl.DataFrame]:
        """Loops with the same loaders are a `team` of ranks, which may meet."""
        teams, scripts = defaultdict(list), dict[int, pl.DataFrame]()
        for at, loop in enumerate(self._loops):
            teams[frozenset(loader.name for loader in loop)].append(at)
        for team, members in enumerate(teams.values()):
            met = with_meetings([write_script(self._loops[at]) for at in members])
            for at, script in zip(members, met, strict=True):
                script = without_waits_for_the_device(script, self._loops[at])
                scripts[at] = script.with_columns(team=team).with_row_index("line")
        whole = [scripts[at] for at in range(len(scripts))]
        return [s.filter(self._during.holds(s["got"].to_numpy())) for s in whole] if self._during else whole

    def stand_in(self, loader: LoaderTrace) -> tuple[int, LoaderTrace]:
        """The replayed loader most like this one, which is usually itself, and the number of its loop."""
        twins = ((at, twin) for at, loop in enumerate(self._loops) for twin in loop if twin.name == loader.name)
        return min(twins, key=lambda pair: (pair[1] is not loader, abs(pair[1].waited - loader.waited)))

    def partners(self, loader: LoaderTrace) -> list[LoaderTrace]:
        """The loaders that feed the same steps."""
        others = (other for other in loader.beside if other in self.loaders)
        return [other for other in others if (other.passes & loader.passes).seconds > loader.seconds / 2]

    def held_by_peers(self, loader: LoaderTrace) -> float:
        """Seconds that its steps spent waiting for other ranks to arrive."""
        at, twin = self.stand_in(loader)
        script = self._scripts[at]
        return float(script["held"].to_numpy() @ twin.recurring.holds(script["got"].to_numpy()))

    def plan(self, loader: LoaderTrace, change: Change) -> dict[str, Change]:
        """The change, made to the loader's partners too as far as it raises their settings."""
        plan = {loader.name: change}
        for other in self.partners(loader):
            raised = {
                name: value
                for name, value in change.settings
                if name in other.settings and (isinstance(value, bool) or value > (other.settings[name] or 0))
            }
            plan[other.name] = Change.of(raised) | Change(cuts=change.cuts, reliefs=change.reliefs)
        return plan

    def gain(self, loader: LoaderTrace, plan: Plan, steady: bool = False, outlook: Outlook = LIKELY) -> float:
        """The ratio of the loader's rate under the plan to that recorded, with its warm-up or, if `steady`, without.

        Both are replayed, so the model's own error cancels.
        """
        changed = (x for x in self.replayed if x.name in plan)
        widest = max((in_flight(x.stages(x.completed(dict(plan[x.name].settings)))) for x in changed), default=1)
        budget = _REPLAYED_LINES * 2 ** max(0, math.ceil(math.log2(max(1, 10 * widest) / _REPLAYED_LINES)))
        before, after = (
            self._seconds(loader, {}, steady, self._fitted(LIKELY), budget),
            self._seconds(loader, plan, steady, self._fitted(outlook), budget),
        )
        return min(before / max(after, 1e-9) if before else 1.0, greatest_gain(loader))

    def miss(self, loader: LoaderTrace) -> float:
        """The self-check: by how much the replay of the recorded settings is faster than the run was."""
        return self._miss(loader, self._fitted(LIKELY))

    def _miss(self, loader: LoaderTrace, outlook: Outlook) -> float:
        lengths = self._abridge(_REPLAYED_LINES)[self.stand_in(loader)[0]].lines["length"].to_numpy()
        replayed = self._seconds(loader, {}, False, outlook, _REPLAYED_LINES)
        return float(lengths @ self._counted(loader, _REPLAYED_LINES) / replayed - 1) if replayed else 0.0

    def _fitted(self, outlook: Outlook) -> Outlook:
        overlap, efficiency = self._scheduling
        return outlook._replace(overlap=outlook.overlap * overlap, efficiency=efficiency)

    @cached_property
    def _scheduling(self) -> tuple[float, float]:
        """How well this run's threads shared the cores, as far as its rate shows that."""
        longest, chosen, least = max(self.replayed, key=lambda loader: loader.seconds), _SCHEDULINGS[0], math.inf
        for overlap, efficiency in _SCHEDULINGS:
            miss = self._miss(longest, LIKELY._replace(overlap=LIKELY.overlap * overlap, efficiency=efficiency))
            if abs(miss) < least - _CLOSE / 2:
                chosen, least = (overlap, efficiency), abs(miss)
            if miss < _CLOSE:
                break
        return chosen

    def why_untrusted(self, loader: LoaderTrace) -> str | None:
        if abs(miss := self.miss(loader)) <= TOLERATED_MISS:
            return None
        replayed, measured = (words.number((loader.rate or 0) * ratio) for ratio in (1 + miss, 1))
        return f"replaying the recorded settings gives {replayed} samples/s where {measured} was measured"

    def _seconds(self, loader: LoaderTrace, plan: Plan, steady: bool, outlook: Outlook, budget: int) -> float:
        budget = min(budget, max(_REPLAYED_LINES, *(script.height for script in self._scripts)))
        changes = frozenset((name, change) for name, change in plan.items() if change != NO_CHANGE)
        if (key := (changes, steady, outlook, budget)) not in self._performances:
            neighbours = list({loader.main.id: loader for loader in self.loaders}.values())
            self._performances[key] = Performance(self._abridge(budget), neighbours, plan, steady, outlook).seconds
        return float(self._performances[key][self.stand_in(loader)[0]] @ self._counted(loader, budget))

    def _abridge(self, budget: int) -> list[Loop]:
        if budget not in self._abridged:
            weights: dict[object, Shares] = {}  # ranks keep the same lines, so as to meet in them
            self._abridged[budget] = []
            for loaders, script in zip(self._loops, self._scripts, strict=True):
                key = *script["team"].head(1), script.height
                weights[key] = weights[key] if key in weights else line_weights(script, budget)
                self._abridged[budget].append(
                    Loop(loaders, script.with_columns(weight=weights[key]).filter(weights[key] > 0))
                )
        return self._abridged[budget]

    def _counted(self, loader: LoaderTrace, budget: int) -> Shares:
        """How many times each replayed line counts towards the loader's time."""
        at, twin = self.stand_in(loader)
        return np.asarray(self._abridge(budget)[at].counted[twin.id])

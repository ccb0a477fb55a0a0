"""Sorts a job's loops into groups that can affect each other, and sets up a simulator for each group."""

import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from looptrace.profile.job import JobProfile
from looptrace.profile.loader import LoaderProfile
from looptrace.profile.workload import Steps
from looptrace.simulate.loops import Loop, team_of
from looptrace.simulate.simulation import Neighbours, cores_shared_by
from looptrace.simulate.simulator import Simulator

_MOST_LOOPS, _MOST_UNLIKE_LOOPS = 6, 32
_ALIKE = 0.05
_AT_THE_SAME_TIME = 0.1  # of the shorter one's time


class _Recorded(NamedTuple):
    rank: int
    """Its place in `JobProfile.ranks`."""
    loaders: list[LoaderProfile]
    steps: Steps


def simulators_of(job: JobProfile) -> dict[LoaderProfile, Simulator]:
    """Loaders that cannot be simulated are left out."""
    by_names: dict[frozenset[str], list[_Recorded]] = defaultdict(list)
    for place, rank in enumerate(job.ranks):
        named = {loader.name: loader for loader in rank.loaders}
        for steps in rank.loops:
            by_names[frozenset(steps.loaders)].append(_Recorded(place, [named[x] for x in steps.loaders], steps))
    groups: list[list[_Recorded]] = []
    for loops in by_names.values():
        linked = [at for at, group in enumerate(groups) if _are_linked(group, loops)]
        joined = [*(loop for at in linked for loop in groups[at]), *loops]
        groups = [*(group for at, group in enumerate(groups) if at not in linked), joined]
    simulators = map(_simulator, groups)
    return {loader: simulator for simulator in simulators for loader in simulator.loaders}


def _are_linked(first: list[_Recorded], second: list[_Recorded]) -> bool:
    """They share a loader, or ran at the same time. Within a rank that is known exactly, and across ranks roughly."""
    if {name for loop in first for name in loop.steps.loaders} & set(second[0].steps.loaders):
        return True
    if {loop.rank for loop in first} & {loop.rank for loop in second}:
        return bool({(x.rank, x.steps.group) for x in first} & {(x.rank, x.steps.group) for x in second})
    ours, theirs = (np.array(x[0].loaders[0].active) + x[0].loaders[0].shift for x in (first, second))
    overlaps = np.minimum.outer(ours[:, 1], theirs[:, 1]) - np.maximum.outer(ours[:, 0], theirs[:, 0])
    return bool(overlaps.clip(0).sum() > _AT_THE_SAME_TIME * min(np.diff(ours).sum(), np.diff(theirs).sum()))


def _simulator(group: list[_Recorded]) -> Simulator:
    teams = defaultdict(list)
    for loop in _chosen(group):
        teams[frozenset(loop.steps.loaders)].append((loop.loaders, loop.steps))
    loaders, neighbours = [loader for loop in group for loader in loop.loaders], Neighbours()
    for loader in {(loader.host, loader.main.pid): loader for loader in loaders}.values():
        neighbours.setdefault(cores_shared_by(loader), []).append(loader)
    loops = [loop for number, members in enumerate(teams.values()) for loop in team_of(members, number)]
    return Simulator(loaders, _without_repeats(loops) if len(group) > _MOST_LOOPS else loops, neighbours)


def _without_repeats(loops: list[Loop]) -> list[Loop]:
    """Of many ranks, one that behaves like another only costs time to simulate, unless they hold each other up."""
    kept: list[Loop] = []
    for loop in loops:
        is_held = loop.held @ loop.steps.weight > _ALIKE * (loop.steps.length @ loop.steps.weight)
        twins = sum(other.team == loop.team and all(map(_are_alike, other.loaders, loop.loaders)) for other in kept)
        if is_held or twins <= loop.meets.any():  # Ranks that meet keep one more, to meet with.
            kept.append(loop)
    return kept


def _are_alike(first: LoaderProfile, second: LoaderProfile) -> bool:
    paces = first.seconds_per_sample or 0, second.seconds_per_sample or 0
    is_as_fast = math.isclose(*paces, rel_tol=_ALIKE) and math.isclose(
        first.rate or 0, second.rate or 0, rel_tol=_ALIKE
    )
    return first.settings == second.settings and is_as_fast and abs(first.wait_share() - second.wait_share()) < _ALIKE


def _chosen(group: list[_Recorded]) -> list[_Recorded]:
    """The two that waited most, some from all through the rest, and one of each kind and settings."""
    loops = sorted(group, key=lambda loop: -sum(loader.waited for loader in loop.loaders))
    spread = np.linspace(2, len(loops) - 1, _MOST_LOOPS - 2).round().astype(int)
    of_names, of_settings = dict[object, int](), dict[object, int]()
    for at, loop in enumerate(loops):
        of_names.setdefault(tuple(loop.steps.loaders), at)
        of_settings.setdefault(repr([(loader.name, loader.settings) for loader in loop.loaders]), at)
    chosen = {0, 1, *spread, *of_names.values(), *list(of_settings.values())[:_MOST_UNLIKE_LOOPS]}
    return [loop for at, loop in enumerate(loops) if at in chosen]

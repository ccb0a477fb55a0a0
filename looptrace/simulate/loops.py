"""Training loops, made ready to act out: with their waits for other ranks and for the GPU taken out of their steps."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np
from msgspec import structs

from looptrace.profile.graph import BLOCKED, CPU
from looptrace.profile.loader import LoaderProfile
from looptrace.profile.workload import Array, Period, Steps
from looptrace.simulate.links import Epoch

_TOGETHER_NS = 2_000_000  # how far apart ranks may leave a meeting
_MARKEDLY = 0.8
_OFTEN = 0.1  # of the steps
_LAGS = (1, 2)


@dataclass(frozen=True)
class Loop:
    """Each array has an entry for each of its steps."""

    loaders: list[LoaderProfile]
    """In the order of `steps.loaders`."""
    steps: Steps
    team: int
    """Ranks' loops over the same loaders have the same number."""
    meets: Array
    """Whether its team waits for each other in the step, as in an all-reduce."""
    held: Array
    """The seconds for which it waited there."""
    spins: Array
    """The share of a core that the host uses while it waits for its device."""
    lag: int = 0
    """How many steps later it waits for each meeting, as when it leaves an all-reduce running behind the next step."""

    def take(self, places: Array) -> "Loop":
        arrays = {name: getattr(self, name)[places] for name in ("meets", "held", "spins")}
        return replace(self, steps=self.steps.take(places), **arrays)

    def reweighted(self, factors: Array) -> "Loop":
        """Without the steps whose factor is zero."""
        return replace(self, steps=structs.replace(self.steps, weight=self.steps.weight * factors)).take(factors > 0)

    def rows(self, place: int) -> Array:
        return np.asarray(self.steps.row[self.steps.loader == place])

    def counted(self, loader: LoaderProfile) -> Array:
        """How many times each step counts towards this loader's time."""
        return np.asarray(self.steps.weight * self.steps.within(loader.name, Period.IN_A_PASS))

    def epoch_numbers(self, place: int) -> Array:
        """For each of one loader's batches, its place in that loader's sampled epochs."""
        costs = self.loaders[place].costs
        assert costs
        return np.searchsorted([epoch.first_row for epoch in costs.epochs], self.rows(place), "right") - 1

    @property
    def main_epochs(self) -> Array:
        """For each step, the epoch that the loader with the most batches is in."""
        main = int(np.bincount(self.steps.loader).argmax())
        return np.asarray(self.epoch_numbers(main)[(np.cumsum(self.steps.loader == main) - 1).clip(0)])

    @cached_property
    def epochs(self) -> tuple[dict[int, list[tuple[int, Epoch]]], dict[int, Epoch]]:
        """By step: the epochs that begin before it, each with its loader's place; and the one that ends after it."""
        begins, ends = defaultdict(list), {}
        for place, costs in enumerate(loader.costs for loader in self.loaders):
            assert costs
            at, builders = np.flatnonzero(self.steps.loader == place), costs.worker[self.rows(place)].tolist()
            numbers, firsts = np.unique(self.epoch_numbers(place), return_index=True)
            for number, first, last in zip(numbers, firsts, [*firsts[1:], len(at)], strict=False):
                _, start, has_more, awaits, was_under_way = costs.epochs[number]
                rows, edges = range(first, last), (first == 0, last == len(at))
                epoch = Epoch(rows, builders[first:last], has_more, awaits, *edges, was_under_way)
                ends[at[last - 1]] = epoch
                # zip() starts all its loaders before it takes a batch from any.
                step = np.clip(np.searchsorted(self.steps.got, start), at[first - 1] + 1 if first else 0, at[first])
                begins[int(step)].append((place, epoch))
        return dict(begins), ends


class _Meetings(NamedTuple):
    meets: Array
    held: Array
    """A row for each rank."""
    lag: int


def team_of(members: list[tuple[list[LoaderProfile], Steps]], number: int) -> list[Loop]:
    """The loops of ranks that use the same loaders."""
    loops = [
        Loop(loaders, steps, number, np.zeros(len(steps), bool), np.zeros(len(steps)), np.zeros(len(steps)))
        for loaders, steps in members
    ]
    return [_without_waits_for_the_device(loop) for loop in _with_meetings(loops)]


def _with_meetings(loops: list[Loop]) -> list[Loop]:
    """On GPUs it is the devices that meet, while the hosts may run on."""
    common = reduce(np.intersect1d, (loop.steps.number for loop in loops))
    on_devices = all(loop.steps.device for loop in loops)
    shared = [np.isin(loop.steps.number, common) for loop in loops]
    times = (_times(loop.take(places), on_devices) for loop, places in zip(loops, shared, strict=True))
    got, left, blocked = map(np.array, zip(*times, strict=True))
    late = (_late_meetings(common, got, left, blocked, lag) for lag in _LAGS if len(loops) > 1)
    if watching := loops[0].loaders[0].watching:
        meetings = _meetings_seen_from_outside(got, left, blocked, watching.interval)
    else:
        meetings = next(filter(None, late), None) or _prompt_meetings(got, left, blocked)
    if meetings is None:
        return loops
    (meets, held, lag), found = meetings, []
    for loop, places, seconds in zip(loops, shared, held, strict=True):
        loop.meets[places], loop.held[places] = meets, seconds
        # A sampled step that the others lack would hold them all up at the next meeting.
        is_kept, weight = places | (loop.steps.number > common[-1]), loop.steps.weight
        loop = replace(_without_holds(loop, on_devices), lag=lag)
        found.append(loop.reweighted(is_kept * (weight.sum() / (weight @ is_kept))))
    return found


def _prompt_meetings(got: Array, left: Array, blocked: Array) -> _Meetings | None:
    """Ranks that meet are all inside the step at one moment, and leave it together however far apart they came."""
    came, went = np.ptp(got, axis=0), np.ptp(left, axis=0)
    overlaps, is_telling = left.min(axis=0) > got.max(axis=0), came > 2 * _TOGETHER_NS
    has_waited = np.ptp(blocked, axis=0) * 1e9 > came / 2
    meets = overlaps & is_telling & has_waited & (went < np.maximum(_TOGETHER_NS, came / 3))
    if meets.sum() < 2:
        return None
    if meets.sum() > is_telling.sum() / 2 and overlaps.mean() > 0.9:  # So they also meet when they come together.
        meets = overlaps
    return _Meetings(meets, (blocked - blocked.min(axis=0)) * meets, 0)


def _meetings_seen_from_outside(got: Array, left: Array, blocked: Array, interval: int) -> _Meetings | None:
    """Times are too rough there to show ranks leaving together. But ranks that never meet drift apart."""
    overlaps = left.min(axis=0) + 2 * interval > got.max(axis=0)
    if (
        len(got) < 2
        or not overlaps.size
        or min(half.mean() for half in np.array_split(overlaps, 2) if half.size) < _OFTEN
    ):
        return None
    return _Meetings(overlaps, (blocked - blocked.min(axis=0)) * overlaps, 0)


def _late_meetings(numbers: Array, got: Array, left: Array, blocked: Array, lag: int) -> _Meetings | None:
    """A rank that waits `lag` steps late can get that far ahead of the last one, and no further.

    There it is blocked until the last one has reached the earlier step, and is let go by the time that step ends.
    """
    now = np.flatnonzero(numbers[lag:] - numbers[:-lag] == lag) + lag
    last = got[:, now - lag].argmax(axis=0), now - lag
    early, longer = got[last] - got[:, now], blocked[:, now] - blocked[last]
    is_early = early > 2 * _TOGETHER_NS
    has_waited = (longer * 1e9 > early / 2) & (left[:, now] < 2 * left[last] - got[last] + _TOGETHER_NS)
    if (is_early & has_waited).sum() < max(2, is_early.sum() / 2) or (left[:, now] > got[last]).all(0).mean() < 0.95:
        return None
    held = np.zeros(got.shape)
    held[:, now] = longer.clip(0) * (has_waited & (got[:, now] < left[last]))
    return _Meetings(np.ones(len(numbers), bool), held, lag)


def _times(loop: Loop, on_devices: bool) -> tuple[Array, Array, Array]:
    """When each step began and ended, in the job's time, and how many of its seconds may have been a wait."""
    steps, shift = loop.steps, loop.loaders[0].shift
    if on_devices and (device := steps.device):
        return device.began + shift, device.done + shift, device.seconds
    return steps.got + shift, steps.left + shift, steps.work[:, BLOCKED]


def _without_holds(loop: Loop, on_devices: bool) -> Loop:
    if on_devices and (device := loop.steps.device):
        seconds, lead = ((each - loop.held).clip(0) for each in (device.seconds, device.lead))
        return replace(
            loop, steps=structs.replace(loop.steps, device=structs.replace(device, seconds=seconds, lead=lead))
        )
    work = loop.steps.work.astype(float)
    work[:, BLOCKED] = (work[:, BLOCKED] - loop.held).clip(0)
    return replace(loop, steps=structs.replace(loop.steps, work=work))


def _without_waits_for_the_device(loop: Loop) -> Loop:
    """A host that waits for its device may spin, which looks like work.

    Its own work is no more than the device did meanwhile or, if it was steps ahead, than its quickest step.
    """
    steps, device = loop.steps, loop.steps.device
    if device is None:
        return loop
    work = steps.work.astype(float)
    host, quickest = (work[:, CPU] + work[:, BLOCKED]).clip(1e-12), np.zeros(len(steps))
    for is_own in (steps.loader == place for place in range(len(loop.loaders))):
        quickest[is_own] = min(host[is_own & (steps.left > steps.got)], default=0)
    spins = work[:, CPU] / host
    work[:, [CPU, BLOCKED]] *= (np.where(device.behind == 0, device.lead, quickest) / host).clip(0, 1)[:, None]
    # Events cannot see a device that idles inside a step, for a host that is slow to launch its kernels. NVML can.
    seen = max(loop.loaders, key=lambda loader: loader.seconds).device
    if seen and seen.utilisation is not None and seen.utilisation < _MARKEDLY * seen.busy_by_events:
        share = seen.utilisation / seen.busy_by_events
        device = structs.replace(device, seconds=device.seconds * share, lead=device.lead * share)
    return replace(loop, steps=structs.replace(steps, work=work, device=device), spins=spins)

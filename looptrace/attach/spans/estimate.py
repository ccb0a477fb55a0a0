"""Estimates what each batch cost a thread in each stage, from looks that may be many batches apart.

Three things are known exactly: how many batches went by between two looks, how long the thread ran meanwhile, and
how long it waited for a core. The looks say only how that time divides among stages. A batch that was seen at work
often enough gets its own division. The rest are pooled and share one, since the noise in a few looks would otherwise
pass for batches that vary.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from looptrace.attach.library import Stage
from looptrace.attach.looks import Look

Array = np.ndarray[Any, Any]

CPU, QUEUED, BLOCKED = range(3)
USUAL, FIRST, LAST, IN_PART, STARTING = range(5)
"""The kinds of unit, which are never pooled with each other: an epoch's first batch also pays for its start."""

_LOOKS_TO_STAND_ALONE, _LOOKS_IN_A_POOL = 6, 48
_A_HINT = 1e-6
_BISECTIONS = 48


class Series(NamedTuple):
    """One thread's time, cut into units that each hold one batch."""

    looks: Sequence[Look]
    stages: Array
    """Of each look."""
    edges: Array
    """When each unit begins, and when the last ends."""
    kinds: Array
    """Of each unit."""
    floors: Any = 0
    """For how long each unit is known, from elsewhere, to have been at work."""


@dataclass
class Estimate:
    """For one series. Amounts are nanoseconds, with a row for each unit."""

    edges: Array
    others: Array
    sending: Array
    _pools: Array
    _totals: Array
    """By pool and stage, in the columns CPU, QUEUED and BLOCKED."""
    _work_share: Array
    _rest_share: Array
    _resting: Collection[Stage]

    def of(self, *stages: Stage) -> Array:
        """The three columns add up to the time in these stages."""
        found = np.zeros((len(self._pools), 3))
        for stage in stages:
            share = self._rest_share if stage in self._resting else self._work_share
            found += self._totals[self._pools, stage] * share[:, None]
        return found


def edges_of(times: Array, units: Array, begin: float, end: float, count: int) -> Array:
    """`units` says which one each look fell in. Those that began between two looks are spread evenly there."""
    times, units = np.concatenate([[begin], times, [end]]), np.concatenate([[0], units, [count - 1]])
    later = np.arange(1, count)
    after = np.searchsorted(units, later)
    part = (later - units[after - 1] - 0.5) / (units[after] - units[after - 1])
    return np.concatenate([[begin], times[after - 1] + part * (times[after] - times[after - 1]), [end]])


def spread_by_kind(series: Sequence[Series]) -> list[Series]:
    """Moves the edges that fell between two looks, so that each kind of unit is as long as its share of the looks says.

    In short epochs a first batch takes many times as long as the others, and few looks fall in any one epoch.
    """
    units = list(map(_units_of_looks, series))
    kinds = np.concatenate([each.kinds for each in series])
    seen = np.concatenate([each.kinds[own] for each, own in zip(series, units, strict=True)])
    interval = sum(each.edges[-1] - each.edges[0] for each in series) / len(seen)
    usual = interval * (np.bincount(seen, minlength=kinds.max() + 1) + 0.5) / np.bincount(kinds).clip(1)
    return [
        each._replace(edges=_edges_by(usual[each.kinds], each, own)) for each, own in zip(series, units, strict=True)
    ]


def _edges_by(lengths: Array, series: Series, units: Array) -> Array:
    begin, end, later = series.edges[0], series.edges[-1], np.arange(1, len(lengths))
    times, units = np.concatenate([[begin], times_of(series.looks), [end]]), np.concatenate([[0], units, [len(later)]])
    after = np.searchsorted(units, later)
    before, ends, gap = after - 1, np.cumsum(lengths), times[after] - times[after - 1]
    # A look lies halfway through its unit, unless the unit is so long that the next look would have caught it too.
    rest = np.where(before == 0, lengths[0], np.minimum(lengths[units[before]], gap) / 2)
    lead = np.where(after == len(times) - 1, lengths[-1], np.minimum(lengths[units[after]], gap) / 2)
    so_far, in_all = (rest + ends[last] - ends[units[before]] for last in (later - 1, units[after] - 1))
    return np.concatenate([[begin], times[before] + gap * so_far / (in_all + lead).clip(1), [end]])


def estimate(series: Sequence[Series], resting: Collection[Stage], running: Stage | None = None) -> list[Estimate]:
    """Of threads that do the same work. The `resting` stages take up whatever time a unit's work leaves.

    A thread that rests only by sleeping gives `running`, the stage that has any CPU time which no look accounts for.
    """
    if not series:
        return []
    firsts = np.cumsum([0, *(len(each.kinds) for each in series)])
    units = np.concatenate([_units_of_looks(each) + first for each, first in zip(series, firsts, strict=False)])
    kinds, stages = (np.concatenate([getattr(each, name) for each in series]) for name in ("kinds", "stages"))
    lengths, counted = np.concatenate([np.diff(x.edges) for x in series]), np.concatenate(list(map(_counted, series)))
    is_resting = np.isin(np.arange(len(Stage)), list(resting))
    pools = _pooled(
        kinds, np.bincount(units, minlength=len(kinds)), np.bincount(units, ~is_resting[stages], len(kinds))
    )

    seen = np.zeros((pools.max() + 1, len(Stage), 2))
    is_blocked = np.array([not look.is_ready for each in series for look in each.looks], int)
    np.add.at(seen, (pools[units], stages, is_blocked), np.concatenate(list(map(_weights, series))))
    if running is not None:
        seen[:, is_resting, 0] = 0
        seen[:, running, 0] += seen[..., 0].sum(axis=1) == 0
    cpu, queued, blocked, others, sending = (np.bincount(pools, column) for column in counted.T)
    shares = _shares(seen, kinds[np.unique(pools, return_index=True)[1]])
    totals = np.stack(
        [cpu[:, None] * shares[..., 0], queued[:, None] * shares[..., 0], blocked[:, None] * shares[..., 1]], 2
    )

    floors = np.concatenate([np.broadcast_to(each.floors, each.kinds.shape) for each in series])
    floors = (np.minimum(floors, lengths) - counted[:, -1]).clip(0)  # The rest went into passing the batch on.
    if running is not None:  # A few looks can miss a long fetch that the floors know of.
        missed = np.bincount(pools, floors) - totals[:, ~is_resting].sum(axis=(1, 2))
        missed = np.clip(missed, 0, totals[:, Stage.IDLE, BLOCKED])
        totals[:, Stage.IDLE, BLOCKED] -= missed
        totals[:, running, BLOCKED] += missed
    work = _levelled(lengths, floors, pools, totals[:, ~is_resting].sum(axis=(1, 2)))
    work_share, rest_share = (each / np.bincount(pools, each).clip(1e-9)[pools] for each in (work, lengths - work))
    others, sending = (each.clip(0)[pools] * work_share for each in (others, sending))
    return [
        Estimate(x.edges, others[own], sending[own], pools[own], totals, work_share[own], rest_share[own], resting)
        for x, own in zip(series, map(slice, firsts, firsts[1:]), strict=True)
    ]


def times_of(looks: Sequence[Look]) -> Array:
    return np.array([look.time for look in looks], float)


def _units_of_looks(series: Series) -> Array:
    return np.asarray(np.searchsorted(series.edges[1:-1], times_of(series.looks), "right"))


def _weights(series: Series) -> Array:
    """Each look stands for the time that is nearer to it than to any other."""
    times = times_of(series.looks)
    return np.diff([series.edges[0], *((times[1:] + times[:-1]) / 2), series.edges[-1]]).clip(1)


def _counted(series: Series) -> Array:
    """By unit, from the kernel's counters: cpu, queued, blocked, others and sending."""
    looks, edges = series.looks, series.edges
    times = times_of(looks)
    cpu, queued, others, sending = np.array([(x.cpu, x.queued, x.others, x.sending) for x in looks], float).T
    # The counters lag while a thread runs or queues, which passes for time blocked until they catch up.
    blocked = np.minimum.accumulate((times - cpu - queued)[::-1])[::-1]
    before, after = (min(0, edges[0] - times[0]), looks[0]), (max(0, edges[-1] - times[-1]), looks[-1])
    early, late = (beyond * (not look.is_ready) for beyond, look in (before, after))
    knots = [times[0] + before[0], *times, times[-1] + after[0]]
    blocked = np.diff(np.interp(edges, knots, [blocked[0] + early, *blocked, blocked[-1] + late]))
    cpu, queued, others, sending = (np.diff(np.interp(edges, times, each)) for each in (cpu, queued, others, sending))
    ready, queued_share = (np.diff(edges) - blocked).clip(0), queued / (cpu + queued).clip(1)
    return np.column_stack([ready * (1 - queued_share), ready * queued_share, blocked, others, sending])


def _pooled(kinds: Array, looks: Array, looks_at_work: Array) -> Array:
    """Numbers the pools from zero."""
    is_alone = looks_at_work >= _LOOKS_TO_STAND_ALONE
    pools, taken = np.arange(len(kinds)), len(kinds)
    for kind in np.unique(kinds[~is_alone]):
        members = np.flatnonzero((kinds == kind) & ~is_alone)
        so_far = np.cumsum(looks[members])
        last = max(0, so_far[-1] // _LOOKS_IN_A_POOL - 1)  # The remainder joins the last full pool.
        pools[members] = taken + np.minimum((so_far - looks[members]) // _LOOKS_IN_A_POOL, last)
        taken += last + 1
    return np.asarray(np.unique(pools, return_inverse=True)[1])


def _shares(seen: Array, kinds: Array) -> Array:
    """How each pool's time ready, and its time blocked, divide among stages.

    A pool that was never seen in one of those states goes by the other pools of its kind, and then by all looks.
    """
    of_kind = np.zeros((kinds.max() + 1, *seen.shape[1:]))
    np.add.at(of_kind, kinds, seen)
    in_any_state = of_kind.sum(axis=2, keepdims=True) + _A_HINT * seen.sum(axis=(0, 2))[:, None]
    hinted = seen + _A_HINT * (of_kind + _A_HINT * in_any_state)[kinds]
    return np.asarray(hinted / hinted.sum(axis=1, keepdims=True))


def _levelled(lengths: Array, floors: Array, pools: Array, work: Array) -> Array:
    """Shares each pool's work out as evenly as its units' lengths allow, once their floors have been met."""
    floors = floors * np.minimum(1, work / np.bincount(pools, floors).clip(1e-9))[pools]
    low, high = np.zeros(len(work)), np.full(len(work), lengths.max())
    for _ in range(_BISECTIONS):
        level = (low + high) / 2
        is_too_high = np.bincount(pools, np.clip(level[pools], floors, lengths)) > work
        low, high = np.where(is_too_high, low, level), np.where(is_too_high, level, high)
    return np.asarray(np.clip(high[pools], floors, lengths))

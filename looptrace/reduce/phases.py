"""Finds the stretches of a loader's run that differ in what the loop waits for."""

import itertools
import statistics
from collections.abc import Iterator

import numpy as np
from msgspec import structs

from looptrace.profile.evidence import Phase
from looptrace.profile.loader import once_per_loader
from looptrace.profile.waits import ROLES
from looptrace.read.intervals import Intervals, Shares
from looptrace.reduce.accounting import waits_between
from looptrace.reduce.device import starved
from looptrace.reduce.digests import late_stretches, mean_work
from looptrace.reduce.trace import LoaderTrace

_MOST_BINS, _FEWEST_BINS, _FEWEST_IN_A_BIN = 48, 3, 4
_MARKED = 0.3  # a difference in the share of the time that the loop waits for one thing
_SHORTEST = 0.08  # of the run
_SHORTEST_S = 0.25
_RECURRING = ("sampler", "loading", "transfer", "source", "operators")


@once_per_loader
def phases_of(loader: LoaderTrace) -> list[Phase]:
    """Empty if the run is all alike. The first round of an epoch always waits, and is left out of the comparison."""
    if loader.read_ahead or not loader.steady.seconds:  # a buffer's filling and draining are one thing, not two
        return []
    recorded = _recorded_phases(loader)
    late = _late_phases(loader)
    if late and recorded and abs(late[0].wait_fraction - recorded[-1].wait_fraction) < _MARKED:
        last, more = recorded.pop(), late.pop(0)
        recorded.append(
            structs.replace(last, end=more.end, seconds=last.seconds + more.seconds, waited=last.waited + more.waited)
        )
    return recorded + late if len(recorded + late) > 1 else []


def _recorded_phases(loader: LoaderTrace) -> list[Phase]:
    got = loader.delivered["wait_end"].to_numpy()
    rounds = got[got >= loader.warm_up.end.max(initial=0)][::-1][:: max(_FEWEST_IN_A_BIN, loader.model.worker_count)][
        ::-1
    ]
    # Bins hold equal parts of the batches and the time together, so that a short, slow phase has several.
    elapsed = np.cumsum(loader.steady.covering(np.append(rounds[:1], rounds[:-1]), rounds))
    mass = np.linspace(0, 1, len(rounds)) + elapsed / max(1, elapsed.max(initial=0))
    edges = (
        rounds[np.unique(np.searchsorted(mass, np.linspace(0, mass.max(initial=0), _MOST_BINS + 1)))]
        if len(rounds)
        else rounds
    )
    if len(edges) < 2:
        return []
    bins = (Intervals(edges[[place]], edges[[place + 1]]) & loader.steady for place in range(len(edges) - 1))
    seconds = np.array([*map(loader.whole_seconds, bins)])
    waits = waits_between(loader, edges, loader.steady & starved(loader))
    by_role = np.array([sum((waits.get(cause, 0) for cause in ROLES[role]), 0 * seconds) for role in _RECURRING]).T
    cuts = _cuts(by_role / np.maximum(seconds, 1e-9)[:, None], seconds, max(_SHORTEST_S, _SHORTEST * seconds.sum()))
    phases = []
    for first, last in itertools.pairwise([0, *cuts, len(seconds)]):
        time = loader.passes & Intervals(edges[[first]], edges[[last]])
        largest = _RECURRING[by_role[first:last].sum(axis=0).argmax()]
        own, waited = loader.whole_seconds(time), loader.whole_seconds(starved(loader) & time)
        phases.append(
            Phase(start=int(edges[first]), end=int(edges[last]), seconds=own, waited=waited, largest_wait=largest)
        )
    return [phase for phase in phases if phase.seconds]


def _late_phases(loader: LoaderTrace) -> list[Phase]:
    if not (stretches := late_stretches(loader)):
        return []
    shares = np.array([[stretch.wait_fraction] for stretch in stretches])
    seconds = np.array([stretch.end - stretch.start for stretch in stretches]) / 1e9
    phases = []
    for first, last in itertools.pairwise([0, *_cuts(shares, seconds, _SHORTEST * seconds.sum()), len(seconds)]):
        some, waited = stretches[first:last], float(shares[first:last, 0] @ seconds[first:last])
        typical = mean_work(some)
        largest = max(("loading", "sampler"), key=lambda role: sum(typical.get(role, ())))
        phases.append(
            Phase(
                start=some[0].start,
                end=some[-1].end,
                seconds=seconds[first:last].sum(),
                waited=waited,
                largest_wait=largest,
                typical=tuple(typical.items()),
            )
        )
    return phases


def _cuts(shares: Shares, seconds: Shares, shortest: float) -> list[int]:
    """Where bins change for good. A stretch must stand apart from those beside it in nearly all of its bins, which
    rare slow batches do not."""
    count = len(shares)
    if not count or np.ptp(shares, axis=0).max() < _MARKED:
        return []
    for first, last, column in _stretches_by_contrast(shares, seconds, shortest):
        if _stand_apart(column[first:last], column[:first] + column[last:]):
            found = [edge for edge in (first, last) if 0 < edge < count]
            parts = itertools.pairwise([0, *found, count])
            return sorted([*found, *(a + cut for a, b in parts for cut in _cuts(shares[a:b], seconds[a:b], shortest))])
    return []


def _stretches_by_contrast(shares: Shares, seconds: Shares, shortest: float) -> Iterator[tuple[int, int, list[float]]]:
    """Those that leave no part too short, the most unlike the rest first, with the column in which they differ most."""
    count = len(shares)
    firsts, lasts = np.triu_indices(count + 1, 1)
    elapsed, sums = np.append(0, seconds.cumsum()), np.vstack([0 * shares[:1], shares.cumsum(axis=0)])
    fits = lasts - firsts < count
    for start, end in ((0, firsts), (firsts, lasts), (lasts, count)):
        fits &= (end == start) | ((end - start >= _FEWEST_BINS) & (elapsed[end] - elapsed[start] >= shortest))
    firsts, lasts = firsts[fits], lasts[fits]
    bins, inside = lasts - firsts, sums[lasts] - sums[firsts]
    apart = np.abs(inside / bins[:, None] - (sums[-1] - inside) / (count - bins)[:, None])
    for at in np.argsort(-(apart.max(axis=1) ** 2) * bins * (count - bins), kind="stable"):
        yield int(firsts[at]), int(lasts[at]), shares[:, apart[at].argmax()].tolist()


def _stand_apart(first: list[float], second: list[float]) -> bool:
    low, high = sorted((first, second), key=statistics.fmean)
    below, above = statistics.median(low), statistics.median(high)
    middle = (below + above) / 2
    strays = sum(share > middle for share in low) + sum(share < middle for share in high)
    return above - below >= _MARKED and strays <= 0.15 * min(len(low), len(high))

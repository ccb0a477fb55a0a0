"""Chooses the steps of a long loop that stand for all of it, so that a simulation takes milliseconds."""

import itertools

import numpy as np

from looptrace.profile.workload import Array, Steps

_MOST_EPOCHS = 6
_BLOCKS = 12


def step_weights(steps: Steps, epoch: Array, budget: int) -> Array:
    """By how much each step's own weight grows, or zero if it is left out. About `budget` of them are kept."""
    edges = np.append(np.flatnonzero(np.diff(epoch, prepend=epoch[0] - 1)), len(epoch))
    # The first epoch has the warm-up, and stands for itself.
    later = int(np.clip(budget * (len(edges) - 1) // len(epoch), 2, budget))
    later = min(later, _MOST_EPOCHS - 1) if np.diff(edges).mean() > budget / _BLOCKS else later
    epochs = [(0, int(edges[1]), 1.0), *_stand_ins(steps, edges[1:], later)]
    weights = np.zeros(len(epoch))
    each = max(budget // len(epochs), budget // 2 if len(epochs) < _MOST_EPOCHS else budget // 4)
    for first, last, weight in epochs:
        size = each // _BLOCKS
        weights[first:last] = weight
        if last - first > each:  # Its two ends stay whole, since the pipeline fills and drains there.
            blocks = np.linspace(first + 2 * size, last - 2 * size, (last - first) // size - 3).astype(int)
            weights[blocks[0] : blocks[-1]] = 0
            for since, until, times in _stand_ins(steps, blocks, _BLOCKS - 4):
                weights[since:until] = weight * times
    return weights


def _stand_ins(steps: Steps, edges: Array, count: int) -> list[tuple[int, int, float]]:
    """Sorts the pieces between `edges` by pace into strata, and picks the most typical of each, with its weight.

    A stratum holds an equal part of the steps and the time together, so rare slow pieces get their own.
    """
    if len(edges) < 2:
        return []
    amounts = steps.weight, steps.weight * (steps.length + 1e-9)
    sizes, seconds = (np.diff(np.append(0, each.cumsum(dtype=float))[edges]) for each in amounts)
    order = np.argsort(seconds / sizes, kind="stable")
    mass = np.cumsum(sizes[order] / sizes.sum() + seconds[order] / seconds.sum()) / 2
    cuts = np.unique([0, *np.searchsorted(mass, np.arange(1, count) / count, "right"), len(order)])
    found = []
    for members in (order[first:last] for first, last in itertools.pairwise(cuts)):
        pace = seconds[members].sum() / sizes[members].sum()
        typical = members[np.abs(seconds[members] / sizes[members] - pace).argmin()]
        found.append((int(edges[typical]), int(edges[typical + 1]), float(sizes[members].sum() / sizes[typical])))
    return found

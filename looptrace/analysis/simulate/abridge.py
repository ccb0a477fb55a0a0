"""Chooses the lines of a long script that stand for all of it, so that a replay takes milliseconds."""

import itertools

import numpy as np
import polars as pl

from looptrace.model.intervals import Shares, Times

_MOST_EPOCHS = 6
_BLOCKS = 12


def line_weights(script: pl.DataFrame, budget: int) -> Shares:
    """How many lines each stands for. Zero for those left out."""
    lengths = script["length"].to_numpy() + 1e-9
    if len(lengths) <= budget:
        return np.ones(len(lengths))
    leading = pl.col("loader") == pl.col("loader").mode().min()
    epoch = script.select(pl.when(leading).then("epoch").forward_fill().backward_fill()).to_series().to_numpy()
    edges = np.append(np.flatnonzero(np.diff(epoch, prepend=epoch[0] - 1)), len(epoch))
    # The first epoch has the warm-up, and stands for itself.
    later = int(np.clip(budget * (len(edges) - 1) // len(lengths), 2, budget))
    later = min(later, _MOST_EPOCHS - 1) if np.diff(edges).mean() > budget / _BLOCKS else later
    epochs = [(0, int(edges[1]), 1.0), *_stand_ins(lengths, edges[1:], later)]
    weights = np.zeros(len(lengths))
    each = max(budget // len(epochs), budget // 2 if len(epochs) < _MOST_EPOCHS else budget // 4)
    for first, last, weight in epochs:
        size = each // _BLOCKS
        weights[first:last] = weight
        if last - first > each:  # its two ends stay whole, where the pipeline fills and drains
            blocks = np.linspace(first + 2 * size, last - 2 * size, (last - first) // size - 3).astype(int)
            weights[blocks[0] : blocks[-1]] = 0
            for since, until, times in _stand_ins(lengths, blocks, _BLOCKS - 4):
                weights[since:until] = weight * times
    return weights


def _stand_ins(lengths: Shares, edges: Times, count: int) -> list[tuple[int, int, float]]:
    """Sorts the pieces between `edges` by pace into strata, and picks the most typical of each, with its weight.

    A stratum holds an equal part of the lines and the time together, so rare slow pieces get their own.
    """
    if len(edges) < 2:
        return []
    lines, seconds = np.diff(edges), np.diff(np.append(0, lengths.cumsum())[edges])
    order = np.argsort(seconds / lines, kind="stable")
    mass = np.cumsum(lines[order] / lines.sum() + seconds[order] / seconds.sum()) / 2
    cuts = np.unique([0, *np.searchsorted(mass, np.arange(1, count) / count, "right"), len(order)])
    found = []
    for members in (order[first:last] for first, last in itertools.pairwise(cuts)):
        pace = seconds[members].sum() / lines[members].sum()
        typical = members[np.abs(seconds[members] / lines[members] - pace).argmin()]
        found.append((int(edges[typical]), int(edges[typical + 1]), float(lines[members].sum() / lines[typical])))
    return found

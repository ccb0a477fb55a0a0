"""How a pool that works on blocks divides an epoch's batches among them."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from looptrace.profile.graph import Blocks, Work
from looptrace.profile.workload import Array

_MOST_PARTS = 16
_NEARLY_ALL, _ENOUGH_ROUNDS = 0.9, 24


class Block(NamedTuple):
    batches: int
    """How many of the simulated batches it makes."""
    parts: int
    """How many tasks make them, side by side."""
    scale: float
    """What each of those tasks costs, as a multiple of what the batches do."""
    overhead: Work
    rest: float
    """After each task its worker rests for this multiple of the task's time, as when it is not this loop's alone."""


def workers_for(blocks: Blocks, width: int) -> int:
    """How many stand for one loop's share of the pool."""
    return math.ceil(width / blocks.shared_among)


def cut_into_blocks(blocks: Blocks, width: int, turns: Array) -> list[Block]:
    """`turns` are the places in their epoch of the batches that are simulated."""
    simulated, length = len(turns), max(len(turns), int(turns.max(initial=0)) + 1)
    workers, size = workers_for(blocks, width), blocks.size
    rest = workers * blocks.shared_among / width - 1
    # Before a barrier, the first step waits for the batches that are not simulated too.
    stands_for = length / simulated if blocks.precedes_a_barrier else 1.0
    if size < stands_for:
        parts = min(_MOST_PARTS, round(stands_for / size))
        overhead = blocks.overhead.times(stands_for / size / parts)
        found = [Block(1, parts, stands_for / parts, overhead, rest)] * simulated
    elif math.isinf(size):
        found = [Block(simulated, 1, 1.0, blocks.overhead, rest)]
    elif simulated * stands_for >= min(_NEARLY_ALL * length, _ENOUGH_ROUNDS * workers * size):
        sizes = _evenly(simulated, max(1, round(simulated * stands_for / size)))
        scale = max(stands_for, size / simulated)  # A loop that leaves early has still waited for a whole block.
        found = [Block(each, 1, scale, blocks.overhead, rest) for each in sizes]
    else:
        # Each simulated step stands for many, so a long wait in one would be counted many times. Only the first step
        # therefore waits for a whole round of blocks. The later rounds' work is spread evenly over the other batches.
        count = max(1, round(length / size))
        later = max(0, count - workers)
        slower = (1 + rest) * (workers * math.ceil(later / workers) / later if later else 1)
        found = [Block(1, min(workers, count), size, blocks.overhead, 0.0)]
        found += [Block(1, 1, later / count, blocks.overhead.times(later / length), slower - 1)] * (simulated - 1)
    return found


def _evenly(batches: int, blocks: int) -> list[int]:
    edges = np.linspace(0, batches, min(batches, blocks) + 1).round().astype(int).tolist()
    return [last - first for first, last in itertools.pairwise(edges)]

"""How much threads that load get in each other's way through Python's global lock."""

import math
from typing import NamedTuple

import polars as pl

from looptrace.read.intervals import Intervals
from looptrace.reduce.sums import BLOCKED, LENGTH, seconds_in
from looptrace.reduce.trace import LoaderTrace

_FEWEST_STACKS = 30
_ALWAYS, _SLOWEST_HAND_OVER = 0.85, 2.0


class Gil(NamedTuple):
    waited: float
    """The share of their time off the CPU that was spent waiting for it."""
    held: float
    """The share of their CPU time for which they held it: all, where one thread ran alone and so could not show it,
    and more than all where handing it over took time too."""


def gil_use(loader: LoaderTrace, fetches: pl.DataFrame, threads: int) -> Gil:
    cpu, blocked, length = (seconds_in(fetches, part) for part in (pl.col("cpu"), BLOCKED, LENGTH))
    if threads < 2 or not cpu or not blocked:
        return Gil(0.0, 1.0)
    processes = fetches["process"].n_unique() / max(1, fetches["epoch"].n_unique()) if loader.workers else 1
    cores = cpu / max(loader.seconds, length / threads / processes) / processes
    stacks = loader.stacks.filter(pl.col("span").is_in(fetches["span"].cast(pl.Int64).implode()))
    off_cpu = stacks.filter(pl.col("state").is_in(["blocked", "waiting-for-gil"]))
    if off_cpu.height >= _FEWEST_STACKS:
        weight = pl.col("weight")
        waited = seconds_in(off_cpu.filter(pl.col("state") == "waiting-for-gil"), weight) / seconds_in(off_cpu, weight)
    else:  # several threads that together use just one core
        waited = float(0.85 < cores < 1.1)
    # A thread that wants the lock queues behind those that hold or want it: wait = held * others * (held + wait).
    wait, others = waited * blocked / cpu, cores * (threads - 1) / threads
    held = min(1.0, (math.sqrt(wait**2 + 4 * wait / others) - wait) / 2)
    if min(waited, held) > _ALWAYS and not loader.workers:  # so whenever none of them ran, it was changing hands
        held = min(_SLOWEST_HAND_OVER, max(held, Intervals.of(fetches).seconds / cpu))
    return Gil(waited, held)

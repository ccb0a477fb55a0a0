"""How much threads that load get in each other's way through Python's global lock."""

import math
from typing import NamedTuple

import polars as pl

from looptrace.profile.graph import STEPS_GIL, Work
from looptrace.read.intervals import Intervals
from looptrace.reduce.calls import NOT_READY
from looptrace.reduce.sums import BLOCKED, LENGTH, Records, seconds_in
from looptrace.reduce.trace import LoaderTrace

_FEWEST_STACKS = 30
_FIRST_STEPS = 3  # in which a model may be compiled
_ALWAYS, _SLOWEST_HAND_OVER = 0.85, 2.0


class Gil(NamedTuple):
    waited: float
    """The share of their time off the CPU that was spent waiting for it."""
    held: float
    """The share of their CPU time for which they kept each other out. It is more than all where handing the GIL over
    took time too."""
    is_measured: bool = True
    """If not, one thread ran alone with too few stacks to show it, and is taken to have held it throughout."""


class StepsGil(NamedTuple):
    """What threads that load take from the loop's step, by holding the GIL."""

    share: float
    """Of the steps' time in this run."""
    records: dict[str, Records]


def steps_gil(loader: LoaderTrace, held_seconds: float, has_threads: bool) -> StepsGil:
    """`held_seconds` is how long loading held the GIL in all. If it had no threads, this is what they would take."""
    steps = Intervals.of(loader.of_kind("step").sort("start")[_FIRST_STEPS:]) & loader.passes
    stacks, weight, seconds = loader.stacks.filter(stage="step"), pl.col("weight"), 0.0
    stacks = stacks.filter(steps.holds(stacks["time"]))
    batches = loader.delivered.height
    step, held = steps.seconds / max(1, batches - _FIRST_STEPS), held_seconds / max(1, batches)

    def share_of_steps(is_in: pl.Expr) -> float:
        return seconds_in(stacks.filter(is_in), weight) / seconds_in(stacks, weight)

    if stacks.height >= _FEWEST_STACKS and has_threads:
        seconds = min(held, step * share_of_steps(pl.col("state") == "waiting-for-gil"))
    elif stacks.height >= _FEWEST_STACKS:  # Loading overlaps only with the part of the step that needs no GIL.
        released = share_of_steps(pl.col("state").is_in(NOT_READY) | pl.col("is_outside_the_gil"))
        seconds = max(0.0, held - step * released**2)
    share = seconds / step if has_threads and step else 0.0
    return StepsGil(share, {STEPS_GIL.name: Records(STEPS_GIL.role, Work(seconds))})


def gil_use(loader: LoaderTrace, fetches: pl.DataFrame, threads: int) -> Gil:
    cpu, blocked, length = (seconds_in(fetches, part) for part in (pl.col("cpu"), BLOCKED, LENGTH))
    stacks = loader.stacks.filter(pl.col("span").is_in(fetches["span"].cast(pl.Int64).implode()))
    if threads < 2 or not cpu or not blocked:
        return _use_by_one_thread(stacks)
    processes = max(1, fetches["process"].n_unique() / max(1, fetches["epoch"].n_unique())) if loader.workers else 1
    cores = cpu / max(loader.seconds, length / threads / processes) / processes
    off_cpu = stacks.filter(pl.col("state").is_in(NOT_READY))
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


def _use_by_one_thread(stacks: pl.DataFrame) -> Gil:
    """Code that holds the GIL for part of its time takes and drops it often, and each hand-over delays the others."""
    ready, weight = stacks.filter(~pl.col("state").is_in(NOT_READY)), pl.col("weight")
    if ready.height < _FEWEST_STACKS:
        return Gil(0.0, 1.0, is_measured=False)
    released = seconds_in(ready.filter("is_outside_the_gil"), weight) / seconds_in(ready, weight)
    return Gil(0.0, 1 - released**2)

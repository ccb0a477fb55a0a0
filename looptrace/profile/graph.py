"""How a loader describes itself: the stages that a batch passes, and what its work costs."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

Role = Literal["sampler", "loading", "source", "transfer", "operators", "overhead", "setup", "startup"]
"""What a cost is for. A "source" is loading that no setting can take off the loop's thread."""

LOADING = ("loading", "source")
"""The roles of the costs that run the user's dataset."""


class Work(NamedTuple):
    """Seconds, as they would be with nothing else running."""

    cpu: float = 0.0
    blocked: float = 0.0
    shared: float = 0.0
    """Blocked on a resource that workers share."""
    helpers: float = 0.0
    """CPU time in other threads, meanwhile."""

    def times(self, factor: float) -> "Work":
        return Work(self.cpu * factor, self.blocked * factor, self.shared * factor, self.helpers * factor)


CPU, BLOCKED, SHARED, HELPERS = range(len(Work._fields))
"""The columns of an array that holds a `Work` in each row."""

ONCE = ("spawn", "start-up", "shut-down", "prepare", "draw", "first-use", "stream-end")
"""The names of the costs that are not paid by each batch. Each worker pays the first three, and each epoch the next
two. Each process that loads pays "first-use" on the way to the job's first sample, and "stream-end" whenever its part
of a stream runs out."""


class Cut(NamedTuple):
    """The shares of a role's CPU time and blocked time that a change removes.

    In place of a role it may name one stage, or "step" or "device".
    """

    role: str
    cpu: float = 1.0
    blocked: float = 1.0
    is_rare: bool = False
    """The time comes out of the slow batches, and not out of all alike."""
    helpers: float | None = None
    """The share of its helper threads' time, where that differs from `cpu`."""


class Blocks(NamedTuple):
    """Of a pool that works ahead by itself on blocks of data, and hands on a block's batches only once all are done."""

    size: float = 1.0
    """How many batches a block makes. Under 1, a batch takes several. Infinite where it waits for all of an epoch."""
    overhead: Work = Work()
    """What each block costs its worker beyond its batches' own costs."""
    shared_among: int = 1
    """How many loops share the pool. Each gets that part of its workers' time."""
    running: float = math.inf
    """How many of its workers are there already. Any others pay for their start-up."""
    ramp: float = 0.0
    """The seconds at the start of each epoch for which only its first worker is used."""
    precedes_a_barrier: bool = False
    """A later stage waits for all of the epoch's blocks."""


@dataclass(frozen=True)
class Stage:
    """Each takes its input from the one before it."""

    name: str
    role: Role
    runs_on: Literal["caller", "processes", "threads", "pool", "sender", "receiver", "prefetcher"] = "caller"
    """Besides the caller's thread and workers of its own: a "pool" that the stage before waits for; a "sender" thread
    beside each worker; the caller as "receiver" of whichever batch arrives; or a "prefetcher" thread, which becomes
    the caller of all that comes before."""
    width: int = 1
    buffer: int = 0
    """How many batches the caller keeps in flight, from this stage until it takes them."""
    parts: int = 1
    """How many tasks a batch is cut into."""
    routing: Literal["shared", "round_robin", "sharded"] = "shared"
    """Tasks wait in one queue, or are dealt out in turn, or each worker has data of its own."""
    shards: int | None = None
    """How many workers can get data, if the run showed a limit."""
    ordered: bool = True
    restarts_each_epoch: bool = False
    refills_first: bool = False
    """The caller tops the buffer up before it takes a batch, and not after."""
    added_cpu: float = 0.0
    """Seconds a batch that these settings add to what was recorded."""
    gil: float = 0.0
    """The share of its CPU time for which each of its threads keeps the others out."""
    is_tuned: bool = False
    """Of several stages that load, it is the one that the number of workers is about."""
    parts_held: int = 0
    """Where its buffer holds less than a batch: the parts that are not begun until the caller asks for that batch."""
    blocks: Blocks | None = None
    """If it works on blocks, its `buffer` counts those."""


STEPS_GIL = Stage("the step's wait for the GIL", "loading")
"""Threads that load take the GIL from the loop's step too. That time is the loader's, and goes when the threads do."""


def in_flight(stages: list[Stage]) -> int:
    return sum(stage.buffer for stage in stages)


def loading_stage(stages: list[Stage]) -> Stage | None:
    """The one that calls the user's dataset, with the most workers."""
    loading = (stage for stage in stages if stage.role in ("loading", "source"))
    return max(loading, key=lambda stage: (stage.is_tuned, stage.runs_on != "caller", stage.width), default=None)

"""A fair sample of what a training loop did, and of what each batch cost, for a simulation to act out again."""

from enum import IntFlag
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct, structs

from looptrace.profile.graph import Role, Work

Array = np.ndarray[Any, Any]

_SHALLOW_QUEUE = 8  # steps


class Period(IntFlag):
    """Where in a loader's run a step lies."""

    IN_A_PASS = 1
    WARM_UP = 2
    RECURRING = 4
    STEADY = 8


class DeviceSteps(Struct, kw_only=True):
    """The same steps on the GPU."""

    began: Array
    done: Array
    seconds: Array
    behind: Array
    """How many steps the device was behind as the host left each."""
    lead: Array
    """How many seconds the device had got into the step that it was on by then."""

    def take(self, places: Array) -> "DeviceSteps":
        """A deep queue takes hundreds of steps to fill, and they may be left out. So it grows only in those that stay.

        Otherwise the host would seem free to run ahead in steps in which it was held.
        """
        taken, growth = _taken(self, places), np.diff(self.behind, prepend=0)[places].tolist()
        depth, behind = 0, taken["behind"].copy()
        for step, recorded in enumerate(behind.tolist()):
            behind[step] = depth = min(recorded, max(_SHALLOW_QUEUE, depth + growth[step]))
        return structs.replace(self, **taken | {"behind": behind})


class Steps(Struct, kw_only=True):
    """One loop's steps, in order. Each array has an entry for each batch that the loop took, from any loader."""

    loaders: list[str]
    """Their names."""
    group: int = 0
    """Loops of one rank that ran at the same time have the same number."""
    number: Array
    """The step's place among all of the loop's, which tells the same step in another rank."""
    weight: Array
    """How many of the loop's steps it stands for."""
    loader: Array
    """A place in `loaders`."""
    row: Array
    """The batch's row in that loader's `BatchCosts`."""
    got: Array
    """When the loop got the batch."""
    left: Array
    """When it left the step."""
    length: Array
    """Of the wait and the step together."""
    work: Array
    """The step's own, in the columns of `Work`."""
    periods: Array
    """A `Period` in a column for each of `loaders`."""
    device: DeviceSteps | None = None

    def __len__(self) -> int:
        return len(self.number)

    def take(self, places: Array) -> "Steps":
        return structs.replace(self, **_taken(self, places), device=self.device and self.device.take(places))

    def within(self, name: str, period: Period) -> Array:
        return np.asarray(self.periods[:, self.loaders.index(name)] & period != 0)


def _taken(table: Struct, places: Array) -> dict[str, Array]:
    return {name: value[places] for name, value in structs.asdict(table).items() if isinstance(value, np.ndarray)}


class StageCost(NamedTuple):
    """What a stage costs alone, with the effects of the crowd that it ran in taken out."""

    role: Role
    work: Array
    """In the columns of `Work`: a row for each batch, or one row that holds for all."""
    is_assumed: bool = False
    """The run did not have this stage, so its figure is a typical one."""

    @property
    def usual(self) -> Work:
        return Work(*self.work.mean(axis=0).tolist())


class EpochEdges(NamedTuple):
    first_row: int
    start: int
    has_more: bool
    """The loop left it early, so workers ran on past its last batch."""
    awaits_shutdown: bool
    was_under_way: bool = False
    """It had begun before the records do, so they hold nothing of its start."""


class BatchCosts(Struct, kw_only=True):
    """One loader's sampled batches, in the order in which they were asked for. Each array has a row for each."""

    stages: dict[str, StageCost]
    """By name. Those named in `graph.ONCE` have one row, which is for a worker or an epoch."""
    epochs: list[EpochEdges]
    """Those whose first batch is in the sample. Batches sampled from other epochs count as part of the one before."""
    weight: Array
    worker: Array
    """The id of the worker that built it, or -1."""
    phase: Array
    is_first_epoch: Array
    turn: Array
    """Its place in its epoch."""
    left_in_epoch: Array
    """It and those after it. Infinite in an epoch that the loop left early."""
    repeated: Array
    """The share of its samples that had been loaded before. Measured only for a dataset that has a cache."""
    earlier_loads: Array
    """How many times those had been, on average."""

"""A dataset's plan, as its executor notes it. The job imports this module."""

from typing import Literal, TypedDict

READS = ("read", "range")
"""The names of the steps that make blocks out of nothing. `range` takes no `num_cpus`."""


class Step(TypedDict):
    """One call that the user made on a dataset, such as `map`."""

    name: str
    function: str | None
    is_sized: bool
    """It was given a `concurrency` or a `compute` with a size, or runs on actors."""
    mark: int
    """The same in every process that has the dataset."""
    place: tuple[str, int] | None
    """None if another process made the call."""
    transforms: int
    """How many of its operator's transforms are its own."""


class Operator(TypedDict):
    """What Ray runs, after it has fused what it can. A plan lists them from the sources to the loop."""

    kind: Literal["tasks", "actors", "barrier", "other"]
    steps: list[Step]
    inputs: list[int]
    mark: int
    """Of its name, which its tasks are told."""
    least: int
    limit: int | None
    cpus: float
    """What each task or actor asks Ray for."""
    needs_more_than_cpus: bool
    setting: str | None


def label_of_step(step: Step) -> str:
    """As in "map(decode)"."""
    return f"{step['name']}({step['function']})" if step["function"] else step["name"]


def label_of(operator: Operator) -> str:
    return " > ".join(map(label_of_step, operator["steps"]))

"""Which operator each `concurrency` setting means, and what it takes for that many tasks to fit in the cluster.

`--set` and the model share these rules, so that a prediction is for what a rerun does. The job imports this module.
"""

from looptrace.libraries.ray import CONCURRENCIES
from looptrace.libraries.ray.plan import Operator

_RESERVED = 0.5  # Ray's default: this share of the CPUs is dealt evenly among the operators, and any may use the rest.


def does_work(operator: Operator) -> bool:
    """Listing files takes one short task, and then leaves its CPU to the others."""
    return operator["kind"] in ("tasks", "actors") and [step["name"] for step in operator["steps"]] != ["list files"]


def with_settings(operators: list[Operator]) -> list[Operator]:
    """Those that the user gave a size come first, and then those that run a function of theirs."""

    def precedence(operator: Operator) -> tuple[bool, bool]:
        steps = operator["steps"]
        return not any(step["is_sized"] for step in steps), not any(step["function"] for step in steps)

    for operator, setting in zip(sorted(filter(does_work, operators), key=precedence), CONCURRENCIES, strict=False):
        operator["setting"] = setting.name
    return operators


def room_for(operator: Operator, operators: list[Operator], cluster_cpus: float) -> float:
    """How many of the cluster's CPUs Ray is sure to leave to this operator."""
    others = [other for other in operators if other is not operator]
    left = cluster_cpus - sum(other["least"] * other["cpus"] for other in others if other["kind"] == "actors")
    room = left * (1 - _RESERVED + _RESERVED / (1 + sum(map(does_work, others))))
    if operator["kind"] == "actors":  # They keep their CPUs, so a task that is left none would never run.
        room = min(room, left - max((other["cpus"] for other in others if other["kind"] == "tasks"), default=0))
    return max(0.0, room)


def cpus_to_fit(count: int, cpus: float, room: float) -> float:
    """The `num_cpus` with which so many tasks fit in that room."""
    while count * cpus > room > 0:
        cpus /= 2
    return cpus

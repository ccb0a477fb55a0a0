"""Imposes `--set` on a plan, in the executor's process."""

import dataclasses
import sys
from typing import Any

from looptrace.libraries.ray import NUM_BLOCKS, TITLE
from looptrace.libraries.ray.plan import Operator
from looptrace.libraries.ray.probe.iterators import starting_epoch
from looptrace.libraries.ray.probe.plans import with_size
from looptrace.libraries.ray.sizing import cpus_to_fit, room_for
from looptrace.probes.overrides import wanted
from looptrace.record.recorder import Recorder


def imposed_on(recorder: Recorder, last_step: Any) -> dict[str, Any]:
    """A split's executor is in a process of its own, and cannot know which lines will iterate it."""
    if epoch := starting_epoch(recorder):
        return wanted(recorder, TITLE, epoch.site)
    overrides = recorder.control.options.get("overrides") or () if is_split(last_step) else ()
    return {x["name"]: x["value"] for x in overrides if (x["loader"] or TITLE).lower().startswith(TITLE.lower())}


def is_split(last_step: Any) -> bool:
    return type(last_step).__name__ == "StreamingSplit"


def only_read(last_step: Any) -> Any:
    """The dataset's source, if it has just one, and Ray makes as many blocks of it as it is asked to."""
    sources = {id(step): step for step in last_step.post_order_iter() if not step.input_dependencies}
    (source, *others) = sources.values()
    return source if type(source).__name__ == "Read" and not others else None


def impose_blocks(imposed: dict[str, Any], last_step: Any) -> None:
    if NUM_BLOCKS.name in imposed and (read := only_read(last_step)):
        object.__setattr__(read, "parallelism", imposed[NUM_BLOCKS.name])


def impose_sizes(imposed: dict[str, Any], operators: list[Any], plan: list[Operator]) -> None:
    chosen = [(x, described) for x, described in zip(operators, plan, strict=True) if described["setting"] in imposed]
    for _, described in chosen:  # Each pool's room depends on the others' new sizes.
        described["least"] = imposed[str(described["setting"])] * (described["kind"] == "actors")
    free = sys.modules["ray"].available_resources().get("CPU", 0) if chosen else 0
    for operator, described in chosen:
        count = imposed[str(described["setting"])]
        cpus = cpus_to_fit(count, described["cpus"], room_for(described, plan, free))
        operator._ray_remote_args = {**operator._ray_remote_args, "num_cpus": cpus}
        if described["kind"] == "tasks":
            operator._max_concurrency = count
        else:
            pool = operator._actor_pool
            sizes = dict.fromkeys(("min_size", "max_size", "initial_size"), count)
            usage = pool._config.per_actor_resource_usage.copy(cpu=cpus)
            pool._config = dataclasses.replace(pool._config, per_actor_resource_usage=usage, **sizes)
        with_size(described, operator)

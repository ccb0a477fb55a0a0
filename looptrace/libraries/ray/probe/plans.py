"""Describes the operators that Ray made of a dataset's steps."""

import math
from typing import Any

from looptrace.libraries.ray.plan import Operator, Step
from looptrace.libraries.ray.probe import attached, mark_of
from looptrace.libraries.ray.probe.places import function_of, marks_of, name_of_step, place_of
from looptrace.libraries.ray.sizing import with_settings
from looptrace.probes.introspection import attributes, class_names
from looptrace.record.recorder import Recorder

_BARRIERS = ("AllToAllOperator", "HashShufflingOperatorBase", "ShuffleReduceOp", "DiskHashShuffleReduceOp")
_KINDS = {"TaskPoolMapOperator": "tasks", "ActorPoolMapOperator": "actors", **dict.fromkeys(_BARRIERS, "barrier")}
_SCARCE = ("num_gpus", "resources", "accelerator_type")


def operators_of(last: Any) -> list[Any]:
    """From the sources to the loop. An operator that feeds several others comes once."""
    return list({id(operator): operator for operator in last.post_order_iter()}.values())


def describe(recorder: Recorder, operators: list[Any], last_step: Any) -> list[Operator]:
    """`last_step` is of the dataset as the user built it. Ray's optimiser has since copied, moved and merged steps."""
    marks, unmatched = marks_of(last_step), operators_of(last_step)
    places = {id(operator): place for place, operator in enumerate(operators)}

    def described(step: Any) -> Step:
        alike = [each for each in unmatched if _identity(each) == _identity(step)]
        original = step if any(each is step for each in alike) else next(iter(alike), None)
        unmatched[:] = [each for each in unmatched if each is not original]
        compute = attributes(attributes(step).get("compute"))
        return Step(
            name=name_of_step(step),
            function=function_of(step),
            is_sized=bool(compute.get("size") or compute.get("min_size")),
            mark=marks.get(id(original), 0),
            place=original and place_of(recorder, original),
            transforms=attached(recorder).get(step) or 0,
        )

    def steps_of(operator: Any) -> list[Step]:
        is_a_buffer = type(operator).__name__ == "InputDataBuffer"
        return [] if is_a_buffer else list(map(described, operator._logical_operators))

    return with_settings([_operator(each, steps_of(each), places) for each in operators])


def _identity(step: Any) -> tuple[type, int]:
    return type(step), id(attributes(step).get("fn"))


def _operator(operator: Any, steps: list[Step], places: dict[int, int]) -> Operator:
    kind: Any = next((_KINDS[name] for _, name in class_names(operator) if name in _KINDS), "other")
    wants = attributes(operator).get("_ray_remote_args") or {}
    found = Operator(
        kind=kind,
        steps=steps,
        inputs=[places[id(each)] for each in operator.input_dependencies],
        mark=mark_of(operator.name),
        least=0,
        limit=None,
        cpus=0.0,
        needs_more_than_cpus=any(wants.get(name) for name in _SCARCE),
        setting=None,
    )
    return with_size(found, operator)


def with_size(described: Operator, operator: Any) -> Operator:
    """As the operator has it now."""
    if described["kind"] == "tasks":
        described["limit"] = operator._max_concurrency
    elif described["kind"] == "actors":
        most = operator._actor_pool.max_size()
        described["least"], described["limit"] = operator._actor_pool.min_size(), None if math.isinf(most) else most
    if described["kind"] in ("tasks", "actors"):
        described["cpus"] = float(operator._ray_remote_args.get("num_cpus") or 0)
    return described

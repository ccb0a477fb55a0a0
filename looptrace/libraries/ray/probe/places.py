"""Names each step of a dataset, and remembers the line that added it.

The executor may be in another process, with a copy of the dataset. So each line is noted under a mark that the copy
gives too.
"""

import re
from types import FunctionType
from typing import Any

from looptrace.libraries.ray.probe import mark_of
from looptrace.probes.callers import call_site, is_users_file
from looptrace.probes.introspection import attributes, is_a, name_of
from looptrace.record.probe import Hook, Probe
from looptrace.record.recorder import Attachments, Recorder

probe = Probe("the lines that build Ray datasets")

_MOST_NOTES = 2000
_NAMES = {"MapRows": "map", "ListFiles": "list files", "Read": "read", "ReadFiles": "read", "InputData": "blocks"}


def name_of_step(step: Any) -> str:
    """From its class, since the name that Ray gives it may quote an expression's values."""
    kind = type(step).__name__
    if type(attributes(step).get("datasource")).__name__ == "RangeDatasource":
        return "range"
    return _NAMES.get(kind) or re.sub(r"(?<=[a-z])(?=[A-Z])", "_", kind).lower()


def function_of(step: Any) -> str | None:
    if (function := attributes(step).get("fn")) is None:
        return None
    return str(type.__getattribute__(function, "__name__")) if is_a(function, type) else name_of(function)


def marks_of(last: Any, tells_files_apart: bool = True) -> dict[int, int]:
    """For the step and all before it, by id."""
    marks: dict[int, int] = {}
    for step in last.post_order_iter():
        fields = attributes(step)
        paths = fields.get("paths") if tells_files_apart else None
        files = [path for path in paths[:8] if type(path) is str] if type(paths) is list else None
        line = function.__code__.co_firstlineno if type(function := fields.get("fn")) is FunctionType else None
        before = [marks[id(each)] for each in step.input_dependencies]
        marks[id(step)] = mark_of(name_of_step(step), function_of(step), line, files, before)
    return marks


def place_of(recorder: Recorder, step: Any) -> tuple[str, int] | None:
    place: tuple[str, int] | None = _places(recorder).get(step)
    return place


def _places(recorder: Recorder) -> Attachments:
    places: Attachments = recorder.shared.setdefault("ray_places", Attachments())
    return places


@probe.around("ray.data.dataset", "Dataset.__init__")
def _add_a_source(recorder: Recorder, _: Any, logical_plan: Any, *__: object, cache: Any = None, **___: object) -> Hook:
    """Any other dataset is given the cache of the one that it was made from."""
    if cache is None:
        _remember(recorder, logical_plan.dag)
    yield from ()


@probe.around("ray.data.dataset", "Dataset._from_parent")
def _add_a_step(recorder: Recorder, _: type, parent: Any, logical_plan: Any) -> Hook:
    _remember(recorder, logical_plan.dag)
    yield from ()


def _remember(recorder: Recorder, step: Any) -> None:
    if place_of(recorder, step) or not is_users_file((place := call_site()[0])[0]) or not place[1]:
        return
    _places(recorder).set(step, place)
    noted, mark = recorder.shared.setdefault("ray_places_noted", set()), marks_of(step)[id(step)]
    if (mark, place) not in noted and len(noted) < _MOST_NOTES:
        noted.add((mark, place))
        recorder.note("ray-step", mark=mark, place=place)

"""Times the stages of a DataPipeline, which calls each of its steps on the iterator of the one before."""

import itertools
import sys
from collections.abc import Callable
from types import FunctionType, GeneratorType
from typing import Any

from looptrace.format import StageRole
from looptrace.probes.inside.stream_places import remember_places
from looptrace.probes.inside.streams import Stage, described, timed_elements
from looptrace.probes.introspection import is_a, name_of
from looptrace.record.probe import Hook, Probe
from looptrace.record.recorder import Recorder
from looptrace.record.tracebacks import drop_this_frame

MODULE = "webdataset.pipeline"

probe = Probe("the stages of WebDataset pipelines")

# The steps up to one of these deal in shards and files, and not yet in samples. Together they are the read.
_READERS = ("group_by_keys", "tarfile_samples")
_ROLES: dict[str, StageRole] = {
    **dict.fromkeys(("map", "map_dict", "map_tuple"), "map"),
    **dict.fromkeys(("decode", "xdecode"), "decode"),
    "select": "filter",
}


def _function_of(step: Any) -> Any:
    return step.f if type(step).__name__ == "FilterFunction" else step


def _is_librarys(step: Any) -> bool:
    function = _function_of(step)
    home = function if type(function) is FunctionType else type(function)
    return function is itertools.islice or str(home.__module__).startswith("webdataset.")


def _stage(steps: list[Any], position: int) -> Stage | None:
    step, names = steps[position], [name_of(_function_of(each)) for each in steps[position:]]
    name = "slice" if _function_of(step) is itertools.islice else names[0].lstrip("_")
    is_a_pipeline = is_a(step, sys.modules[MODULE].DataPipeline)  # its own stages are timed
    if is_a_pipeline or name == "check_empty" or any(later in _READERS for later in names[1:]):
        return None
    if name in _READERS or (position == 0 and (_is_librarys(step) or type(step) is list)):
        return Stage("read", "read")
    if not _is_librarys(step):
        own = [_function_of(step)]
        return Stage.calling("compose", "other", own, position) if position else Stage.calling("read", "read", own)
    if _ROLES.get(name) in ("map", "filter"):
        given = (*step.args, *(value for key, value in step.kw.items() if key != "handler"))
        functions = [function for function in given if function is not None]
        if [name_of(function) for function in functions] == ["Decoder"]:
            return Stage("decode", "decode", identity=str(position))
        if functions:
            return Stage.calling(name, _ROLES[name], functions, position)
    return Stage(name, _ROLES.get(name, "other"), identity=str(position))


def _invoked(pipeline: Any, step: Any, result: Any) -> Stage | None:
    steps = pipeline.pipeline
    position = next((place for place, each in enumerate(steps) if each is step), None)
    if position is None:
        return None
    # The next step gets a generator in place of the result. Only the library's own cannot tell that from an iterator.
    is_unseen = hasattr(type(result), "__next__") and any(map(_is_librarys, steps[position + 1 : position + 2]))
    return _stage(steps, position) if is_unseen or type(result) is GeneratorType else None


@probe.instead_of(MODULE, "DataPipeline.invoke")
def _time_steps(original: Callable[..., Any]) -> Callable[..., Any]:
    def invoke(self: Any, f: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            result = original(self, f, *args, **kwargs)
        except BaseException as error:
            drop_this_frame(error)
            raise
        stage = described(probe, _invoked, self, f, result)
        return timed_elements(probe, stage, result) if stage else result

    return invoke


@probe.around(MODULE, "DataPipeline.__init__")
@probe.around(MODULE, "DataPipeline.append")
@probe.around(MODULE, "DataPipeline.compose")
def _remember_places(recorder: Recorder, pipeline: Any, /, *_: object, **__: object) -> Hook:
    longer, error = yield None
    if error is None:
        stream = pipeline if longer is None else longer
        steps = stream.pipeline
        remember_places(recorder, stream, (_stage(steps, at) for at in range(len(steps))), [pipeline, *steps])

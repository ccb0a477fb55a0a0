"""Times the stages of an IterableDataset.

It holds a chain of "examples iterables", each of which yields rows from `__iter__` or tables from `_iter_arrow`. The
library rebuilds that chain for every epoch, worker and shard, so a stage is known by what it does, not by its object.
"""

import functools
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from looptrace.probes.inside.stream_places import remember_places
from looptrace.probes.inside.streams import Stage, running_stage, time_generator
from looptrace.probes.introspection import attributes, is_a, name_of
from looptrace.record.probe import Hook, Probe
from looptrace.record.recorder import Recorder

MODULE = "datasets.iterable_dataset"

probe = Probe("the stages of Hugging Face streams")

# These only regroup what passes through them, so their time goes to the stage that they feed.
_PLUMBING = ("RebatchedArrowExamplesIterable", "InterleavedShardsExamplesIterable")
_NAMES = {
    "BufferShuffledExamplesIterable": "shuffle",
    "CyclingMultiSourcesExamplesIterable": "interleave",
    "RandomlyCyclingMultiSourcesExamplesIterable": "interleave",
    "VerticallyConcatenatedMultiSourcesExamplesIterable": "concatenate",
    "HorizontallyConcatenatedMultiSourcesExamplesIterable": "concatenate",
    "SelectColumnsIterable": "select_columns",
    "StepExamplesIterable": "split_by_node",
    "SkipExamplesIterable": "skip",
    "TakeExamplesIterable": "take",
    "RepeatExamplesIterable": "repeat",
}
# Methods that the library builds on `map`, by the function that they give it.
_OWN_MAPS = {
    "_batch_fn": "batch",
    "_batch_arrow_table": "batch",
    "_batch_accumulate_arrow_table_by_columns": "batch",
    "_rename_columns_fn": "rename_columns",
    "add_column_fn": "add_column",
    "identity_func": "remove_columns",
}
_ONE_SHARD = (
    "Pass max_buffer_input_shards=1 to {stage}, if it need not mix rows from several files at once. Otherwise it "
    "hands them from thread to thread"
)


def _inputs(link: Any) -> list[Any]:
    stored = vars(link)
    return [stored["ex_iterable"]] if "ex_iterable" in stored else list(stored.get("ex_iterables", ()))


def _chain(link: Any) -> Iterator[Any]:
    yield link
    for each in _inputs(link):
        yield from _chain(each)


def _maps_before(link: Any) -> int:
    return max((_maps_before(each) + ("function" in vars(each)) for each in _inputs(link)), default=0)


def _stage(link: Any) -> Stage | None:
    module, kind, position = sys.modules[MODULE], type(link).__name__, _maps_before(link)
    if is_a(link, module.FilteredExamplesIterable):
        return Stage.calling("filter", "filter", [link.mask_function], position)
    if is_a(link, module.MappedExamplesIterable):
        if (function := name_of(link.function)) == "_apply_async":
            return Stage("decode", "decode", identity=str(position), has_pool=True)
        if function in _OWN_MAPS:
            return Stage(_OWN_MAPS[function], identity=str(position))
        return Stage.calling("map", "map", [link.function], position)
    if kind == "FormattedExamplesIterable":
        return _formatting(link.features, position)
    if not _inputs(link):
        builder = getattr(vars(link).get("generate_examples_fn"), "__self__", None)
        generator = attributes(attributes(builder).get("config")).get("generator")  # of `from_generator`
        return Stage.calling("read", "read", [generator]) if generator else Stage("read", "read")
    if type(_inputs(link)[0]).__name__ == "InterleavedShardsExamplesIterable":
        pauses = getattr(link, "sleep_on_threads_shutdown", False)
        advice = _ONE_SHARD + (", and sleeps for some seconds at the end of each epoch." if pauses else ".")
        return Stage(_NAMES.get(kind, kind), identity=str(position), advice=advice)
    return None if kind in _PLUMBING else Stage(_NAMES.get(kind, kind), identity=str(position))


def _formatting(features: Any, position: int) -> Stage:
    """Turning stored rows into Python objects or tensors is also where images, audio and video are decoded."""
    has_media = features and sys.modules["datasets.features.features"].require_decoding(features)
    return Stage("decode", "decode", identity=str(position)) if has_media else Stage("format", identity=str(position))


def _running(link: Any) -> Stage | None:
    stage, consumer = _stage(link), running_stage()
    # A shuffle fills its buffer from several shards at once, by an interleaving that the user never wrote.
    return None if stage and consumer and (stage.name, consumer.name) == ("interleave", "shuffle") else stage


def _last_formatting(dataset: Any) -> Stage | None:
    """With a format, the dataset's own loop makes each row."""
    link = dataset._ex_iterable
    position = _maps_before(link) + ("function" in vars(link))
    return _formatting(dataset._info.features, position) if dataset._formatting else None


def _rows(element: tuple[Any, Any]) -> int:
    return int(element[1].num_rows)


@probe.on_import(MODULE)
def _watch_stages(module: ModuleType) -> None:
    watch = functools.partial(time_generator, probe)
    watch(module.IterableDataset, "__iter__", _last_formatting)
    for name, kind in list(vars(module).items()):
        if isinstance(kind, type) and issubclass(kind, module._BaseExamplesIterable) and name not in _PLUMBING:
            if "__iter__" in vars(kind):
                watch(kind, "__iter__", _running)
            if "_iter_arrow" in vars(kind) and name != "FormattedExamplesIterable":  # whose tables stay undecoded
                watch(kind, "_iter_arrow", _running, _rows)


@probe.around(MODULE, "IterableDataset.__init__")
def _remember_places(recorder: Recorder, dataset: Any, /, *_: object, **__: object) -> Hook:
    _result, error = yield None
    if error is None:
        stages = (_stage(link) for link in _chain(dataset._ex_iterable) if "Formatted" not in type(link).__name__)
        remember_places(recorder, dataset, stages, _sources())


def _sources() -> list[Any]:
    """The streams from which the library is making another: the first argument of its function, or a list there."""
    frame = sys._getframe()
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith("looptrace."):
        frame = frame.f_back
    if frame.f_globals.get("__name__") != MODULE or not frame.f_code.co_argcount:
        return []
    first = frame.f_locals.get(frame.f_code.co_varnames[0])
    return first if type(first) is list else [first]

"""Iterators as they are made and asked for elements, and the calls that their stages make into Python."""

import contextlib
import os
import sys
from typing import Any

from looptrace.libraries.tensorflow import CALLBACKS, DATASETS, DISTRIBUTED, ITERATORS
from looptrace.libraries.tensorflow.probe.building import is_inside_a_stage, probe
from looptrace.libraries.tensorflow.probe.overrides import with_overrides
from looptrace.libraries.tensorflow.probe.pipeline import Pipeline, place_of_a_callback
from looptrace.libraries.tensorflow.probe.stages import datasets_in
from looptrace.probes.callers import call_site
from looptrace.probes.chains import LoadingElements
from looptrace.probes.wrappers import Wrapped, wrapped_by
from looptrace.record.probe import Hook
from looptrace.record.recorder import Recorder

_IN_A_GRAPH = (
    "The loop at {place} takes its batches inside a tf.function, where its wait cannot be seen. To trace it, take each "
    "batch in Python and pass it in. Under Keras, compile with steps_per_execution=1, or else with run_eagerly=True."
)


def _is_eager() -> bool:
    return bool(sys.modules["tensorflow.python.eager.context"].executing_eagerly())


@probe.around(ITERATORS, "OwnedIterator._create_iterator")
def _make_iterator(recorder: Recorder, iterator: Any, dataset: Any) -> Hook:
    if not _is_eager() or getattr(recorder.local, "is_distributing", False):
        return
    dataset, since = with_overrides(recorder, dataset), recorder.now()
    _, error = yield iterator, dataset
    if error is None:
        _follow(recorder, iterator, dataset, since, is_distributed=False)


@probe.around(DISTRIBUTED, "DistributedDataset.__iter__")
@probe.around(DISTRIBUTED, "DistributedDatasetsFromFunction.__iter__")
def _make_distributed_iterator(recorder: Recorder, distributed: Any) -> Hook:
    """The iterators that it makes for each device are parts of it."""
    if not _is_eager():
        return
    since, recorder.local.is_distributing = recorder.now(), True
    iterator, _ = yield None
    recorder.local.is_distributing, fields = False, vars(distributed)
    datasets = [fields["_original_dataset"]] if "_original_dataset" in fields else fields.get("_datasets")
    if iterator is not None and datasets:
        _follow(recorder, iterator, datasets[0], since, is_distributed=True)


def _follow(recorder: Recorder, iterator: Any, dataset: Any, since: Any, is_distributed: bool) -> None:
    wrapped = next(filter(None, map(wrapped_by, datasets_in(dataset))), None)
    source = wrapped or Pipeline(recorder, dataset, (since, recorder.now()), is_distributed)
    recorder.attached.set(iterator, source)
    recorder.local.tf_wrapped = wrapped


@probe.around(ITERATORS, "OwnedIterator._restore")
@probe.around(ITERATORS, "OwnedIterator._restore_from_tensors")
def _restore(recorder: Recorder, iterator: Any, *_: object, **__: object) -> Hook:
    """A checkpoint replaces its state, and the new one has no autotuner to ask."""
    if isinstance(pipeline := recorder.attached.get(iterator), Pipeline):
        pipeline.has_autotuner = False
    yield None


@probe.around(DISTRIBUTED, "DistributedIteratorBase.get_next")
@probe.around(ITERATORS, "OwnedIterator._next_internal")
def _next(recorder: Recorder, iterator: Any, *_: object, **__: object) -> Hook:
    return _wait(recorder, iterator, is_optional=False)


@probe.around(DISTRIBUTED, "DistributedIteratorBase.get_next_as_optional")
@probe.around(ITERATORS, "OwnedIterator.get_next_as_optional")
def _next_if_any(recorder: Recorder, iterator: Any) -> Hook:
    return _wait(recorder, iterator, is_optional=True)


def _wait(recorder: Recorder, iterator: Any, is_optional: bool) -> Hook:
    if not _is_eager():
        _note_a_graph(recorder)
        return
    source: Wrapped | None = recorder.attached.get(iterator)
    if source is None or next(waiting := source.wait(), False) is False:
        return
    element, error = yield None
    if type(error).__name__ == "OutOfRangeError" or (is_optional and error is None and not element.has_value()):
        error = StopIteration()
    elif is_optional and error is None:
        element = element.get_value() if isinstance(source, Pipeline) and source.needs_the_element else None
    with contextlib.suppress(StopIteration):
        waiting.send((element, error))
    if error is None and isinstance(source, Pipeline):
        source.after_a_batch(iterator)


@probe.around(DATASETS, "DatasetV2.reduce")
def _reduce(recorder: Recorder, *_: object, **__: object) -> Hook:
    """AutoGraph makes this of a `for` loop."""
    if not _is_eager():
        _note_a_graph(recorder)
    yield None


def _note_a_graph(recorder: Recorder) -> None:
    """A graph is given a copy of its iterator, so the one that was made last is taken to be that."""
    if is_inside_a_stage(recorder):
        return
    file, line = next((place for place in call_site() if "__autograph_" not in place[0]), call_site()[0])
    if (file, line) not in (noted := recorder.shared.setdefault("tf_graphs", set())):
        noted.add((file, line))
        recorder.note("unseen", reason=_IN_A_GRAPH.format(place=f"{os.path.basename(file)}:{line}"))
    if wrapped := getattr(recorder.local, "tf_wrapped", None):
        wrapped.cannot_time_waits()


probe.time_on_import(CALLBACKS, "FuncRegistry.__call__", LoadingElements(place_of_a_callback))

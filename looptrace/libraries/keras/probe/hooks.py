"""The loop's side of a PyDataset: its settings, its epochs, and the generators that give its batches."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

from looptrace.libraries.keras import ADAPTER, LIBRARY, TF_ADAPTER, has_pool
from looptrace.libraries.keras.probe import workers
from looptrace.libraries.keras.probe.feed import Feed, probe
from looptrace.libraries.keras.probe.origins import origin_of, remember_origin
from looptrace.probes import data_check
from looptrace.probes.introspection import attributes, name_of
from looptrace.probes.overrides import impose
from looptrace.probes.wrappers import make_a_wrapper, mark_as_a_wrapper
from looptrace.record import session
from looptrace.record.probe import Hook
from looptrace.record.recorder import Recorder
from looptrace.record.tracebacks import drop_this_frame

_DEFAULTS = {"workers": 1, "use_multiprocessing": False, "max_queue_size": 10}


@probe.around(ADAPTER, "PyDataset.__init__")
def _construct(recorder: Recorder, dataset: Any, /, *_: object, **__: object) -> Hook:
    remember_origin(dataset)
    yield None


@probe.around(ADAPTER, "PyDatasetAdapter.__init__")
def _adapt(recorder: Recorder, adapter: Any, x: Any, *_: object, **__: object) -> Hook:
    """Keras reads the settings here, once for each call to `fit`."""
    title, origin = name_of(x), origin_of(x)
    impose(recorder, title, origin.site, x, LIBRARY.settings)
    _result, error = yield None
    if error is not None:
        return
    settings = recorder.attached.get(adapter.enqueuer) or _settings_without_a_pool(x)
    pool = "processes" if settings["use_multiprocessing"] else "threads"
    facts = {
        "title": title,
        "settings": {**settings, "batch_size": None},
        "runs_on": pool if adapter.enqueuer else "caller",
        "start_method": workers.start_method(),
        "is_under_tf_data": False,
    }
    recorder.attached.set(adapter, feed := Feed(recorder, origin, facts))
    if adapter.enqueuer:
        workers.follow(recorder, adapter.enqueuer, feed)


@probe.around(ADAPTER, "PyDatasetEnqueuer.__init__")
def _note_settings(
    recorder: Recorder,
    enqueuer: Any,
    _: object,
    workers: Any = 1,
    use_multiprocessing: Any = False,
    max_queue_size: Any = 10,
) -> Hook:
    """A subclass may give them by properties of its own, which are not ours to call."""
    values = int(workers), bool(use_multiprocessing), max(0, int(max_queue_size))
    recorder.attached.set(enqueuer, dict(zip(_DEFAULTS, values, strict=True)))
    yield None


def _settings_without_a_pool(dataset: Any) -> dict[str, Any]:
    fields = attributes(dataset)
    stored = {name: fields.get(name, fields.get(f"_{name}")) for name in _DEFAULTS}
    settings: dict[str, Any] = {
        name: x if type(x := stored[name]) in (int, bool) else _DEFAULTS[name] for name in stored
    }
    return _DEFAULTS if has_pool(settings["workers"], settings["use_multiprocessing"]) else settings


def _feed_of(recorder: Recorder, adapter: Any) -> Feed | None:
    feed: Feed | None = recorder.attached.get(adapter)
    return feed


@probe.around(ADAPTER, "PyDatasetAdapter.on_epoch_begin")
def _begin_epoch(recorder: Recorder, adapter: Any) -> Hook:
    if feed := _feed_of(recorder, adapter):
        if data_check.is_due(recorder, (loader := feed.find_chain().loader).key):
            from looptrace.libraries.keras.probe.data_check import check_dataset

            check_dataset(recorder, loader, adapter.py_dataset)
        yield from feed.begin_epoch()


@probe.around(ADAPTER, "PyDatasetAdapter.on_epoch_end")
def _end_epoch(recorder: Recorder, adapter: Any) -> Hook:
    if feed := _feed_of(recorder, adapter):
        yield from feed.end_epoch()


@probe.instead_of(ADAPTER, "PyDatasetAdapter._get_iterator")
def _time_batches(original: Callable[[Any], Iterator[Any]]) -> Callable[[Any], Iterator[Any]]:
    def get_iterator(adapter: Any) -> Iterator[Any]:
        try:
            batches = original(adapter)
        except BaseException as error:
            drop_this_frame(error)
            raise
        try:
            if not probe.has_failed and (recorder := session.recorder()) and (feed := _feed_of(recorder, adapter)):
                return _timed(batches, feed)
        except Exception as failure:
            probe.fail(failure)
        return batches

    return get_iterator


def _timed(batches: Iterator[Any], feed: Feed) -> Iterator[Any]:
    """Unlike a generator, this adds no frame to a traceback."""
    produce = functools.partial(probe.wrap(next, feed.new_pass().produce), batches)
    return iter(produce if feed.facts["is_under_tf_data"] else probe.wrap(produce, lambda _: feed.wait()), object())


@probe.around(ADAPTER, "PyDatasetAdapter.get_tf_dataset")
def _wrap_in_tf_data(recorder: Recorder, adapter: Any) -> Hook:
    """TensorFlow's threads then take the batches, so the loop's wait is seen where it asks TensorFlow for one."""
    dataset, _ = yield None
    if dataset is not None and (feed := _feed_of(recorder, adapter)):
        feed.facts["is_under_tf_data"] = True
        mark_as_a_wrapper(dataset, feed)


@probe.around(TF_ADAPTER, "TFDatasetAdapter.get_torch_dataloader")
@probe.around(ADAPTER, "PyDatasetAdapter.get_torch_dataloader")
def _wrap_in_a_dataloader(recorder: Recorder, adapter: Any) -> Hook:
    return make_a_wrapper(recorder, lambda dataloader: dataloader.dataset)

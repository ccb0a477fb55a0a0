"""DALI's iterators for PyTorch and JAX, which drive one pipeline or several."""

from typing import Any

from looptrace.format import Kind
from looptrace.libraries.dali.probe.pipeline import running_feed
from looptrace.libraries.dali.probe.state import Feed, probe
from looptrace.record.probe import Hook
from looptrace.record.recorder import Recorder

_PLUGIN, _JAX = "nvidia.dali.plugin.pytorch", "nvidia.dali.plugin.jax.iterator"


def _idle_feeds(recorder: Recorder, iterator: Any) -> list[Feed]:
    """The iterator's pipelines, unless this call is DALI's own from inside another."""
    feeds = [running_feed(recorder, pipeline) for pipeline in iterator._pipes]
    return [] if any(feed.is_busy for feed in feeds) else feeds


@probe.around(_PLUGIN, "DALIGenericIterator.__init__")
@probe.around(_PLUGIN, "DALIRaggedIterator.__init__")
@probe.around(_JAX, "DALIGenericIterator.__init__")
def _construct(recorder: Recorder, iterator: Any, *_: object, **__: object) -> Hook:
    recorder.local.constructing = iterator
    yield None
    recorder.local.constructing = None


@probe.around(_PLUGIN, "DALIGenericIterator.__next__")
@probe.around(_PLUGIN, "DALIRaggedIterator.__next__")
@probe.around(_JAX, "DALIGenericIterator.__next__")
def _wait(recorder: Recorder, iterator: Any) -> Hook:
    feeds = _idle_feeds(recorder, iterator)
    if getattr(recorder.local, "constructing", None) is iterator:
        yield from _fetch_ahead(recorder, feeds)
        return
    events = [feed.enter(Kind.WAIT) for feed in feeds]
    batches, error = yield None
    for number in reversed(range(len(feeds))):  # last in, first out, so that the spans nest
        feeds[number].finish_wait(events[number], error, 0 if error else _size(iterator, batches, number))


def _fetch_ahead(recorder: Recorder, feeds: list[Feed]) -> Hook:
    """The constructor fetches the first batch, perhaps long before the loop asks for it."""
    events = []
    for feed in feeds:
        feed.is_busy = True
        events.append(recorder.begin(Kind.BUILD, recorder.subject(loader=feed.loader.key, name="first batch")))
    _, error = yield None
    for feed, event in zip(reversed(feeds), reversed(events), strict=True):
        feed.is_busy = False
        event.end(error)


def _size(iterator: Any, batches: Any, number: int) -> int:
    if type(batches) is dict:  # JAX's joins the pipelines' outputs, and has no short batches
        return int(iterator.batch_size)
    return len(next(iter(batches[number].values()))) if number < len(batches) else 0


@probe.around("nvidia.dali.plugin.base_iterator", "_DaliBaseIterator.reset")
def _reset(recorder: Recorder, iterator: Any) -> Hook:
    feeds = _idle_feeds(recorder, iterator)
    # Mid-epoch, DALI ignores the call. The same test as its own.
    if iterator._size < 0 or iterator._counter >= iterator._size:
        for feed in feeds:
            feed.end_epoch()
    events = [feed.enter(Kind.RESET) for feed in feeds]
    _, error = yield None
    for feed, event in zip(reversed(feeds), reversed(events), strict=True):
        feed.leave(event, error)

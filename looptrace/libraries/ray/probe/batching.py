"""The threads in the loop's process that cut blocks into batches, and format, collate and move each."""

import itertools
from typing import Any, NamedTuple

from looptrace.format import UNKNOWN, Kind
from looptrace.libraries.ray import BATCHING, COLLATING, FINALIZING, FORMATTING
from looptrace.libraries.ray.probe import attached
from looptrace.probes.failures import note_failure
from looptrace.record.probe import Hook, Probe
from looptrace.record.recorder import Recorder

STEPS, BATCHERS = "ray.data._internal.block_batching.util", "ray.data._internal.batcher"

probe = Probe("Ray Data's batching threads")


class Batching(NamedTuple):
    """What the threads that make an epoch's batches record them under."""

    subjects: list[int]
    epoch: int
    gives_rows: bool

    def time(self, recorder: Recorder, source: int, batch: int) -> Hook:
        event = recorder.begin(Kind.FETCH, self.subjects[source], self.epoch, UNKNOWN if self.gives_rows else batch)
        _, error = yield None
        event.end(error)
        note_failure(recorder, error)


def _batching_of(recorder: Recorder, statistics: object) -> Batching | None:
    """Workers batch for `map_batches` with the same functions, and with no statistics."""
    batching: Batching | None = None if statistics is None else attached(recorder).get(statistics)
    return batching


@probe.around(STEPS, "_BatchingIterator.__init__")
def _follow_batcher(recorder: Recorder, iterator: Any, *_: object, stats: object = None, **__: object) -> Hook:
    if batching := _batching_of(recorder, stats):
        _result, error = yield None
        if not error:
            attached(recorder).set(iterator._batcher, (batching, itertools.count()))


@probe.around(BATCHERS, "Batcher.next_batch")
@probe.around(BATCHERS, "ShufflingBatcher.next_batch")
def _cut(recorder: Recorder, batcher: Any) -> Hook:
    if followed := attached(recorder).get(batcher):
        yield from followed[0].time(recorder, BATCHING, next(followed[1]))


@probe.around(STEPS, "_format_batch")
def _format(recorder: Recorder, batch: Any, stats: object = None, **_: object) -> Hook:
    if batching := _batching_of(recorder, stats):
        yield from batching.time(recorder, FORMATTING, batch.metadata.batch_idx)


@probe.around(STEPS, "_collate_batch")
def _collate(recorder: Recorder, batch: Any, stats: object = None, **_: object) -> Hook:
    if batching := _batching_of(recorder, stats):
        yield from batching.time(recorder, COLLATING, batch.metadata.batch_idx)


@probe.around(STEPS, "_finalize_batch")
def _finalize(recorder: Recorder, batch: Any, finalize_fn: object = None, stats: object = None) -> Hook:
    if finalize_fn is not None and (batching := _batching_of(recorder, stats)):
        yield from batching.time(recorder, FINALIZING, batch.metadata.batch_idx)

"""When a worker's dataset is inspected: as its epoch begins, after a few of its fetches, and as it ends."""

import functools
import sys
from collections.abc import Callable
from typing import Any

from looptrace.probes.dataset_state.buffers import most_held
from looptrace.probes.dataset_state.fingerprint import SampleHashes
from looptrace.probes.dataset_state.growth import GrowthWatch
from looptrace.probes.dataset_state.mutation import MutationWatch
from looptrace.probes.dataset_state.snapshot import Inspector, Sight
from looptrace.record.probe import Hook, Probe
from looptrace.record.recorder import Recorder

_GROWTH = 8  # inspect it after 1, 8, 64... fetches, in case the worker never ends cleanly


class DatasetWatch:
    """One worker's dataset over one epoch."""

    __slots__ = ("__dict__", "_fetches", "_next_inspection", "has_fetched_since_inspection")  # for a shortcut

    def __init__(self, recorder: Recorder, dataset: Any, epoch: int, collate: Any = None) -> None:
        self._recorder = recorder
        self._dataset = dataset
        self._collate = collate
        self._epoch = epoch
        self._inspector = Inspector()
        self._fetches = 0
        self._next_inspection = 1
        self.hashes = SampleHashes()
        self._note_snapshot(sight := self._inspector.look(dataset, collate))
        self.mutation = MutationWatch(sight, dataset, epoch, functools.partial(recorder.note, "mutated"), True)
        self._growth = None if epoch else GrowthWatch(sight, functools.partial(recorder.note, "growth"), True)

    def inspect(self, stream: Any = None) -> None:
        self._note_snapshot(sight := self._inspector.look(self._dataset, self._collate), stream)
        if self._growth:
            self._growth.look(sight, self._fetches)

    def _note_snapshot(self, sight: Sight, stream: Any = None) -> None:
        found = sight.snapshot | ({} if stream is None else {"held": most_held(stream)})
        samples, self.has_fetched_since_inspection = self.hashes.take(), False
        self._recorder.note("dataset", epoch=self._epoch, fetches=self._fetches, samples=samples, **found)

    def count_fetch(self, stream: Any = None) -> None:
        self._fetches, self.has_fetched_since_inspection = self._fetches + 1, True
        if self._fetches == self._next_inspection:
            self._next_inspection *= _GROWTH
            self.inspect(stream)


def end_watch(recorder: Recorder) -> None:
    if (watch := recorder.shared.pop("dataset_watch", None)) and watch.has_fetched_since_inspection:
        watch.inspect()


def end_watches_with_workers(probe: Probe) -> Callable[[], None]:
    """Returns a function that undoes its patch."""

    def at_exit(recorder: Recorder, process: Any) -> Hook:
        yield None
        end_watch(recorder)

    return probe.patch(sys.modules["multiprocessing.process"].BaseProcess, "run", at_exit)

"""Inspects the dataset inside each worker, for the hazards that timing cannot show."""

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from looptrace.libraries.pytorch.probe.state import MODULE, loader_for
from looptrace.probes.dataset_state.buffers import most_held
from looptrace.probes.dataset_state.fingerprint import SampleHashes
from looptrace.probes.dataset_state.snapshot import Inspector
from looptrace.record.probe import Hook, Probe
from looptrace.record.recorder import Recorder

probe = Probe("the dataset's state")

_GROWTH = 8  # inspect it after 1, 8, 64... fetches, in case the worker never ends cleanly


def _is_inspected(epoch: int) -> bool:
    """Epochs 0, 1, 2, 4, 8 and so on, since a snapshot costs each worker about a millisecond."""
    return epoch.bit_count() <= 1


class _Watch:
    """One worker's dataset over one epoch."""

    def __init__(self, recorder: Recorder, dataset: Any, epoch: int, collate: Any = None) -> None:
        self._recorder = recorder
        self._dataset = dataset
        self._collate = collate
        self._epoch = epoch
        self._inspector = Inspector()
        self._fetches = 0
        self._next_inspection = 1
        self.hashes = SampleHashes()
        self.inspect()

    def inspect(self, stream: Any = None) -> None:
        found = self._inspector.snapshot(self._dataset, self._collate) | (
            {"held": most_held(stream)} if stream is not None else {}
        )
        samples, self.has_news = self.hashes.take(), False
        self._recorder.note("dataset", epoch=self._epoch, fetches=self._fetches, samples=samples, **found)

    def count_fetch(self, stream: Any = None) -> None:
        self._fetches, self.has_news = self._fetches + 1, True
        if self._fetches == self._next_inspection:
            self._next_inspection *= _GROWTH
            self.inspect(stream)


def _end_watch(recorder: Recorder) -> None:
    if (watch := recorder.shared.pop("dataset_watch", None)) and watch.has_news:
        watch.inspect()


@probe.around(MODULE, "DataLoader.__iter__")
def _in_main_process(recorder: Recorder, dataloader: Any) -> Hook:
    loader = loader_for(recorder, dataloader)
    epoch = loader.epochs_begun  # the DataLoader probe, which runs inside this one, has yet to count it
    if _is_inspected(epoch):
        cuda = sys.modules.get("torch.cuda")
        uses_cuda = bool(cuda and cuda.is_initialized())
        found = Inspector().snapshot(dataloader.dataset)
        recorder.note("dataset", loader=loader.key, epoch=epoch, uses_cuda=uses_cuda, **found)
    yield None


@probe.around(MODULE, "_DatasetKind.create_fetcher")
def _in_worker(recorder: Recorder, kind: int, dataset: Any, is_batched: bool, collate: Any, *rest: object) -> Hook:
    producer = recorder.local.producer
    if not (producer and producer.in_worker):
        return
    _end_watch(recorder)
    if not _is_inspected(producer.epoch):
        return
    watch = recorder.shared["dataset_watch"] = _Watch(recorder, dataset, producer.epoch, collate)

    def hash_samples(recorder: Recorder, data: Any) -> Hook:
        watch.hashes.add(data if is_batched else [data])
        yield None

    is_stream = kind == sys.modules[MODULE]._DatasetKind.Iterable
    if is_stream:
        collate = probe.wrap(collate, hash_samples)
    if "counts_fetches" not in recorder.shared:  # only in workers, so that the loop's thread pays nothing
        fetchers = sys.modules[MODULE]._utils.fetch
        fetcher = fetchers._IterableDatasetFetcher if is_stream else fetchers._MapDatasetFetcher
        recorder.shared["counts_fetches"] = probe.patch(fetcher, "fetch", _count_fetch)
    yield kind, dataset, is_batched, collate, *rest


def _count_fetch(recorder: Recorder, fetcher: Any, *_: object) -> Hook:
    yield None
    if watch := recorder.shared.get("dataset_watch"):
        watch.count_fetch(vars(fetcher).get("dataset_iter"))


@probe.around("nvidia.dali", "_multiproc.worker.CallableSource.__call__")
def _in_dali_worker(recorder: Recorder, source: Any, scheduled: Any) -> Hook:
    if scheduled.context_i == recorder.shared.setdefault("watched_source", scheduled.context_i):
        if "dataset_watch" not in recorder.shared:
            recorder.shared["dataset_watch"] = _Watch(recorder, source.callback, 0)
        yield None
        recorder.shared["dataset_watch"].count_fetch()


def _at_worker_exit(recorder: Recorder, process: Any) -> Hook:
    yield None
    _end_watch(recorder)


@probe.on_import(MODULE)
@probe.on_import("nvidia.dali")
def _watch_exits(_: ModuleType) -> Callable[[], None]:
    return probe.patch(sys.modules["multiprocessing.process"].BaseProcess, "run", _at_worker_exit)

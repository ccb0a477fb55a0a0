"""Inspects a DataLoader's dataset, in the loop's process and in each worker."""

import sys
from typing import Any

from looptrace.libraries.pytorch.probe.state import MODULE, loader_for
from looptrace.probes.dataset_state.snapshot import Inspector
from looptrace.probes.dataset_state.watch import DatasetWatch, end_watch, end_watches_with_workers
from looptrace.probes.inside.stream_places import note_places
from looptrace.record.probe import Hook, Probe
from looptrace.record.recorder import Recorder

probe = Probe("the dataset's state")
probe.on_import(MODULE)(lambda _: end_watches_with_workers(probe))


def _is_inspected(epoch: int) -> bool:
    """Epochs 0, 1, 2, 4, 8 and so on, since a snapshot costs each worker about a millisecond."""
    return epoch.bit_count() <= 1


@probe.around(MODULE, "DataLoader.__iter__")
def _in_main_process(recorder: Recorder, dataloader: Any) -> Hook:
    loader = loader_for(recorder, dataloader)
    epoch = loader.epochs_begun  # the DataLoader probe, which runs inside this one, has yet to count it
    if _is_inspected(epoch):
        cuda = sys.modules.get("torch.cuda")
        uses_cuda = bool(cuda and cuda.is_initialized())
        found = Inspector().snapshot(dataloader.dataset)
        recorder.note("dataset", loader=loader.key, epoch=epoch, uses_cuda=uses_cuda, **found)
        note_places(recorder, loader.key, dataloader.dataset)
    yield None


@probe.around(MODULE, "_DatasetKind.create_fetcher")
def _in_worker(recorder: Recorder, kind: int, dataset: Any, is_batched: bool, collate: Any, *rest: object) -> Hook:
    producer = recorder.local.producer
    if not (producer and producer.in_worker):
        return
    end_watch(recorder)
    if not _is_inspected(producer.epoch):
        return
    watch = recorder.shared["dataset_watch"] = DatasetWatch(recorder, dataset, producer.epoch, collate)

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

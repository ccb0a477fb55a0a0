"""Inspects a DataLoader's dataset, in the loop's process and in each worker."""

import functools
import sys
from typing import Any

from looptrace.libraries.pytorch.probe.state import MODULE, coming_epoch, loader_for
from looptrace.probes.dataset_state.growth import GrowthWatch
from looptrace.probes.dataset_state.mutation import MutationWatch
from looptrace.probes.dataset_state.snapshot import Inspector
from looptrace.probes.dataset_state.stored import identity
from looptrace.probes.dataset_state.watch import DatasetWatch, end_watch, end_watches_with_workers
from looptrace.probes.inside.stream_places import note_places
from looptrace.probes.loop import Loader
from looptrace.probes.wrappers import is_a_wrapper
from looptrace.record import session
from looptrace.record.identity import is_one_of_several_ranks
from looptrace.record.probe import Hook, Probe
from looptrace.record.recorder import Recorder

probe = Probe("the dataset's state")
probe.on_import(MODULE)(lambda _: end_watches_with_workers(probe))

_ALWAYS_LOOKED_AT = (8, 64)  # batches of a first epoch with no workers

_watched_fetchers: set[type] = set()  # unlike a recorder's state, this holds across forks, as their patches do


def _is_inspected(epoch: int) -> bool:
    """Epochs 0, 1, 2, 4, 8 and so on, since a snapshot costs each worker about a millisecond."""
    return epoch.bit_count() <= 1


@probe.around(MODULE, "DataLoader.__iter__")
def in_main_process(recorder: Recorder, dataloader: Any) -> Hook:
    if is_a_wrapper(dataloader.dataset):
        return
    loader = loader_for(recorder, dataloader)
    epoch = coming_epoch(loader, dataloader)
    if not _is_inspected(epoch):
        return
    mutation = _inspect(recorder, loader, dataloader, epoch)
    iterator, _error = yield None
    if mutation:
        _watch_for_mutation(recorder, getattr(iterator, "__dict__", {}).get("_dataset_fetcher"), mutation)


def _watch_for_mutation(recorder: Recorder, fetcher: object, mutation: MutationWatch) -> None:
    """Only a process whose dataset is under suspicion pays for the hook."""
    if fetcher is None or not mutation.suspects:
        return
    recorder.attached.set(fetcher, mutation)
    if (kind := type(fetcher)) not in _watched_fetchers:
        _watched_fetchers.add(kind)
        session.on_stop(_watched_fetchers.clear)
        session.on_stop(probe.patch(kind, "fetch", _watch_fetch))


def _inspect(recorder: Recorder, loader: Loader, dataloader: Any, epoch: int) -> MutationWatch | None:
    """Where the loop's process does the loading, it is also watched for what loading does to the dataset."""
    note, cuda = functools.partial(recorder.note, loader=loader.key), sys.modules.get("torch.cuda")
    sight = Inspector().look(dataloader.dataset)
    is_compared = epoch == 0 and not loader.facts["stream"] and is_one_of_several_ranks()
    more = {"identity": identity(sight)} if is_compared else {}
    note("dataset", epoch=epoch, uses_cuda=bool(cuda and cuda.is_initialized()), **sight.snapshot, **more)
    note_places(recorder, loader.key, dataloader.dataset)
    if dataloader.num_workers:
        return None
    if epoch == 0:
        growth = GrowthWatch(sight, functools.partial(note, "growth"), in_worker=False)
        loader.watchers.append(functools.partial(probe.attempt, _look_for_growth, growth))
    return MutationWatch(sight, dataloader.dataset, epoch, functools.partial(note, "mutated"), in_worker=False)


def _look_for_growth(growth: GrowthWatch, loader: Loader, batch: object) -> None:
    is_due = loader.epochs_begun == 1 and (loader.delivered in _ALWAYS_LOOKED_AT or growth.has_seen_growth)
    iterator: Any = loader.iterator()
    if is_due and iterator is not None and not probe.has_failed:
        growth.look(Inspector().look(iterator._dataset), loader.delivered)


def _watch_fetch(recorder: Recorder, fetcher: Any, keys: Any = None, **_: object) -> Hook:
    if mutation := recorder.attached.get(fetcher):
        yield from mutation.around_fetch(keys)


@probe.around(MODULE, "_DatasetKind.create_fetcher")
def _in_worker(recorder: Recorder, kind: int, dataset: Any, is_batched: bool, collate: Any, *rest: object) -> Hook:
    producer = recorder.local.producer
    if not (producer and producer.in_worker):
        return
    producer.watch = None
    end_watch(recorder)
    if not _is_inspected(producer.epoch):
        return
    watch = DatasetWatch(recorder, dataset, producer.epoch, collate)
    producer.watch = recorder.shared["dataset_watch"] = watch

    def hash_samples(recorder: Recorder, data: Any) -> Hook:
        watch.hashes.add(data if is_batched else [data])
        yield None

    if kind == sys.modules[MODULE]._DatasetKind.Iterable:
        collate = probe.wrap(collate, hash_samples)
    fetcher, _error = yield kind, dataset, is_batched, collate, *rest
    _watch_for_mutation(recorder, fetcher, watch.mutation)


def count_fetch(watch: DatasetWatch, fetcher: object) -> None:
    if not probe.has_failed:
        probe.attempt(watch.count_fetch, vars(fetcher).get("dataset_iter"))

"""Loads from a DataLoader in a child of `--check-data`, as one of its workers would."""

import functools
import itertools
import operator
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from looptrace.format import UNKNOWN
from looptrace.libraries.pytorch.probe.frameworks import is_array, yields_batches
from looptrace.libraries.pytorch.probe.state import MODULE
from looptrace.libraries.pytorch.probe.subsets import is_plain_subset, through_subsets
from looptrace.probes.batch_sizes import rows_if_a_batch, rows_in
from looptrace.probes.data_check.checking import check
from looptrace.probes.data_check.children import Pass, Records
from looptrace.probes.data_check.orders import short_hash, two_orders
from looptrace.probes.data_check.passes import MOST_ROWS, Stream, by_index, one_workers_share
from looptrace.probes.data_check.randomness import Randomness
from looptrace.probes.data_check.streams import check_stream, passes_over
from looptrace.probes.loop import Loader
from looptrace.record.recorder import Recorder

_WORKER_SEED, _BATCHES_OF_KEYS = 1234, 256


def check_dataloader(recorder: Recorder, loader: Loader, dataloader: Any, split_seed: int | None) -> None:
    if loader.facts["stream"]:
        # As the only worker, a stream gives the same elements in the same order however many workers the job has.
        passes = passes_over(lambda: _stream(dataloader, 0, 1))
        workers = int(dataloader.num_workers)
        passes |= {f"worker {n}": functools.partial(_share, dataloader, n, workers) for n in range(max(1, workers))}
        check_stream(recorder, loader, passes)
        return
    indexed: dict[str, Pass] = {"samples": lambda: _samples(dataloader), "order": lambda: _orders(dataloader)}
    if is_plain_subset(dataloader.dataset):
        indexed["beneath"] = lambda: _beneath_a_split(dataloader, split_seed)
    if dataloader.num_workers and dataloader.worker_init_fn and not dataloader.persistent_workers:
        indexed["seeds"] = lambda: _worker_seeds(dataloader)
    check(recorder, loader, indexed)


def _become_a_worker(dataloader: Any, number: int, workers: int, epoch: int = 0) -> Randomness:
    """With no workers, it stays the main process."""
    dataset = dataloader.dataset
    randomness = Randomness(dataset, dataloader.collate_fn, dataloader.worker_init_fn)
    randomness.seed("the job")
    if workers:
        randomness.seed("worker", number, epoch, held=False)
        module: Any = sys.modules["torch.utils.data._utils.worker"]
        module._worker_info = module.WorkerInfo(
            id=number, num_workers=workers, seed=_WORKER_SEED * (1 + epoch) + number, dataset=dataset
        )
        if dataloader.worker_init_fn and dataloader.num_workers:
            dataloader.worker_init_fn(number)
    return randomness


def _keys_in(batch: Any, is_batched: bool) -> list[Any]:
    """What a sampler gives, as a list of keys that can be hashed."""
    if is_array(batch):
        return list(map(_hashable, batch.tolist()))
    return list(map(_hashable, batch if is_batched or type(batch) is list else [batch]))


def _hashable(key: Any) -> Any:
    if isinstance(key, list | tuple):
        return tuple(map(_hashable, key))
    return key.tolist() if getattr(key, "ndim", None) == 0 else key if getattr(key, "__hash__", None) else repr(key)


def _length(sized: Any) -> int:
    try:
        return len(sized)
    except (TypeError, NotImplementedError):
        return 0


def _samples(dataloader: Any, dataset: Any = None) -> Records:
    dataset, is_batched = dataloader.dataset if dataset is None else dataset, dataloader._auto_collation
    Randomness(dataloader._index_sampler).seed("keys")
    batches = iter(dataloader._index_sampler)
    if (first := next(batches, None)) is None:
        return
    takes_lists = is_batched or type(first) is list or is_array(first)
    some = list(first) if takes_lists else [first]
    keys: Sequence[Any] = range(_length(dataset))
    if not keys or not all(type(key) is int for key in _keys_in(some, True)):
        later = itertools.islice(batches, _BATCHES_OF_KEYS)
        keys = sorted([*some, *(key for batch in later for key in (batch if takes_lists else [batch]))], key=repr)
    randomness = _become_a_worker(dataloader, 0, int(dataloader.num_workers))
    fetchers = sys.modules["torch.utils.data._utils.fetch"]
    fetcher = fetchers._MapDatasetFetcher(dataset, is_batched, dataloader.collate_fn, False)
    is_plain = dataloader.collate_fn is sys.modules[MODULE].default_collate and not hasattr(dataset, "__getitems__")
    yield {"loads_one_at_a_time": is_batched and is_plain}
    yield from by_index(lambda chosen: fetcher.fetch(chosen if takes_lists else chosen[0]), keys, len(some), randomness)


def _beneath_a_split(dataloader: Any, seed: int | None) -> Records:
    """A `random_split` with no seed has other samples in each run, but they come from the same dataset."""
    dataset, members = through_subsets(dataloader.dataset, list(range(len(dataloader.dataset))))[-1]
    members = list(map(operator.index, members))
    hashes = {"split": short_hash(members), "members": short_hash(sorted(members))}
    yield hashes | {"size": len(members), "seed": None if seed is None else short_hash(seed)}
    yield from _samples(dataloader, dataset)


def _orders(dataloader: Any) -> Records:
    sampler = dataloader._index_sampler
    yield {"batches": _length(sampler)}
    randomness = Randomness(sampler)
    yield from two_orders(
        lambda: (_keys_in(batch, dataloader._auto_collation) for batch in sampler),
        _length(dataloader.dataset),
        randomness,
    )


def _worker_seeds(dataloader: Any) -> Records:
    """Samples are loaded under our seeds, which would hide a `worker_init_fn` that sets the same ones in each epoch."""
    first, second = (_become_a_worker(dataloader, 0, dataloader.num_workers, n).global_states() for n in (0, 1))
    yield {"fixed_by_workers": [name for name in first if first[name] == second[name]]}


def _stream(dataloader: Any, number: int, workers: int) -> Stream:
    randomness, dataset, collate = (
        _become_a_worker(dataloader, number, workers),
        dataloader.dataset,
        dataloader.collate_fn,
    )
    if dataloader._auto_collation:
        return Stream(lambda: iter(dataset), randomness, lambda _: UNKNOWN, collate, int(dataloader.batch_size))

    def begin() -> Iterator[Any]:
        return map(collate, dataset)

    return Stream(begin, randomness, rows_in if yields_batches(dataset) else rows_if_a_batch)


def _share(dataloader: Any, number: int, workers: int) -> Records:
    yield from one_workers_share(_stream(dataloader, number, workers), MOST_ROWS // max(1, workers))

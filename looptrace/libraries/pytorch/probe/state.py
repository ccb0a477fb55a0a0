"""What the DataLoader probe remembers about loaders and their iterators."""

import itertools
import os
import sys
import weakref
from collections.abc import Callable
from time import monotonic_ns
from types import FunctionType
from typing import Any

from looptrace.format import UNKNOWN, Shared
from looptrace.libraries.pytorch import IN_ORDER, NUM_WORKERS, PERSISTENT_WORKERS, PREFETCH_FACTOR
from looptrace.libraries.pytorch.probe.frameworks import Origin, built_at, framework_facts, origin_of
from looptrace.libraries.pytorch.probe.retention import Retention
from looptrace.libraries.pytorch.probe.sharding import shards_itself
from looptrace.probes.callers import call_site
from looptrace.probes.introspection import attributes
from looptrace.probes.loop import Loader, Loop, is_under_no_grad
from looptrace.probes.periods import settings_to_record
from looptrace.probes.totals import MOST_IN_FLIGHT, published_size
from looptrace.record.probe import Probe
from looptrace.record.recorder import Recorder

MODULE = "torch.utils.data.dataloader"

probe = Probe("PyTorch's DataLoader")

_DATA_METHODS, _MOST_PARTS = ("__init__", "__getitem__", "__getitems__", "__iter__", "__len__"), 12
_FLAGS = (PERSISTENT_WORKERS.name, IN_ORDER.name, "pin_memory", "drop_last")
_SETTINGS = (NUM_WORKERS.name, PREFETCH_FACTOR.name, *_FLAGS)
_HAS_SHORT_BATCH = int(Shared.HAS_SHORT_BATCH)
# One line may build a few different loaders, such as one for each split. If it builds more than this, it is taken to
# be building one loader again for each client, file or fold.
_MOST_TOLD_APART = 8


class Producer:
    """Whose batch a thread is about to fetch."""

    __slots__ = ("batch", "epoch", "fetcher", "in_worker", "loader", "subject", "timer", "watch")

    def __init__(self, loader: str, subject: int, epoch: int, in_worker: bool) -> None:
        self.loader = loader
        self.subject = subject
        self.epoch = epoch
        self.batch = UNKNOWN
        self.in_worker = in_worker
        self.fetcher: Callable[[], object] | None = None  # a weak reference to the one that it last used
        self.timer: Any = None  # that fetcher's FetchTimer
        self.watch: Any = None  # in a worker, the DatasetWatch that counts its fetches

    def begin(self, task: object) -> None:
        """Call this with each message that a worker takes from its queue of indices."""
        if isinstance(task, tuple):
            self.batch = task[0]
        elif is_new_epoch(task):
            self.epoch += 1


class Iteration(Loop):
    """One DataLoader iterator. With persistent workers it serves many epochs."""

    __slots__ = (
        "count_rows",
        "epoch",
        "producer",
        "receiving_epoch",
        "retention",
        "sampled_sizes",
        "samples_batches",
        "workers_in_order",
    )

    def __init__(self, recorder: Recorder, loader: Loader, is_batched: bool, sampler: object) -> None:
        super().__init__(recorder, loader)
        self.epoch = self.receiving_epoch = loader.epochs_begun - 1
        self.producer = Producer(loader.key, loader.subject, self.epoch, in_worker=False)
        self.last_taken = UNKNOWN
        self.workers_in_order = UNKNOWN  # how many there are, once a shortcut has seen that they deliver in order
        self.count_rows: Callable[[Any], int] | None = None  # for a dataset that may make batches itself
        self.samples_batches = bool(is_batched) or type(sampler).__name__ == "BatchSampler"
        # An unbatched sample in the loop's own process may be the dataset's own object, which lives on anyway.
        self.retention = Retention(self.epoch < 2 and bool(is_batched or loader.facts["settings"]["num_workers"]))
        self.sampled_sizes = [UNKNOWN] * MOST_IN_FLIGHT  # by batch, modulo MOST_IN_FLIGHT

    def expected_size(self, epoch: int, batch: int) -> int:
        if self.recorder.flags[_HAS_SHORT_BATCH]:
            return self.size_of(epoch, batch)
        return max(1, self.sampled_sizes[batch % MOST_IN_FLIGHT])

    def size_of(self, epoch: int, batch: int) -> int:
        sampled = self.sampled_sizes[batch % MOST_IN_FLIGHT]
        if sampled != UNKNOWN and not self.loader.facts["stream"]:
            return sampled
        return published_size(self.recorder, self.loader.key, epoch, batch) or max(sampled, 1)


def is_new_epoch(message: object) -> bool:
    """Whether this is the message that starts a persistent worker on its next epoch."""
    return type(message).__name__ == "_ResumeIteration"


def loader_for(recorder: Recorder, dataloader: Any) -> Loader:
    """The loader under which a DataLoader's next epoch is recorded. There is one for each set of its settings."""
    if iteration := _iteration_to_reuse(recorder, dataloader):
        return iteration.loader
    if (loaders := recorder.attached.get(dataloader)) is None:
        recorder.attached.set(dataloader, loaders := {})
    settings = tuple(settings_to_record(recorder, dataloader, list(_settings_of(dataloader).items())))
    if settings not in loaders:
        loaders[settings] = _identify(recorder, dataloader)
    loader: Loader = loaders[settings]
    return loader


def coming_epoch(loader: Loader, dataloader: Any) -> int:
    """The one that its `__iter__` is about to give. Asking a StatefulDataLoader for its state begins that early."""
    has_begun = getattr(dataloader, "_initial_iter_for_state_dict", False) and loader.epochs_begun
    return loader.epochs_begun - bool(has_begun)


def _iteration_to_reuse(recorder: Recorder, dataloader: Any) -> Iteration | None:
    """An iterator keeps the workers and the depth that it was made with, whatever the DataLoader has been given since.

    Persistent workers have one iterator for all epochs, and a StatefulDataLoader makes one early to give its state.
    """
    has_persistent_workers = dataloader.persistent_workers and dataloader.num_workers
    is_reused = has_persistent_workers or getattr(dataloader, "_initial_iter_for_state_dict", False)
    return recorder.attached.get(getattr(dataloader, "_iterator", None)) if is_reused else None


def _settings_of(dataloader: Any) -> dict[str, int | None]:
    settings = {name: _plain(name, getattr(dataloader, name, None)) for name in _SETTINGS}
    return settings | {"batch_size": _batch_size(dataloader._index_sampler)}


def loader_of_running(recorder: Recorder, iterator: Any) -> Loader:
    """Describe a loader from an iterator that was made before tracing began."""
    settings = {name: _plain(name, getattr(iterator, "_" + name, None)) for name in _SETTINGS}
    settings["batch_size"] = _batch_size(iterator._index_sampler)
    loader = Loader(recorder, call_site(), **_description(iterator._dataset, settings))
    loader.epochs_begun = 1
    return loader


class _LatestBuild:
    """The DataLoader that last stood for a loader. One that is rebuilt for each epoch counts as one."""

    def __init__(self, loader: Loader, dataloader: Any) -> None:
        self.loader = loader
        self._dataloader, self._dataset = _weakly(dataloader), _weakly(dataloader.dataset)
        self._since = monotonic_ns()

    def is_continued_by(self, dataloader: Any, origin: Origin) -> bool:
        if built_at[origin.site] > _MOST_TOLD_APART and self.loader.epochs_begun and self.loader.iterator() is None:
            return True
        has_same_data = self._dataset() is dataloader.dataset
        if self._dataloader() is None and (has_same_data or self._dataset() is None):
            return True
        # A framework keeps the old one alive, but builds all of an epoch's loaders before it starts any.
        return self._since < origin.time and (origin.purpose is not None or (origin.is_copy and has_same_data))


def _identify(recorder: Recorder, dataloader: Any) -> Loader:
    origin, dataset = origin_of(dataloader), dataloader.dataset
    description = {**_description(dataset, _settings_of(dataloader)), "purpose": origin.purpose}
    families = recorder.shared.setdefault("dataloaders", {})
    family: list[_LatestBuild] = families.setdefault((origin.site, repr(description)), [])
    if earlier := next((member for member in family if member.is_continued_by(dataloader, origin)), None):
        family.remove(earlier)
        loader = earlier.loader
        if loader.epochs_begun == 1:
            recorder.note("rebuilt", loader=loader.key)
    else:
        loader = Loader(
            recorder,
            origin.site,
            **description,
            sampler=type(getattr(dataloader.batch_sampler, "sampler", dataloader._index_sampler)).__name__,
            start_method=_start_method(dataloader),
            built_by=origin.built_by,
            request=origin.request and origin.request._asdict(),
            own_collate=dataloader.collate_fn is not sys.modules[MODULE].default_collate,
            code=_methods_of(dataset, dataloader.sampler, dataloader.batch_sampler),
            no_grad=is_under_no_grad(),
            shards_itself=description["stream"] and shards_itself(dataset, dataloader.worker_init_fn),
            **framework_facts(dataset),
        )
    family.append(_LatestBuild(loader, dataloader))
    return loader


def _description(dataset: Any, settings: dict[str, Any]) -> dict[str, Any]:
    return {
        "kind": "torch",
        "title": title_of(dataset),
        "stream": isinstance(dataset, sys.modules[MODULE].IterableDataset),
        "settings": settings,
        "version": str(sys.modules["torch"].__version__),
    }


def _methods_of(*parts: Any) -> list[tuple[str, int]]:
    """Where the methods of a dataset and its samplers begin, so that stacks can be seen to be inside them."""
    pending, found = list(parts), set[tuple[str, int]]()
    for part in itertools.islice(pending, _MOST_PARTS):
        inner = attributes(part)
        pending += [inner["dataset"]] if "dataset" in inner else []
        pending += inner["datasets"][:2] if type(inner.get("datasets")) is list else []
        methods = (vars(kind).get(name) for kind in type(part).__mro__ for name in _DATA_METHODS)
        found.update((m.__code__.co_filename, m.__code__.co_firstlineno) for m in methods if type(m) is FunctionType)
    return sorted(place for place in found if os.path.basename(place[0]) != "typing.py")


def _plain(name: str, value: Any) -> int | None:
    """torch takes a NumPy integer for a number, and anything at all for a flag."""
    if value is None:
        return None
    return bool(value) if name in _FLAGS else int(value) if hasattr(type(value), "__int__") else None


def _batch_size(batch_sampler: Any) -> int | None:
    fields = getattr(batch_sampler, "__dict__", {})
    size = fields.get("batch_size", attributes(fields.get("sampler")).get("batch_size"))  # an endless one wraps it
    return _plain("batch_size", size) if hasattr(size, "__index__") else None


def title_of(dataset: Any) -> str:
    name = type(dataset).__name__
    if name == "Subset" and "dataset" in vars(dataset):
        return f"Subset of {title_of(dataset.dataset)}"
    parts: Any = vars(dataset).get("datasets") if name in ("ConcatDataset", "StackDataset") else None
    if type(parts) in (list, tuple, dict):
        first_parts = itertools.islice(parts.values() if type(parts) is dict else parts, 8)
        titles = list(dict.fromkeys(map(title_of, first_parts)))
        return f"{name} of {' and '.join(titles[:2])}{' and more' * (len(titles) > 2)}"
    if name == "IterableDatasetShard" and "dataset" in vars(dataset):  # Accelerate's wrapper
        return title_of(dataset.dataset)
    if name.endswith("DataPipeSerializationWrapper") and "_datapipe" in vars(dataset):
        return title_of(dataset._datapipe)
    return name


def _start_method(dataloader: Any) -> str:
    """The method by which its workers start, or would start if it had any."""
    multiprocessing = sys.modules["multiprocessing"]
    # Without allow_none, asking would fix the default, and a later set_start_method would raise.
    chosen = (dataloader.multiprocessing_context or multiprocessing).get_start_method(allow_none=True)
    return str(chosen or multiprocessing.get_all_start_methods()[0])


def _weakly(target: object) -> Callable[[], object]:
    try:
        return weakref.ref(target)
    except TypeError:  # a list or a range
        return lambda: None

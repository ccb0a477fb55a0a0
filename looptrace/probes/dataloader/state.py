"""What the DataLoader probe remembers about loaders and their iterators."""

import sys
import weakref
from collections.abc import Callable
from typing import Any

from looptrace.capture.probe import Probe
from looptrace.capture.recorder import Attachments, Recorder
from looptrace.format import UNKNOWN
from looptrace.probes.loop import CallSite, Loader, Loop, call_site

MODULE = "torch.utils.data.dataloader"

probe = Probe("PyTorch's DataLoader")
built_at = Attachments()  # a loader's CallSite; unlike a recorder's state, it holds across forks and runs

_SETTINGS = ("num_workers", "prefetch_factor", "persistent_workers", "in_order", "pin_memory", "drop_last")


class Producer:
    """Whose batch a thread is about to fetch."""

    __slots__ = ("batch", "epoch", "in_worker", "subject")

    def __init__(self, subject: int, epoch: int, in_worker: bool) -> None:
        self.subject = subject
        self.epoch = epoch
        self.batch = UNKNOWN
        self.in_worker = in_worker


class Iteration:
    """One DataLoader iterator. With persistent workers it serves many epochs."""

    def __init__(self, recorder: Recorder, loader: Loader) -> None:
        self.loader = loader
        self.loop = Loop(recorder, loader)
        self.epoch = self.receiving_epoch = loader.epochs_begun - 1
        self.producer = Producer(loader.subject, self.epoch, in_worker=False)
        self.last_taken = UNKNOWN


def loader_for(recorder: Recorder, dataloader: Any) -> Loader:
    loader: Loader | None = recorder.attached.get(dataloader)
    if loader is None:
        loader = _identify(recorder, dataloader)
        recorder.attached.set(dataloader, loader)
    return loader


def loader_of_running(recorder: Recorder, iterator: Any) -> Loader:
    """Describe a loader from an iterator that was made before tracing began."""
    settings = {name: getattr(iterator, "_" + name, None) for name in _SETTINGS}
    settings["batch_size"] = _batch_size(iterator._index_sampler)
    loader = Loader(recorder, call_site(), **_description(iterator._dataset, settings))
    loader.epochs_begun = 1
    return loader


def _identify(recorder: Recorder, dataloader: Any) -> Loader:
    """A loader that is rebuilt for each epoch counts as one."""
    site: CallSite = built_at.get(dataloader) or call_site()
    dataset = dataloader.dataset
    settings = {name: getattr(dataloader, name, None) for name in _SETTINGS}
    settings["batch_size"] = _batch_size(dataloader.batch_sampler)
    description = _description(dataset, settings)
    family = recorder.shared.setdefault("dataloaders", {}).setdefault((site, repr(description)), [])
    for member in family:
        loader, last_dataloader, last_dataset = member
        if last_dataloader() is None and (last_dataset() is None or last_dataset() is dataset):
            family.remove(member)
            break
    else:
        sampler = type(getattr(dataloader.batch_sampler, "sampler", dataloader._index_sampler)).__name__
        loader = Loader(recorder, site, **description, sampler=sampler, start_method=_start_method(dataloader))
    family.append((loader, _weakly(dataloader), _weakly(dataset)))
    assert isinstance(loader, Loader)
    return loader


def _description(dataset: Any, settings: dict[str, Any]) -> dict[str, Any]:
    return {
        "kind": "torch",
        "title": _title(dataset),
        "stream": isinstance(dataset, sys.modules[MODULE].IterableDataset),
        "settings": {name: _plain(value) for name, value in settings.items()},
        "version": str(sys.modules["torch"].__version__),
    }


def _plain(value: Any) -> int | None:
    """Settings are often NumPy integers or other things that JSON cannot hold."""
    return value if value is None or isinstance(value, bool) else int(value)


def _batch_size(batch_sampler: Any) -> int | None:
    size = getattr(batch_sampler, "__dict__", {}).get("batch_size")
    return size if hasattr(size, "__index__") else None


def _title(dataset: Any) -> str:
    name = type(dataset).__name__
    if name == "Subset" and "dataset" in vars(dataset):
        return f"Subset of {_title(dataset.dataset)}"
    return name


def _start_method(dataloader: Any) -> str | None:
    if not dataloader.num_workers:
        return None
    multiprocessing = sys.modules["multiprocessing"]
    # Without allow_none, asking would fix the default, and a later set_start_method would raise.
    chosen = (dataloader.multiprocessing_context or multiprocessing).get_start_method(allow_none=True)
    return str(chosen or multiprocessing.get_all_start_methods()[0])


def _weakly(target: object) -> Callable[[], object]:
    try:
        return weakref.ref(target)
    except TypeError:  # a list or a range
        return lambda: None

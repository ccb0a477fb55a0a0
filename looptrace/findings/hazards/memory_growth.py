"""Forked workers copy the memory that they inherited, as they read it."""

import numpy as np

from looptrace import words
from looptrace.findings.finding import Case, Finding
from looptrace.profile.evidence import ProcessRecord
from looptrace.profile.loader import LoaderProfile

_MANY_OBJECTS = 10_000
_LEAST_COPIED = 40e6
_ALWAYS_COPIED = 200e6  # more than one pass of the garbage collector over a process's own objects can copy


def find(case: Case) -> Finding | None:
    loader, workers = case.loader, case.loader.model.worker_count
    copied = list(filter(None, map(_copied, loader.workers))) if loader.start_method == "fork" else []
    if not copied or len(copied) < min(workers, len(loader.workers)) / 2:
        return None
    if (each := max(copied)) < _ALWAYS_COPIED and not _may_hold_many_objects(loader):
        return None
    return Finding(
        "memory-growth",
        f"Each worker copied up to {words.size(each)} of the memory that it inherited, as it read the data: "
        f"about {words.size(each * workers)} for {words.count(workers, 'worker')}. "
        "Reading a Python object writes its reference count, which copies its page.",
        loader.phrases["hold arrays"],
        {"copied_bytes_per_worker": each, "workers": workers},
    )


def _copied(worker: ProcessRecord) -> float:
    """A copied page leaves the shared total and joins the private one. A cache or a buffer only does the second."""
    if len(worker.pages) < 2 or worker.warmed_up is None or worker.pages[0][2] - worker.pages[-1][2] < _LEAST_COPIED:
        return 0.0
    times, private, shared = np.array(worker.pages).T
    steps = np.minimum(np.diff(private), -np.diff(shared)).clip(0)
    net = float(min(steps.sum(), shared[0] - shared[-1]))
    # The first batches are built in the free heap that the worker inherited. That copies pages too, but then stops.
    early = float(np.interp(worker.warmed_up, times, np.append(0, steps.cumsum())))
    goes_on = net - early >= _LEAST_COPIED and steps.max() < 0.75 * steps.sum()
    return net if goes_on or net - early >= _ALWAYS_COPIED else 0.0


def _may_hold_many_objects(loader: LoaderProfile) -> bool:
    """Large samples are built in inherited heap, which copies pages too, however small the dataset is."""
    if not (snapshots := loader.main.snapshots):
        return True
    sizes = [*snapshots[0]["lengths"].values(), *(entries for entries, *_ in snapshots[0]["stores"].values())]
    return bool(max([*sizes, loader.largest_index]) >= _MANY_OBJECTS)

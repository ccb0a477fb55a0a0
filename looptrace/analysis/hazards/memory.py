"""Forked workers that copy the memory which they inherited."""

import numpy as np
import polars as pl

from looptrace import words
from looptrace.analysis.finding import Finding
from looptrace.model.trace import LoaderTrace

_WARM_UP_FETCHES = 4
_MANY_OBJECTS = 10_000
_LEAST_COPIED = 40e6
_ALWAYS_COPIED = 200e6  # more than one pass of the garbage collector over a process's own objects can copy


def memory_growth(loader: LoaderTrace) -> Finding | None:
    if loader.facts.get("start_method") != "fork":
        return None
    copied = [amount for worker in loader.workers if (amount := _copied(loader, worker.id))]
    if not copied or len(copied) < loader.worker_count / 2:
        return None
    if (each := float(np.max(copied))) < _ALWAYS_COPIED and not _may_hold_many_objects(loader):
        return None
    return Finding(
        "memory-growth",
        f"Each worker copied up to {words.size(each)} of the memory that it inherited, as it read the data: "
        f"about {words.size(each * loader.worker_count)} for {words.count(loader.worker_count, 'worker')}. "
        "Reading a Python object writes its reference count, which copies its page.",
        loader.phrases["hold arrays"],
        {"copied_bytes_per_worker": each, "workers": loader.worker_count},
    )


def _copied(loader: LoaderTrace, process: int) -> float:
    """A copied page leaves the shared total and joins the private one. A cache or a buffer only does the second."""
    shared, private = (
        loader.gauges.readings(gauge, process).select("time", pl.col("value").alias(gauge))
        for gauge in ("shared_dirty", "private")
    )
    readings = private.join_asof(shared, on="time").drop_nulls()
    fetched = loader.worker_fetches.filter(pl.col("process") == process)["end"]
    if readings.height < 2 or fetched.is_empty():
        return 0.0
    steps = np.minimum(np.diff(readings["private"].to_numpy()), -np.diff(readings["shared_dirty"].to_numpy())).clip(0)
    net = float(min(steps.sum(), readings["shared_dirty"][0] - readings["shared_dirty"][-1]))
    # The first batches are built in the free heap that the worker inherited. That copies pages too, but then stops.
    warmed_up = fetched.head(_WARM_UP_FETCHES)[-1]
    early = float(np.interp(warmed_up, readings["time"].to_numpy(), np.concatenate([[0], np.cumsum(steps)])))
    goes_on = net - early >= _LEAST_COPIED and steps.max() < 0.75 * steps.sum()
    return net if goes_on or net - early >= _ALWAYS_COPIED else 0.0


def _may_hold_many_objects(loader: LoaderTrace) -> bool:
    """Large samples are built in inherited heap, which copies pages too, however small the dataset is."""
    if not (snapshots := loader.snapshots(loader.main)):
        return True
    sizes = [*snapshots[0]["lengths"].values(), *(entries for entries, *_ in snapshots[0]["stores"].values())]
    return bool(max([*sizes, loader.loaded_samples["index"].drop_nulls().to_numpy().max(initial=0)]) >= _MANY_OBJECTS)


RULES = (memory_growth,)

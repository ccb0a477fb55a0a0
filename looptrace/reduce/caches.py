"""Caches that fill as the dataset is read, found by comparing snapshots of it."""

from typing import Any

import numpy as np
import polars as pl

from looptrace.profile.evidence import Cache
from looptrace.profile.loader import once_per_loader
from looptrace.read import Process
from looptrace.read.intervals import Shares
from looptrace.reduce.sums import LENGTH
from looptrace.reduce.trace import LoaderTrace

_FEWEST_ENTRIES = 8
_COSTLY_SHARE = 0.3


@once_per_loader
def find_cache(loader: LoaderTrace) -> Cache | None:
    generations = loader.generations or [[loader.main]]
    fills = [_fills(loader, processes) for processes in generations]
    if not fills[0]:
        return None
    name = max(fills[0], key=lambda name: fills[0][name][0])
    entries, limit = fills[0][name]
    first = loader.fetches.filter(pl.col("epoch") == pl.col("epoch").min())
    samples = float((first["count"] * first["weight"]).sum()) / len(generations[0])
    is_per_sample = entries >= max(_FEWEST_ENTRIES, samples / 2) or (limit is not None and entries >= _FEWEST_ENTRIES)
    if not samples or not (is_per_sample or _are_costly(loader, round(entries * len(generations[0])))):
        return None
    refills = sum(later.get(name, (0,))[0] >= entries / 2 for later in fills[1:])
    lengths, indices = loader.timed_samples.select(LENGTH).to_series().to_numpy(), loader.loaded_samples["index"]
    is_all_read = loader.capture.stretches.is_everything
    return Cache(
        name=name.partition("[:")[0],
        entries=entries,
        limit=limit,
        samples=samples,
        refills=refills,
        bytes_per_entry=_bytes_gained(loader, entries),
        distinct_samples=indices.drop_nulls().n_unique() if is_all_read else loader.epochs["samples"][0],
        typical_share=float(np.median(lengths) / lengths.mean()) if lengths.any() else None,
    )


def _fills(loader: LoaderTrace, processes: list[Process]) -> dict[str, tuple[float, int | None]]:
    """For each store that grew, its mean growth and its limit."""
    growths: dict[str, list[float]] = {}
    limits: dict[str, int | None] = {}
    for process in processes:
        snapshots = loader.snapshots(process)
        if len(snapshots) < 2:
            continue
        # The main process is inspected only as each epoch begins.
        last = (
            snapshots[1]
            if process is loader.main
            else [x for x in snapshots if x["epoch"] == snapshots[0]["epoch"]][-1]
        )
        for name, (entries, limit, misses) in last["stores"].items():
            had, _, had_missed = snapshots[0]["stores"].get(name, (0, None, 0))
            is_thrashing = limit is not None and misses - (had_missed or 0) > 2 * limit
            is_new_list = "[:" in name and name not in snapshots[0]["stores"]  # one that is appended to is a log
            if entries > had and not (is_thrashing or is_new_list):
                growths.setdefault(name, []).append(entries - had)
                limits[name] = limit
    return {name: (float(np.mean(growth)), limits[name]) for name, growth in growths.items()}


def _are_costly(loader: LoaderTrace, misses: int) -> bool:
    """A few entries matter if a few samples took much of the time, as when each loads a whole shard."""
    samples = loader.timed_samples
    lengths = samples.filter(pl.col("epoch") == pl.col("epoch").min()).select(LENGTH).to_series().to_numpy()
    share = max(_COSTLY_SHARE, 1.7 * misses / max(len(lengths), 1))
    return bool(misses and np.sort(lengths)[-misses:].sum() > share * lengths.sum())


def _bytes_gained(loader: LoaderTrace, entries: float) -> float | None:
    series: list[Any] = [loader.gauges.readings("private", worker.id)["value"] for worker in loader.workers]
    gains = [values.max() - values[0] for values in series if len(values) > 1]
    return float(np.median(gains)) / entries if gains else None


@once_per_loader
def is_reshuffled(loader: LoaderTrace) -> bool:
    samples = loader.loaded_samples.drop_nulls("index")
    first_batches = samples.filter(pl.col("batch") == 0).group_by("epoch").agg(pl.col("index").sort())["index"]
    return first_batches.n_unique() > 1 or loader.shuffles


def repeats(loader: LoaderTrace) -> tuple[Shares, Shares]:
    """For each batch, the share of its samples that had been loaded before, and how many times those had been."""
    epochs_before = loader.dispatched["epoch"].replace_strict(
        loader.epochs["epoch"], range(loader.epochs.height), default=0
    )
    loads = epochs_before.cast(pl.Float64).to_numpy().copy()
    share = (loads > 0).astype(float)
    if loader.capture.stretches.is_everything:  # Otherwise each epoch is taken to have loaded every sample once.
        rows = loader.dispatched.select("epoch", "batch").with_row_index("row")
        samples = loader.loaded_samples.drop_nulls("index").join(rows, on=["epoch", "batch"]).sort("row")
        samples = samples.select(
            "row", loads=pl.int_range(pl.len()).over("index"), again=~pl.col("index").is_first_distinct()
        )
        seen = samples.group_by("row").agg(pl.col("again").mean(), pl.col("loads").filter("again").mean().fill_null(0))
        share[seen["row"].to_numpy()], loads[seen["row"].to_numpy()] = (
            seen["again"].to_numpy(),
            seen["loads"].to_numpy(),
        )
    return share, loads

"""Caches that fill as the dataset is read, found by comparing snapshots of it, and what they would save."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from looptrace.model import Process
from looptrace.model.graph import Settings
from looptrace.model.intervals import Shares
from looptrace.model.trace import LENGTH, LoaderTrace, memoised

_FEWEST_ENTRIES = 8
_COSTLY_SHARE = 0.3
_CPU_LEFT = 0.15  # of a sample's CPU time on a hit, when the run never had one to measure


@dataclass(frozen=True)
class Cache:
    name: str
    entries: float
    """What one process added in its first epoch."""
    limit: int | None
    samples: float
    """What one process loaded in that time."""
    refills: int
    """How many later sets of workers filled it again."""
    bytes_per_entry: float | None

    @property
    def is_coarse(self) -> bool:
        """Many samples share each entry, so every worker soon holds them all."""
        return self.entries < self.samples / 2


@memoised
def find_cache(loader: LoaderTrace) -> Cache | None:
    generations = loader.generations or [[loader.main]]
    fills = [_fills(loader, processes) for processes in generations]
    if not fills[0]:
        return None
    name = max(fills[0], key=lambda name: fills[0][name][0])
    entries, limit = fills[0][name]
    first = loader.fetches.filter(pl.col("epoch") == pl.col("epoch").min())
    samples = float(first["count"].sum()) / len(generations[0])
    is_per_sample = entries >= max(_FEWEST_ENTRIES, samples / 2) or (limit is not None and entries >= _FEWEST_ENTRIES)
    if not samples or not (is_per_sample or _are_costly(loader, round(entries * len(generations[0])))):
        return None
    refills = sum(later.get(name, (0,))[0] >= entries / 2 for later in fills[1:])
    return Cache(name.partition("[:")[0], entries, limit, samples, refills, _bytes_gained(loader, entries))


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


@memoised
def is_reshuffled(loader: LoaderTrace) -> bool:
    samples = loader.loaded_samples.drop_nulls("index")
    first_batches = samples.filter(pl.col("batch") == 0).group_by("epoch").agg(pl.col("index").sort())["index"]
    return first_batches.n_unique() > 1 or loader.shuffles


def with_cache(loader: LoaderTrace, cache: Cache, recorded: Shares, settings: Settings, saving: float) -> Shares:
    """What each batch would cost to load. `saving` scales what a hit is assumed to save, for the range."""
    survived, workers = loader.keeps_workers(loader.settings), settings[loader.worker_setting]
    if loader.keeps_workers(settings) == survived and workers == loader.worker_count:
        return recorded
    is_first = _is_in_first_epoch(loader)
    lengths = loader.timed_samples.select(LENGTH).to_series().to_numpy()
    miss, is_waiting = recorded, recorded[:, 1:3].sum() > recorded[:, 0].sum()
    saved = saving * (1 - np.array([2 * _CPU_LEFT if is_waiting else _CPU_LEFT, 0.0, 0.0, _CPU_LEFT]))
    if survived and not is_first.all():
        miss = np.resize(recorded[is_first], recorded.shape)
        ratio = recorded[~is_first].mean(axis=0) / np.maximum(miss.mean(axis=0), 1e-12)
        saved = (1 - ratio) / max(_hit_rates(loader, cache, loader.settings)[~is_first].mean(), 0.05)
    elif cache.is_coarse and len(lengths):  # most samples were hits already
        saved = np.full(recorded.shape[1], saving * (1 - np.median(lengths) / lengths.mean()))
    costs: Shares = miss * (1 - _hit_rates(loader, cache, settings)[:, None] * saved.clip(0, 1))
    return costs


def _is_in_first_epoch(loader: LoaderTrace) -> Any:
    return loader.dispatched.select(pl.col("epoch") == pl.col("epoch").first()).to_series().to_numpy()


def _hit_rates(loader: LoaderTrace, cache: Cache, settings: Settings) -> Shares:
    """Per batch, the share of its samples that its worker has loaded before and still holds."""
    rates: Shares = (~_is_in_first_epoch(loader) & loader.keeps_workers(settings)).astype(float)
    rows = loader.dispatched.select("epoch", "batch").with_row_index("row")
    samples = loader.loaded_samples.drop_nulls("index").join(rows, on=["epoch", "batch"]).sort("row")
    if cache.is_coarse or samples.is_empty() or not rates.any():
        return rates
    workers = max(1, settings[loader.worker_setting])
    has_seen = ~pl.struct("index", pl.col("batch") % workers).is_first_distinct()
    seen = samples.select("row", seen=has_seen).group_by("row").mean()
    rates[seen["row"].to_numpy()] = seen["seen"].to_numpy()
    distinct = samples["index"].n_unique()
    if cache.limit is None:
        return rates
    # In a fixed order, LRU evicts each entry just before its turn.
    return np.minimum(rates, cache.limit / distinct if is_reshuffled(loader) else cache.limit >= distinct / workers)


def entries_held(loader: LoaderTrace, cache: Cache, settings: Settings) -> float:
    """The most that one worker's copy will come to hold."""
    everything = cache.entries * (1 if cache.is_coarse else max(1, loader.worker_count))
    sees_all = cache.is_coarse or (loader.keeps_workers(settings) and is_reshuffled(loader))
    held = everything if sees_all else everything / max(1, settings[loader.worker_setting])
    return min(held, cache.limit or held)

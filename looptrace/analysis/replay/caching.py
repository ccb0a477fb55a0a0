"""What a cache inside the dataset saves, which depends on whether its process outlives the epoch."""

from typing import Any

import numpy as np
import polars as pl

from looptrace.analysis.caches import Cache
from looptrace.analysis.evidence import LENGTH
from looptrace.analysis.intervals import Shares
from looptrace.analysis.measurements import Measurements
from looptrace.analysis.replay.workload import BATCH, Workload

# What is taken to remain of a sample's CPU time on a hit, when the run never had one to measure.
_CPU_LEFT = 0.15


def survives(settings: dict[str, Any]) -> bool:
    return bool(settings["persistent_workers"]) or not settings["num_workers"]


def is_reshuffled(run: Measurements) -> bool:
    samples = run.timed_samples.drop_nulls("index")
    first_batches = samples.filter(pl.col("batch") == 0).group_by("epoch").agg(pl.col("index").sort())["index"]
    return first_batches.n_unique() > 1 or run.loader.facts.get("sampler") == "RandomSampler"


class CacheModel:
    def __init__(self, run: Measurements, cache: Cache, workload: Workload) -> None:
        self._run = run
        self._cache = cache
        self._batches = workload.batches.with_row_index("row")
        self._is_first = (workload.batches["epoch"] == workload.batches["epoch"][0]).to_numpy()
        # Many samples share each entry, so every worker soon holds them all.
        self._is_coarse = cache.entries < cache.samples / 2
        recorded = workload.costs["load"]
        self._miss = recorded
        self.is_measured = survives(run.settings) and bool((~self._is_first).any())
        self._hit_share = self._guess_hit_share(recorded)
        if self.is_measured:
            self._miss = np.resize(recorded[self._is_first], recorded.shape)
            hits = self.hit_rates(run.settings)[~self._is_first].mean()
            ratio = recorded[~self._is_first].mean(axis=0) / np.maximum(self._miss.mean(axis=0), 1e-12)
            self._hit_share = (1 - (1 - ratio) / max(hits, 0.05)).clip(0, 1)

    def _guess_hit_share(self, costs: Shares) -> Shares:
        lengths = self._run.timed_samples.select(LENGTH).to_series().to_numpy()
        if self._is_coarse and len(lengths):  # most samples were hits already
            return np.full(costs.shape[1], min(1.0, float(np.median(lengths) / lengths.mean())))
        is_waiting = costs[:, 1:3].sum() > costs[:, 0].sum()
        return np.array([2 * _CPU_LEFT if is_waiting else _CPU_LEFT, 0.0, 0.0, _CPU_LEFT])

    def apply(self, workload: Workload, settings: dict[str, Any], saving: float) -> Workload:
        """`saving` scales what a hit is assumed to save, for the range."""
        if survives(settings) == survives(self._run.settings) and settings["num_workers"] == self._run.worker_count:
            return workload
        saved = (1 - self._hit_share) * (1.0 if self.is_measured else saving)
        return workload.with_costs("load", self._miss * (1 - self.hit_rates(settings)[:, None] * saved.clip(0, 1)))

    def hit_rates(self, settings: dict[str, Any]) -> Shares:
        """Per batch, the share of its samples that its worker has loaded before and still holds."""
        if not survives(settings):
            return np.zeros(len(self._is_first))
        workers = max(1, settings["num_workers"])
        samples = (
            self._run.timed_samples.drop_nulls("index").join(self._batches.drop("worker_id"), on=BATCH).sort("row")
        )
        rates: Shares = (~self._is_first).astype(float)
        if self._is_coarse or samples.is_empty():
            return rates
        has_seen = ~pl.struct("index", pl.col("batch") % workers).is_first_distinct()
        seen = samples.select("row", seen=has_seen).group_by("row").mean()
        rates[seen["row"].to_numpy()] = seen["seen"].to_numpy()
        distinct = samples["index"].n_unique()
        if (limit := self._cache.limit) is None:
            return rates
        if is_reshuffled(self._run):
            return np.minimum(rates, limit / distinct)
        # In a fixed order, LRU evicts each entry just before its turn.
        return rates if limit >= distinct / workers else np.zeros_like(rates)

    def entries_held(self, settings: dict[str, Any]) -> float:
        """The most that one worker's copy will come to hold."""
        everything = self._cache.entries * (1 if self._is_coarse else max(1, self._run.worker_count))
        sees_all = self._is_coarse or (survives(settings) and is_reshuffled(self._run))
        held = everything if sees_all else everything / max(1, settings["num_workers"])
        return min(held, self._cache.limit or held)

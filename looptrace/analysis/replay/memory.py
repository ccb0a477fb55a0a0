"""What other settings would cost in memory, and whether they would fit."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from looptrace.analysis.measurements import Measurements
from looptrace.analysis.replay.caching import CacheModel
from looptrace.analysis.replay.dataloader import batches_in_flight
from looptrace.analysis.replay.workload import SPREAD

_HEADROOM = 0.9
_COPIED_BY_A_FORK = 0.1  # of the main process, assumed when the run had no worker to measure


@dataclass(frozen=True)
class Footprint:
    bytes: float
    """The workers' private memory and the batches in flight."""
    extra: float
    """More than the recorded run used."""
    obstacle: str | None
    """Why it would not fit."""


class MemoryModel:
    def __init__(self, run: Measurements, cache: CacheModel | None) -> None:
        self._run = run
        self._cache = cache
        self._per_batch = float(run.delivered.select(pl.col("bytes").mean()).item() or 0)
        self.per_worker = self._measure_workers()
        machine = run.machine
        available = run.readings("memory_available", None)["value"].to_numpy()
        # In a container, the host's free memory is no guide.
        limit = machine.get("memory", np.inf) - self._peak("resident", run.main.id) - self._total(run.settings)
        self._spare = _HEADROOM * float(min(available.min(initial=2**62), limit)) / run.cores.ranks
        self._shm = _HEADROOM * (machine.get("shm_size") or np.inf) / run.cores.ranks

    def _peak(self, gauge: str, process: int) -> float:
        return float(self._run.readings(gauge, process)["value"].to_numpy().max(initial=0))

    def _measure_workers(self) -> float:
        run = self._run
        if peaks := [peak for worker in run.workers if (peak := self._peak("private", worker.id))]:
            return float(np.median(peaks)) if len(peaks) > 2 else max(peaks)
        is_forked = run.loader.facts.get("start_method") in (None, "fork")
        return self._peak("resident", run.main.id) * (_COPIED_BY_A_FORK if is_forked else 1)

    def _in_flight(self, settings: dict[str, Any]) -> float:
        if self._run.is_dali:
            return float((settings["prefetch_queue_depth"] + (settings["source_queue_depth"] or 0)) * self._per_batch)
        return float(batches_in_flight(settings) * self._per_batch)

    def _total(self, settings: dict[str, Any]) -> float:
        run, per_worker = self._run, self.per_worker
        workers = settings[run.worker_setting]
        if run.is_dali:
            parallel = [source for source in run.loader.sources if source["parallel"]]
            if all(source["stateful"] for source in parallel) and not settings.get(SPREAD):
                workers = min(workers, len(parallel))
        if self._cache and run.cache and run.cache.bytes_per_entry:
            more_entries = self._cache.entries_held(settings) - self._cache.entries_held(run.settings)
            per_worker = max(0.0, per_worker + more_entries * run.cache.bytes_per_entry)
        return float(workers * per_worker + self._in_flight(settings))

    def footprint(self, settings: dict[str, Any]) -> Footprint:
        used = self._total(settings)
        extra, obstacle = used - self._total(self._run.settings), None
        if extra > max(self._spare, 0):
            obstacle = "memory"
        elif self._in_flight(settings) > max(self._shm, self._in_flight(self._run.settings)):
            obstacle = "/dev/shm"
        return Footprint(used, extra, obstacle)

"""What other settings would cost in memory, and whether they would fit."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from looptrace.analysis.caches import entries_held, find_cache
from looptrace.analysis.machine import cores_of
from looptrace.model.graph import Settings, in_flight
from looptrace.model.trace import LoaderTrace, memoised

_HEADROOM = 0.9
_PAGE = 4096
_COPIED_BY_A_FORK = 0.1  # of the main process, assumed when the run had no worker to measure


@dataclass(frozen=True)
class Footprint:
    bytes: float
    """The workers' private memory and the batches in flight."""
    extra: float
    """More than the recorded run used."""
    obstacle: str | None
    """Why it would not fit."""


def footprint(loader: LoaderTrace, settings: Settings, spread: bool = False) -> Footprint:
    (workers, batches), (had_workers, had_batches) = (
        _use(loader, settings, spread),
        _use(loader, loader.settings, False),
    )
    extra, machine, share = (
        workers + batches - had_workers - had_batches,
        loader.machine,
        cores_of(loader).ranks_on_host,
    )
    available = loader.gauges.readings("memory_available", None)["value"].to_numpy().min(initial=2**62)
    # Every rank on the machine will make the same change, under the same limit.
    limit = machine.get("memory", np.inf) - share * (
        loader.gauges.peak("resident", loader.main.id) + had_workers + had_batches
    )
    obstacle = None
    if extra > max(_HEADROOM * min(available, limit) / share, 0):
        obstacle = "memory"
    elif batches > max(_HEADROOM * (machine.get("shm_size") or np.inf) / share, had_batches):
        obstacle = "/dev/shm"
    return Footprint(workers + batches, extra, obstacle)


def _use(loader: LoaderTrace, settings: Settings, spread: bool) -> tuple[float, float]:
    stages, each = loader.stages(settings, spread), _bytes_per_worker(loader)
    if (cache := find_cache(loader)) and cache.bytes_per_entry and loader.deals_batches:
        more_entries = entries_held(loader, cache, settings) - entries_held(loader, cache, loader.settings)
        each = max(0.0, each + more_entries * cache.bytes_per_entry)
    workers = sum(stage.width for stage in stages if stage.runs_on == "processes")
    return workers * each, in_flight(stages) * bytes_per_batch(loader)


@memoised
def bytes_per_batch(loader: LoaderTrace) -> float:
    return float(loader.delivered.select(pl.col("bytes").mean()).item() or 0)


@memoised
def _bytes_per_worker(loader: LoaderTrace) -> float:
    if peaks := [peak for worker in loader.workers if (peak := loader.gauges.peak("private", worker.id))]:
        return float(np.median(peaks)) if len(peaks) > 2 else max(peaks)
    if faults := max((loader.gauges.peak("minor_faults", worker.id) for worker in loader.workers), default=0):
        return min(
            faults * _PAGE, max(loader.gauges.peak("resident", worker.id) for worker in loader.workers)
        )  # too big to walk
    is_forked = loader.facts.get("start_method") in (None, "fork")
    return loader.gauges.peak("resident", loader.main.id) * (_COPIED_BY_A_FORK if is_forked else 1)

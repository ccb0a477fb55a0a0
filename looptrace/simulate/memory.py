"""What other settings would cost in memory, and whether they would fit."""

import math
from dataclasses import dataclass

from looptrace.plugins import Settings
from looptrace.profile.graph import in_flight
from looptrace.profile.loader import LoaderProfile
from looptrace.simulate.caches import entries_held

_HEADROOM = 0.9


@dataclass(frozen=True)
class Footprint:
    bytes: float
    """The workers' private memory and the batches in flight."""
    extra: float
    """More than the recorded run used."""
    obstacle: str | None
    """Why it would not fit."""


def footprint(loader: LoaderProfile, settings: Settings, spread: bool = False) -> Footprint:
    workers, batches = _use(loader, settings, spread)
    had_workers, had_batches = _use(loader, loader.settings, False)
    extra = workers + batches - had_workers - had_batches
    # Every rank on the machine will make the same change, under the same limits.
    ranks = loader.cores.ranks_on_host
    unused = loader.machine.get("memory", math.inf) - ranks * (loader.memory.main + had_workers + had_batches)
    obstacle = None
    if extra > max(_HEADROOM * min(loader.memory.available, unused) / ranks, 0):
        obstacle = "memory"
    elif batches > max(_HEADROOM * (loader.machine.get("shm_size") or math.inf) / ranks, had_batches):
        obstacle = "/dev/shm"
    return Footprint(workers + batches, extra, obstacle)


def _use(loader: LoaderProfile, settings: Settings, spread: bool) -> tuple[float, float]:
    """The bytes of all workers, and of all batches in flight."""
    stages, each = loader.model.stages(settings, spread), loader.memory.per_worker
    if loader.cache and loader.cache.bytes_per_entry and loader.model.deals_batches:
        more_entries = entries_held(loader, settings) - entries_held(loader, loader.settings)
        each = max(0.0, each + more_entries * loader.cache.bytes_per_entry)
    pools = (stage for stage in stages if stage.runs_on == "processes")
    workers = sum(stage.width / (stage.blocks.shared_among if stage.blocks else 1) for stage in pools)
    return workers * each, in_flight(stages) * loader.memory.per_batch

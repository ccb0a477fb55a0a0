"""What a cache in the dataset would save, and hold, under other settings. Each worker has its own copy of it."""

import numpy as np

from looptrace.plugins import Settings
from looptrace.profile.graph import BLOCKED, CPU, SHARED, Work
from looptrace.profile.loader import LoaderProfile
from looptrace.profile.workload import Array

_CPU_LEFT = 0.15  # of a sample's CPU time on a hit, when the run never had one to measure


def with_cache(loader: LoaderProfile, recorded: Array, settings: Settings, saving: float) -> Array:
    """What each batch would cost to load. `saving` scales what a hit is assumed to save, for a prediction's range."""
    model, cache = loader.model, loader.cache
    assert cache and loader.costs
    survived, is_first = model.keeps_workers(), loader.costs.is_first_epoch
    if model.keeps_workers(settings) == survived and settings[model.worker_setting] == model.worker_count:
        return recorded
    miss, is_waiting = recorded, recorded[:, [BLOCKED, SHARED]].sum() > recorded[:, CPU].sum()
    saved = saving * (1 - np.array(Work(cpu=2 * _CPU_LEFT if is_waiting else _CPU_LEFT, helpers=_CPU_LEFT)))
    if survived and not is_first.all():  # The later epochs show what a hit saves.
        miss = np.resize(recorded[is_first], recorded.shape)
        ratio = recorded[~is_first].mean(axis=0) / np.maximum(miss.mean(axis=0), 1e-12)
        saved = (1 - ratio) / max(_hit_rates(loader, model.settings)[~is_first].mean(), 0.05)
    elif cache.is_coarse and cache.typical_share is not None:  # Most samples were hits already.
        saved = np.full(recorded.shape[1], saving * (1 - cache.typical_share))
    return np.asarray(miss * (1 - _hit_rates(loader, settings)[:, None] * saved.clip(0, 1)))


def _hit_rates(loader: LoaderProfile, settings: Settings) -> Array:
    """For each batch, the share of its samples that its worker has loaded before and still holds."""
    cache, batches, workers = loader.cache, loader.costs, max(1, settings[loader.model.worker_setting])
    assert cache and batches
    if cache.is_coarse or not cache.distinct_samples or not loader.model.keeps_workers(settings):
        return (~batches.is_first_epoch & loader.model.keeps_workers(settings)).astype(float)
    if loader.is_reshuffled:  # Each earlier load fell to this worker by chance.
        rates = batches.repeated * (1 - (1 - 1 / workers) ** batches.earlier_loads)
        return np.asarray(np.minimum(rates, (cache.limit or np.inf) / cache.distinct_samples))
    # In a fixed order, a full LRU cache evicts each entry just before its turn comes again.
    return batches.repeated * (cache.limit is None or cache.limit >= cache.distinct_samples / workers)


def entries_held(loader: LoaderProfile, settings: Settings) -> float:
    """The most that one worker's copy will come to hold."""
    model, cache = loader.model, loader.cache
    assert cache
    everything = cache.entries * (1 if cache.is_coarse else max(1, model.worker_count))
    sees_all = cache.is_coarse or (model.keeps_workers(settings) and loader.is_reshuffled)
    held = everything if sees_all else everything / max(1, settings[model.worker_setting])
    return min(held, cache.limit or held)

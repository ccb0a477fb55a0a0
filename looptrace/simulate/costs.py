"""What each stage of a loader would cost after a change."""

from typing import NamedTuple

import numpy as np

from looptrace.plugins import Settings
from looptrace.profile.graph import BLOCKED, CPU, HELPERS, ONCE, SHARED, STEPS_GIL, Cut, Stage, Work, loading_stage
from looptrace.profile.loader import LoaderProfile
from looptrace.profile.workload import Array, BatchCosts
from looptrace.simulate.caches import with_cache
from looptrace.simulate.changes import Change, Outlook

_ROUND_TRIP_S = 0.003  # A hand-off that costs less than this has nothing to give.


class Costs(NamedTuple):
    batches: dict[str, Array]
    """By stage, a row for each batch in the columns of `Work`."""
    once: dict[str, Array]
    """Those that come with a worker or an epoch."""
    turns: Array
    """Each batch's place in its epoch. Of a long epoch, only some batches are simulated."""


def changed_costs(loader: LoaderProfile, settings: Settings, change: Change, outlook: Outlook, rows: Array) -> Costs:
    """Of the chosen rows of the loader's sampled batches."""
    recorded, stages = loader.costs, loader.model.stages(settings, "shards" in change.reliefs)
    assert recorded
    costs = Costs(
        {stage.name: _per_batch(recorded, stage.name)[rows].astype(float) for stage in stages},
        {name: recorded.stages[name].work[0].astype(float) for name in ONCE},
        recorded.turn[rows],
    )
    if stage := loading_stage(stages):
        costs.batches[stage.name] = _changed_loading(loader, stage, settings, change, outlook, rows)
    for role, work in change.typical:
        for place, name in enumerate(stage.name for stage in stages if stage.role == role):
            costs.batches[name] = np.tile(np.array(work) * (place == 0), (len(rows), 1))
    cuts = change.cuts
    if "transfer" in change.reliefs and len(rows):
        names = (stage.name for stage in stages if stage.role == "transfer")
        spare = 1 - _ROUND_TRIP_S / max(_ROUND_TRIP_S, sum(costs.batches[name].mean(axis=0).sum() for name in names))
        cuts += (Cut("transfer", spare, spare),)
    for part in (costs.batches, costs.once):
        for name in part.keys() & recorded.stages.keys():
            role, _, is_assumed = recorded.stages[name]
            part[name] = cut(part[name] * (outlook.guessed_costs if is_assumed else 1), {role, name}, cuts)
    if recorded.stages["first-use"].role == "startup" and any(stage.runs_on == "processes" for stage in stages):
        costs.once["start-up"] += costs.once["first-use"]
        costs.once["first-use"][:] = 0
    for stage in (stage for stage in stages if stage.gil and "gil" not in change.reliefs):
        # The GIL is simulated as one more resource that serves a single worker at a time. Unless it is always held,
        # the cores can be the limit first, so the time for which it is held takes a core too.
        each = Work(cpu=-min(1.0, stage.gil), shared=stage.gil, helpers=stage.gil * (stage.gil < 1))
        held = np.outer(costs.batches[stage.name][:, CPU], each)
        if STEPS_GIL in stages:  # The step's wait stands for that same time on a core.
            held[:, HELPERS] = np.maximum(0.0, held[:, HELPERS] - costs.batches[STEPS_GIL.name][:, CPU])
        costs.batches[stage.name] = costs.batches[stage.name] + held
    return costs


def _per_batch(recorded: BatchCosts, stage: str) -> Array:
    """A stage that the library's reader did not measure costs nothing."""
    work = recorded.stages[stage].work if stage in recorded.stages else np.zeros(len(Work._fields))
    return np.broadcast_to(work, (len(recorded.weight), len(Work._fields)))


def cut(costs: Array, names: set[str], cuts: tuple[Cut, ...]) -> Array:
    """What is left of these costs after those of the cuts that are for any of these names."""
    removed = np.zeros_like(costs)
    for _, cpu, blocked, is_rare, helpers in (each for each in cuts if each.role in names and costs.size):
        portion = costs * [cpu, blocked, blocked, cpu if helpers is None else helpers]
        if is_rare and costs.ndim > 1:
            excess = (costs - np.median(costs, axis=0)).clip(0)
            taken = np.minimum(portion.sum(axis=0), excess.sum(axis=0))
            portion *= 1 - taken / np.maximum(portion.sum(axis=0), 1e-12)
            portion += excess * taken / np.maximum(excess.sum(axis=0), 1e-12)
        removed += portion
    return (costs - removed).clip(0)


def _changed_loading(
    loader: LoaderProfile, stage: Stage, settings: Settings, change: Change, outlook: Outlook, rows: Array
) -> Array:
    batches = loader.costs
    assert batches
    costs = _per_batch(batches, stage.name).astype(float)
    if loader.cache and loader.model.persistence:
        costs = with_cache(loader, costs, settings, outlook.cache_saving)
    if loader.read_ahead:
        recorded_reads = _reads(batches, len(np.unique(batches.worker)), loader.read_ahead)
        held = 0 if "read-ahead" in change.reliefs else loader.read_ahead
        reads = _reads(batches, min(stage.width, stage.shards or stage.width), held)
        costs = np.outer(reads, batches.weight @ costs / (batches.weight @ recorded_reads))
    elif "variance" in change.reliefs:
        for is_in in (batches.phase == phase for phase in np.unique(batches.phase)):
            costs[is_in] = np.average(costs[is_in], axis=0, weights=batches.weight[is_in])
    costs = costs[rows]
    if stage.runs_on == "processes" and not loader.model.worker_count:
        # Libraries keep to one thread in a forked worker, so what their helpers did falls to that thread.
        if (useful := loader.helpers_useful_share) < 1:
            costs[:, HELPERS] *= min(1.0, useful * outlook.guessed_costs)
        costs[:, CPU] += costs[:, HELPERS]
        costs[:, BLOCKED], costs[:, HELPERS] = (costs[:, BLOCKED] - costs[:, HELPERS]).clip(0), 0
    if resource := loader.shared_resource:  # Serving fewer at once means a shorter turn for each, at the same pace.
        costs[:, SHARED] *= capacity(loader, outlook) / resource.capacity
    return np.asarray(costs)


def _reads(batches: BatchCosts, workers: int, held: float) -> Array:
    """How many batches' worth each fetch reads, where each worker holds some back in a buffer.

    A worker reads the same in all. Its buffer only moves the work from its last batches to its first.
    """
    turn = batches.turn // workers
    left = (batches.left_in_epoch + batches.turn) / workers - turn
    return np.asarray(np.where(turn == 0, left.clip(1, held + 1), (left - held).clip(0, 1)))


def capacity(loader: LoaderProfile, outlook: Outlook) -> float:
    """How many samples the shared resource serves at a time."""
    seen = loader.shared_resource.capacity if loader.shared_resource else 1.0
    return max(seen * outlook.capacity, min(seen, 1.0))

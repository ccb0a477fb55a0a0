"""What each stage of a loader costs alone, with the effects of a crowd taken out, and what it would after a change."""

from typing import Any, NamedTuple

import numpy as np
import polars as pl

from looptrace.analysis.caches import find_cache, with_cache
from looptrace.analysis.changes import Change, Cut, Outlook
from looptrace.analysis.contention import find_shared_resource
from looptrace.analysis.machine import cores_of
from looptrace.analysis.phases import phases_of
from looptrace.model.graph import Settings, Stage, Work, loading_stage
from looptrace.model.intervals import Shares
from looptrace.model.trace import LoaderTrace, memoised, seconds_in

CPU, BLOCKED, SHARED, HELPERS = range(len(Work._fields))
ONCE = ("spawn", "start-up", "shut-down", "prepare", "draw")
_BATCH = ["epoch", "batch"]
_ROUND_TRIP_S = 0.003  # a hand-off that costs less than this has nothing to give


class Costs(NamedTuple):
    batches: dict[str, Shares]
    """By stage, a row for each batch in the columns of `Work`."""
    once: dict[str, Shares]
    """Those that come with a worker or an epoch."""


@memoised
def recorded_costs(loader: LoaderTrace) -> Costs:
    costs, count = Costs({}, {name: np.zeros(len(Work._fields)) for name in ONCE}), loader.dispatched.height
    for name, (role, work, _) in loader.records.items():
        if name in ONCE:
            costs.once[name] = np.array(work)
        elif isinstance(work, Work):
            costs.batches[name] = np.broadcast_to(np.array(work), (count, len(work)))
        else:
            costs.batches[name] = (_loading if role in ("loading", "source") else _passing_on)(loader, work)
    if (resource := find_shared_resource(loader)) and (stage := loading_stage(loader.graph)):
        queueing = costs.batches[stage.name]
        queueing[:, SHARED], queueing[:, BLOCKED] = resource.alone * loader.dispatched["size"].to_numpy(), 0
    if loader.deals_batches:
        for name, (role, work, _) in loader.records.items():
            if not isinstance(work, Work) and (role == "transfer" or (role == "loading" and not loader.read_ahead)):
                costs.once["start-up"] += _take_out_first_use(loader, costs.batches[name])
    return costs


def _per_batch(loader: LoaderTrace, work: pl.DataFrame) -> Shares:
    """cpu, blocked, queued and helpers. What belongs to no one batch is spread over all."""
    parts = ["cpu", "blocked", "queued", "helpers"]
    sums = work.drop_nulls(_BATCH).group_by(_BATCH).sum()
    own = loader.dispatched.join(sums, on=_BATCH, how="left", maintain_order="left").select(parts).fill_null(0)
    loose = work.filter(pl.col("batch").is_null()).select(parts).sum()
    seconds: Shares = (own.to_numpy() + loose.to_numpy() / loader.dispatched.height).clip(0) / 1e9
    return seconds


def _passing_on(loader: LoaderTrace, work: pl.DataFrame) -> Shares:
    """Hand-off wakes a thread at every turn. With cores to spare, its waits for one are part of its cost."""
    cpu, blocked, queued, _ = _per_batch(loader, work).T
    return np.column_stack([cpu, blocked + queued * (not cores_of(loader).are_full), 0 * cpu, 0 * cpu])


def _loading(loader: LoaderTrace, work: pl.DataFrame) -> Shares:
    cpu, blocked, _, helpers = _per_batch(loader, work).T
    cores, hand_offs = cores_of(loader), seconds_in(loader.of_kind("serialize", "send"), pl.col("cpu"))
    helpers = helpers * (loader.loads_alone and helpers.sum() - 2 * hand_offs > 0.05 * cpu.sum())
    if cores.are_full:  # it was waiting for them, and they for cores
        blocked = (blocked - helpers * loader.worker_count).clip(0)
    if cores.are_full and not loader.main.sees_queueing:  # as under gVisor: take out an even share of the crowding
        blocked = (blocked - cpu * max(0.0, (loader.worker_count * cores.ranks + 1) / cores.allowed - 1)).clip(0)
    costs = np.column_stack([cpu, blocked, 0 * cpu, helpers])
    if loader.fetches_in_detail and (is_known := costs.any(axis=1)).any():  # those that it slowed take the usual cost
        costs[~is_known] = costs[is_known].mean(axis=0)
    return costs


def _take_out_first_use(loader: LoaderTrace, costs: Shares) -> Shares:
    """A new worker's first batch pays for lazy imports, page faults and connections. That goes with the worker."""
    same_worker = ["worker_id"] if loader.keeps_workers(loader.settings) else ["worker_id", "epoch"]
    is_first = loader.dispatched.select(pl.struct(same_worker).is_first_distinct()).to_series().to_numpy()
    first_use = np.zeros(costs.shape[1])
    if is_first.sum() > 1 and not is_first.all():
        epoch = loader.dispatched["epoch"].to_numpy()
        others = ~is_first & np.isin(epoch, epoch[is_first])
        usual = costs[others if others.any() else ~is_first].mean(axis=0)
        first_use[:SHARED] = (np.percentile(costs[is_first], 40, axis=0) - usual).clip(0)[:SHARED]
        costs[is_first] = (costs[is_first] - first_use).clip(0)
    return first_use


def changed_costs(loader: LoaderTrace, settings: Settings, change: Change, outlook: Outlook, rows: Any) -> Costs:
    """Of the chosen rows only, since going over all of a long run takes longer than replaying them."""
    recorded, stages = recorded_costs(loader), loader.stages(settings, "shards" in change.reliefs)
    costs = Costs({name: recorded.batches[name][rows] for name in {s.name for s in stages}}, dict(recorded.once))
    if stage := loading_stage(stages):
        costs.batches[stage.name] = _changed_loading(loader, stage, settings, change, outlook, rows)
    for role, work in change.typical:
        for place, name in enumerate(stage.name for stage in stages if stage.role == role):
            costs.batches[name] = np.tile(np.array(work) * (place == 0), (len(rows), 1))
    cuts = change.cuts
    if "transfer" in change.reliefs:
        names = (name for name in costs.batches if loader.records[name].role == "transfer")
        spare = 1 - _ROUND_TRIP_S / max(_ROUND_TRIP_S, sum(costs.batches[name].mean(axis=0).sum() for name in names))
        cuts += (Cut("transfer", spare, spare),)
    for part in costs:
        for name in part.keys() & loader.records.keys():
            role, _, is_assumed = loader.records[name]
            part[name] = cut(part[name] * (outlook.guessed_costs if is_assumed else 1), {role, name}, cuts)
    for stage in (stage for stage in stages if stage.gil and "gil" not in change.reliefs):
        # The GIL is one more thing that serves a worker at a time.
        held = np.outer(costs.batches[stage.name][:, CPU], Work(cpu=-min(1.0, stage.gil), shared=stage.gil))
        costs.batches[stage.name] = costs.batches[stage.name] + held
    return costs


def cut(costs: Shares, names: set[str], cuts: tuple[Cut, ...]) -> Shares:
    removed = np.zeros_like(costs)
    for _, cpu, blocked, is_rare, helpers in (each for each in cuts if each.role in names):
        portion = costs * [cpu, blocked, blocked, cpu if helpers is None else helpers]
        if is_rare and costs.ndim > 1:
            excess = (costs - np.median(costs, axis=0)).clip(0)
            taken = np.minimum(portion.sum(axis=0), excess.sum(axis=0))
            portion *= 1 - taken / np.maximum(portion.sum(axis=0), 1e-12)
            portion += excess * taken / np.maximum(excess.sum(axis=0), 1e-12)
        removed += portion
    return (costs - removed).clip(0)


def _changed_loading(
    loader: LoaderTrace, stage: Stage, settings: Settings, change: Change, outlook: Outlook, rows: Any
) -> Shares:
    costs = recorded_costs(loader).batches[stage.name]
    if (cache := find_cache(loader)) and loader.setting("persistence", loader.completed({loader.worker_setting: 1})):
        costs = with_cache(loader, cache, costs, settings, outlook.cache_saving)
    if loader.read_ahead:
        costs = _with_read_ahead(loader, costs, min(stage.width, stage.shards or stage.width), change)
    elif "variance" in change.reliefs:
        phase = np.searchsorted([each.end for each in phases_of(loader)], loader.delivered["wait_end"].to_numpy())
        costs = np.array([costs[phase == number].mean(axis=0) for number in np.unique(phase)])[phase - phase[0]]
    costs = costs[rows]
    if stage.runs_on == "processes" and not loader.worker_count:  # libraries keep to one thread in a forked worker
        costs[:, CPU] += costs[:, HELPERS]
        costs[:, BLOCKED], costs[:, HELPERS] = (costs[:, BLOCKED] - costs[:, HELPERS]).clip(0), 0
    if resource := find_shared_resource(loader):  # fewer at once means a shorter turn for each, at the same pace
        costs[:, SHARED] *= capacity(loader, outlook) / resource.capacity
    return np.asarray(costs)


def _with_read_ahead(loader: LoaderTrace, costs: Shares, workers: int, change: Change) -> Shares:
    """Each worker reads the same in all. Its buffer only moves the work from its last batches to its first."""

    def reads(workers: int, held: float) -> Shares:
        turn, each = pl.int_range(pl.len()).over("epoch") // workers, pl.len().over("epoch") / workers
        drains = pl.col("epoch").is_in(loader.epochs.filter("exhausted")["epoch"].to_list())
        left = pl.when(drains).then(each - turn).otherwise(np.inf)
        counted = pl.when(turn == 0).then(left.clip(1, held + 1)).otherwise((left - held).clip(0, 1))
        return loader.dispatched.select(counted.cast(pl.Float64)).to_series().to_numpy()

    each = costs.sum(axis=0) / reads(max(1, loader.dispatched["worker_id"].n_unique()), loader.read_ahead).sum()
    return np.outer(reads(workers, 0 if "read-ahead" in change.reliefs else loader.read_ahead), each)


def capacity(loader: LoaderTrace, outlook: Outlook) -> float:
    """How many samples the shared resource serves at a time."""
    seen = resource.capacity if (resource := find_shared_resource(loader)) else 1.0
    return max(seen * outlook.capacity, min(seen, 1.0))

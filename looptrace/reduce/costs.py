"""What each stage of a loader costs alone, with the effects of the crowd that it ran in taken out."""

import numpy as np
import polars as pl

from looptrace.profile.graph import BLOCKED, ONCE, SHARED, Work, loading_stage
from looptrace.profile.loader import once_per_loader
from looptrace.profile.workload import StageCost
from looptrace.read.intervals import Shares
from looptrace.reduce.accounting import lazy_starts
from looptrace.reduce.contention import find_shared_resource
from looptrace.reduce.cores import cores_of
from looptrace.reduce.streams import has_bursts
from looptrace.reduce.sums import LENGTH, Records, seconds_in
from looptrace.reduce.time_slicing import time_slicing_cost
from looptrace.reduce.trace import LoaderTrace

_BATCH = ["epoch", "batch"]


@once_per_loader
def stage_costs(loader: LoaderTrace) -> dict[str, StageCost]:
    """By stage. A cost that differs among batches has a row for each of `loader.dispatched`."""
    records = dict(loader.records)
    if loader.first_uses.height and "first-use" not in records:
        # It is taken to be part of any worker's start, unless the run had later workers that were spared it.
        is_once_a_job = len(loader.generations) > 1 and loader.first_uses["epoch"].n_unique() == 1
        records["first-use"] = Records("setup" if is_once_a_job else "startup", _first_use(loader))
    if loader.stream_ends.height:
        ending = loader.whole_time(loader.stream_ends, is_weighted=False)
        records["stream-end"] = Records("overhead", Work(ending.cpu, ending.blocked).times(1 / ending.spans))
    works = {name: np.zeros((1, len(Work._fields))) for name in ONCE}
    for name, (role, work, _) in records.items():
        if isinstance(work, Work) or work.is_empty():
            works[name] = np.array([work if isinstance(work, Work) else Work()], float)
        else:
            works[name] = (_loading if role in ("loading", "source") else _passing_on)(loader, work)
    if (resource := find_shared_resource(loader)) and (stage := loading_stage(loader.model.graph)):
        queueing = works[stage.name] = np.broadcast_to(works[stage.name], (loader.dispatched.height, 4)).copy()
        queueing[:, SHARED], queueing[:, BLOCKED] = resource.alone * loader.dispatched["size"].to_numpy(), 0
    starts_long = loader.read_ahead or has_bursts(loader)  # Its first batch then holds work on later samples.
    for name, (role, _, _) in records.items() if loader.model.deals_batches else ():
        if len(works[name]) > 1 and (role == "transfer" or (role == "loading" and not starts_long)):
            works["start-up"] += _take_out_first_use(loader, works[name])
    absent = Records("overhead", Work())
    described = {name: records.get(name, absent) for name in works}
    return {name: StageCost(role, works[name], is_assumed) for name, (role, _, is_assumed) in described.items()}


def _first_use(loader: LoaderTrace) -> Work:
    """For each process that loads. They do it side by side, and the loop waits for the slowest."""
    spans = loader.first_uses
    # The simulation leaves a job only the share of such cores that it used later, which says nothing of this time.
    is_crowded_out = cores_of(loader).are_held_by_other_programs
    own = spans.select("epoch", own=LENGTH - pl.col("queued").fill_null(0) * (not is_crowded_out))
    longest = float(own.group_by("epoch").agg(pl.col("own").max())["own"].to_numpy().mean()) / 1e9
    payers = max(spans["process"].n_unique(), len(loader.generations[0]) if loader.workers else 1)
    cpu = 0.0 if is_crowded_out else min(longest, seconds_in(spans, pl.col("cpu")) / payers)
    return Work(cpu, longest - cpu)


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
    cpu, blocked, queued, helpers = _per_batch(loader, work).T
    cpu = cpu / (1 + time_slicing_cost(loader) * (queued / cpu.clip(1e-9)).clip(0, 1))
    cores, hand_offs = cores_of(loader), seconds_in(loader.of_kind("serialize", "send"), pl.col("cpu"))
    helpers = helpers * (loader.loads_alone and helpers.sum() - 2 * hand_offs > 0.05 * cpu.sum())
    if cores.are_full:  # A fetch waited for its helpers while they waited for cores, which is crowding too.
        blocked = (blocked - helpers * loader.model.worker_count).clip(0)
    if cores.are_full and not loader.main.sees_queueing:  # As under gVisor, so crowding looks like blocking.
        blocked = (blocked - cpu * max(0.0, (loader.model.worker_count * cores.ranks + 1) / cores.allowed - 1)).clip(0)
    costs = np.column_stack([cpu, blocked, 0 * cpu, helpers])
    # A batch that --detail slowed, or that was loaded before its stretch began or before we came, takes the usual cost.
    may_lack_some = loader.delivered["detailed"].any() or not loader.capture.stretches.is_everything
    if (may_lack_some or loader.is_attached) and (is_known := costs.any(axis=1)).any():
        costs[~is_known] = costs[is_known].mean(axis=0)
    return costs


def _take_out_first_use(loader: LoaderTrace, costs: Shares) -> Shares:
    """A new worker's first batch pays for lazy imports, page faults and connections. That goes with the worker."""
    same_worker = ["worker_id"] if loader.model.keeps_workers() else ["worker_id", "epoch"]
    is_first = (
        loader.dispatched.select(pl.struct(same_worker).is_first_distinct() & loader.is_in_a_begun_epoch)
        .to_series()
        .to_numpy()
    )
    first_use = np.zeros(costs.shape[1])
    if (is_first.sum() > 1 or (is_first.any() and lazy_starts(loader).height)) and not is_first.all():
        epoch = loader.dispatched["epoch"].to_numpy()
        others = ~is_first & np.isin(epoch, epoch[is_first])
        usual = costs[others if others.any() else ~is_first].mean(axis=0)
        first_use[:SHARED] = (np.percentile(costs[is_first], 40, axis=0) - usual).clip(0)[:SHARED]
        costs[is_first] = (costs[is_first] - first_use).clip(0)
    return first_use

"""A run boiled down to what each batch costs, in a size that replays in milliseconds."""

from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from looptrace.analysis.evidence import BLOCKED, LENGTH
from looptrace.analysis.intervals import Shares
from looptrace.analysis.measurements import Measurements
from looptrace.analysis.replay.machine import Work

BATCH = ("epoch", "batch")
SPREAD = "spread"
"""No library has this setting. It stands for rewriting a stream or a source so that all workers share it."""
_MOST_EPOCHS = 6
_STRETCHES = 8


@dataclass(frozen=True)
class Workload:
    """`costs` maps each stage to an array with a row per delivered batch, in the columns of `Work`."""

    batches: pl.DataFrame
    """epoch, batch, size and worker_id, in the order that they were dispatched."""
    costs: dict[str, Shares]
    once: dict[str, Work] = field(default_factory=dict)
    """Costs that come with a worker or an epoch, not with a batch."""
    assumed: frozenset[str] = frozenset()
    """The stages that this run did not have, whose costs are typical figures."""

    def scaled(self, stage: str, factor: float | Shares) -> "Workload":
        if stage in self.once:
            return replace(self, once={**self.once, stage: self.once[stage].times(float(factor))})
        return self.with_costs(stage, self.costs[stage] * np.reshape(factor, (-1, 1)))

    def with_costs(self, stage: str, costs: Shares) -> "Workload":
        return replace(self, costs={**self.costs, stage: costs})


@dataclass(frozen=True)
class Epoch:
    """The batches that stand for one epoch in a replay."""

    stages: dict[str, list[Work]]
    workers: list[int | None]
    """Who built each in the recorded run."""
    left_out: int
    """Batches that are taken to come at the pace of those replayed."""
    weight: float
    """How many of the run's epochs this one stands for."""

    def __len__(self) -> int:
        return len(self.workers)


def abridge(workload: Workload, budget: int) -> list[Epoch]:
    """The first epoch and a few later ones, each cut to stretches from all along it."""
    epoch_of = workload.batches["epoch"].to_numpy()
    starts = np.flatnonzero(np.diff(epoch_of, prepend=epoch_of[0] - 1)).tolist()
    bounds = list(zip(starts, [*starts[1:], len(epoch_of)], strict=True))
    later = bounds[1:]
    kept = int(np.clip(budget * len(later) // max(len(epoch_of) - bounds[0][1], 1), 1, _MOST_EPOCHS - 1))
    groups = [
        bounds[:1],
        *(later[part[0] : part[-1] + 1] for part in np.array_split(range(len(later)), kept) if len(part)),
    ]
    return [_stand_in(workload, group, budget) for group in groups]


def _stand_in(workload: Workload, epochs: list[tuple[int, int]], budget: int) -> Epoch:
    first, last = max(epochs, key=lambda bounds: bounds[1] - bounds[0])
    rows = np.arange(first, last)
    if len(rows) > budget:
        length = budget // _STRETCHES
        starts = np.linspace(first, last - length, _STRETCHES).astype(int)
        rows = (starts[:, None] + np.arange(length)).ravel()
    everything = slice(epochs[0][0], epochs[-1][1])
    stages = {}
    for stage, costs in workload.costs.items():
        # Rare slow batches fall in or out of the stretches by chance, so restore the true mean.
        chosen, mean = costs[rows], np.einsum("ij->j", costs[everything]) / len(costs[everything])
        found = chosen.mean(axis=0)
        restored = np.where(found > 0, chosen * mean / np.where(found > 0, found, 1), mean)
        stages[stage] = [Work(*row) for row in restored.tolist()]
    workers = workload.batches["worker_id"].gather(rows).to_list()
    return Epoch(
        stages, workers, int(last - first - len(rows)), float((everything.stop - everything.start) / (last - first))
    )


def extended(epoch: Epoch, seconds: float, deliveries: list[float]) -> float:
    """An epoch's replayed time, with the batches that were left out and the epochs that it stands for."""
    if epoch.left_out:
        # The pace is taken where the pipeline was neither filling nor draining.
        margin = len(deliveries) // 8
        steady = deliveries[margin : len(deliveries) - margin]
        seconds += epoch.left_out * float(np.polyfit(np.arange(len(steady)), steady, 1)[0])
    return seconds * epoch.weight


def delivered_batches(run: Measurements) -> pl.DataFrame:
    return run.delivered.select(*BATCH, "size", "worker_id").sort(BATCH)


def costs_of(
    batches: pl.DataFrame, spans: pl.DataFrame, cpu: pl.Expr | None = None, blocked: pl.Expr = BLOCKED
) -> Shares:
    """Each batch's part of `spans`. What belongs to no one batch is spread over all."""
    spans = spans.drop_nulls("cpu").select(*BATCH, cpu=pl.col("cpu") if cpu is None else cpu, blocked=blocked)
    sums = spans.drop_nulls(BATCH).group_by(BATCH).sum()
    own = batches.select(BATCH).join(sums, on=BATCH, how="left", maintain_order="left").select("cpu", "blocked")
    loose = spans.filter(pl.col("batch").is_null()).select("cpu", "blocked").sum()
    costs = np.zeros((batches.height, len(Work._fields)))
    costs[:, :2] = (own.fill_null(0).to_numpy() + loose.to_numpy() / batches.height).clip(0) / 1e9
    return costs


def loading_costs(run: Measurements, batches: pl.DataFrame, fetches: pl.DataFrame) -> Shares:
    """What fetching costs once the effects of a crowd are taken out."""
    costs = costs_of(batches, fetches)
    if run.cores.helpers > 0.05 * run.cores.loading:
        helpers = costs_of(batches, fetches, pl.col("process_cpu") - pl.col("cpu"))[:, 0]
        costs[:, 3] = helpers
        if run.cores.are_full:  # it was waiting for them, and they for cores
            costs[:, 1] -= np.minimum(costs[:, 1], helpers * run.worker_count)
    if throttled := run.growth("throttled", None, run.in_epochs):  # a cgroup's pauses look like being blocked
        share = min(1.0, throttled / 1e9 / run.seconds)
        costs[:, 1] = (costs[:, 1] - share * costs_of(batches, fetches, LENGTH)[:, 0]).clip(0)
    if run.fetches_in_detail:  # those batches have no cost of their own, and take the usual one
        is_known = costs.any(axis=1)
        costs[~is_known] = costs[is_known].mean(axis=0) if is_known.any() else 0
    if run.resource and fetches["worker_id"].null_count() == 0:
        costs[:, 2], costs[:, 1] = run.resource.alone * batches["size"].to_numpy(), 0
    return costs


def step_costs(run: Measurements, batches: pl.DataFrame, known_cpu: float) -> Shares:
    """`known_cpu` is the seconds of the main process's CPU time that other stages account for."""
    costs = costs_of(batches, run.of_kind("step").drop_nulls("batch"))
    process_cpu = (run.growth("cpu", run.main.id, run.in_epochs) or 0) / 1e9
    # The rest is the step's own thread pool, if it stands out from the noise of sampling.
    helpers = process_cpu - known_cpu - costs[:, 0].sum()
    if helpers > 0.1 * run.seconds and costs[:, 0].sum() > 0.05 * run.seconds:
        costs[:, 3] = helpers * costs[:, 0] / costs[:, 0].sum()
    return costs


def uniform(batches: pl.DataFrame, work: Work) -> Shares:
    return np.tile(np.array(work), (batches.height, 1))

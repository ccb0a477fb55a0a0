"""What a training loop did and what its batches cost, cut down to a fair sample for simulations to act out."""

import numpy as np
import polars as pl

from looptrace.profile.graph import CPU, HELPERS
from looptrace.profile.workload import Array, BatchCosts, DeviceSteps, EpochEdges, Period, Steps
from looptrace.read.intervals import Intervals
from looptrace.read.stretches import sample_weights
from looptrace.reduce.caches import find_cache, repeats
from looptrace.reduce.cores import cores_of
from looptrace.reduce.costs import stage_costs
from looptrace.reduce.device import is_timed_on_the_device
from looptrace.reduce.phases import phases_of
from looptrace.reduce.sums import LENGTH, seconds_in
from looptrace.reduce.trace import LoaderTrace

_BLOCK, _MOST_BLOCKS = 64, 50


def sample_loop(loaders: list[LoaderTrace], group: int) -> tuple[Steps, list[BatchCosts]]:
    """For the loaders of one loop: its steps, and each loader's batches in those steps."""
    steps = _all_steps(loaders, group)
    blocks, block = np.unique(steps.number // _BLOCK, return_inverse=True)
    is_certain = np.zeros(len(blocks), bool)
    is_certain[block[[*np.unique(steps.loader, return_index=True)[1], -1]]] = True  # each loader's start, and the end
    sizes, seconds = np.bincount(block, steps.weight), np.bincount(block, steps.weight * steps.length)
    steps.weight = steps.weight * sample_weights(blocks, sizes, seconds, _MOST_BLOCKS, is_certain)[block]
    steps, costs = steps.take(steps.weight > 0), []
    for place, loader in enumerate(loaders):
        own = steps.loader == place
        costs.append(_batch_costs(loader, steps.row[own], steps.weight[own]))
        steps.row[own] = np.arange(own.sum())
    return steps, costs


def _all_steps(loaders: list[LoaderTrace], group: int) -> Steps:
    lines = pl.concat(_own_steps(loader, place, loaders) for place, loader in enumerate(loaders)).sort("got")
    passes = Intervals.union(loader.passes for loader in loaders)
    stepping = passes - Intervals.union(loader.waiting for loader in loaders)
    got, asked, end = lines["got"].to_numpy(), lines["asked"].to_numpy(), passes.end[-1]
    step = stepping.covering(got, np.append(got[1:], max(end, got[-1]))) / 1e9
    # A wait begins where the step before it ends, or where an epoch does if that is later.
    epochs = np.sort(np.concatenate([loader.epochs["start"].to_numpy() for loader in loaders]))
    earliest = epochs[np.minimum(np.searchsorted(epochs, np.append(0, got[:-1])), len(epochs) - 1)]
    since = np.where(earliest >= np.append(0, got[:-1]), np.minimum(earliest, asked), asked)
    lines = lines.with_columns(left=pl.min_horizontal("left", pl.col("asked").shift(-1)).fill_null(pl.col("got")))
    left = lines["left"].to_numpy()
    return Steps(
        loaders=[loader.name for loader in loaders],
        group=group,
        number=lines["advance"].cum_sum().to_numpy() - 1 + sum(loader.joined_at or 0 for loader in loaders),
        weight=lines["weight"].to_numpy(),
        loader=lines["place"].to_numpy(),
        row=lines["row"].to_numpy(),
        got=got,
        left=left,
        length=passes.covering(since, np.append(since[1:], max(end, since[-1]))) / 1e9,
        work=_step_work(lines["cpu"].to_numpy() * step, lines["blocked"].to_numpy() * step, loaders, passes),
        periods=np.column_stack([_periods(loader, got, left) for loader in loaders]),
        device=_device_steps(lines, loaders) if any(map(is_timed_on_the_device, loaders)) else None,
    )


def _own_steps(loader: LoaderTrace, place: int, loaders: list[LoaderTrace]) -> pl.DataFrame:
    """`advance` is how many batches this loader has given since its step before, which may not have been read."""
    firsts = loader.epochs["batches"].cum_sum() - loader.epochs["batches"]
    number = (
        loader.dispatched["epoch"].replace_strict(loader.epochs["epoch"], firsts, default=0) + loader.dispatched["turn"]
    )
    columns = "loader", "epoch", "batch", "weight"
    return loader.delivered.select(*columns, asked="wait_start", got="wait_end", left="step_end").with_columns(
        row=pl.int_range(pl.len(), dtype=pl.Int32),
        place=pl.lit(place, pl.Int16),
        advance=number.diff().fill_null(1).clip(1).cast(pl.Int64),
        **_step_shares(loader, loaders),
    )


def _periods(loader: LoaderTrace, got: Array, left: Array) -> Array:
    holds = {
        Period.IN_A_PASS: loader.passes.holds(got),
        Period.WARM_UP: loader.warm_up.holds(left),
        Period.RECURRING: loader.recurring.holds(got),
        Period.STEADY: loader.steady.holds(got),
    }
    return np.asarray(sum(period.value * is_in for period, is_in in holds.items()), np.uint8)


def _step_shares(loader: LoaderTrace, loaders: list[LoaderTrace]) -> dict[str, pl.Series]:
    """Of each step's own time, on the CPU and blocked. A step's span also holds its calls to other loaders."""
    steps = loader.of_kind("step").drop_nulls(["cpu", "batch"]).sort("start")
    calls = pl.concat(other.calls for other in loaders).drop_nulls("cpu").sort("start")
    first, last = (np.searchsorted(calls["start"].to_numpy(), steps[edge].to_numpy()) for edge in ("start", "end"))

    def own(part: pl.Expr) -> pl.Expr:
        running = np.append(0, calls.select(part).to_series().to_numpy().cumsum())
        return (part - pl.Series(running[last] - running[first])).clip(0)

    parts = {"cpu": own(pl.col("cpu")), "queued": own(pl.col("queued").fill_null(0)), "length": own(LENGTH)}
    sums = steps.select("epoch", "batch", **parts).group_by("epoch", "batch").sum()
    steps = loader.delivered.select("epoch", "batch").join(
        sums, on=["epoch", "batch"], how="left", maintain_order="left"
    )
    cpu, queued = (
        (pl.col(name) / pl.col("length")).fill_nan(None).fill_null(pl.col(name).sum() / pl.col("length").sum())
        for name in ("cpu", "queued")
    )
    cpu, queued = cpu.fill_nan(0).clip(0, 1), queued.fill_nan(0)
    return steps.select(cpu=cpu, blocked=(1 - cpu - queued - loader.model.steps_gil_wait).clip(0)).to_dict()


def _step_work(cpu: Array, blocked: Array, loaders: list[LoaderTrace], passes: Intervals) -> Array:
    """What the process used beyond all that is known is the step's own thread pool, if it stands out from noise."""
    first, stepping = loaders[0], float(cpu.sum())
    known = stepping + sum(seconds_in(loader.calls, pl.col("cpu")) for loader in loaders)
    for loader in loaders:
        graph = loader.model.graph
        is_prefetched = any(stage.runs_on == "prefetcher" for stage in graph)
        for stage in (stage for stage in graph if stage.runs_on not in ("processes", "sender")):
            work = stage_costs(loader)[stage.name].work.mean(axis=0) * loader.delivered.height
            known += work[HELPERS] + work[CPU] * (is_prefetched or stage.runs_on in ("threads", "pool"))
    unknown = (first.gauges.growth("cpu", first.main.id, passes) or 0) / 1e9 - known
    stands_out = unknown >= 0.1 * passes.seconds and stepping >= 0.05 * passes.seconds
    helpers = cpu * (unknown / stepping if stands_out else 0)
    # With the cores full, the step waited for its helpers while they waited for cores, which is no cost of its own.
    crowding = first.model.worker_count * cores_of(first).are_full * helpers
    return np.column_stack([cpu, (blocked - crowding).clip(0), 0 * cpu, helpers])


def _device_steps(lines: pl.DataFrame, loaders: list[LoaderTrace]) -> DeviceSteps:
    address = ["loader", "epoch", "batch"]
    steps = pl.concat(loader.of_kind("device_step") for loader in loaders).unique(address)
    steps = steps.select(*address, began="start", done="end", device=pl.col("value") / 1e9)
    lines = lines.join(steps, on=address, how="left", maintain_order="left")
    is_known = pl.col("device").is_not_null() & (pl.col("left") > pl.col("got"))
    usual = pl.when(is_known).then("device").median().over("loader").fill_null(0)
    lines = lines.with_columns(device=pl.when(is_known).then("device").otherwise(usual))
    seconds, left = lines["device"].to_numpy(), lines["left"].to_numpy()
    began, done = _device_edges(lines)
    reached = np.clip(np.searchsorted(began, left, "right") - 1, 0, np.arange(lines.height))
    share = np.clip((left - began[reached]) / np.maximum(1, (done - began)[reached]), 0, 1)
    behind = (np.arange(lines.height) - reached).astype(np.int32)
    return DeviceSteps(began=began, done=done, seconds=seconds, behind=behind, lead=share * seconds[reached])


def _device_edges(lines: pl.DataFrame) -> tuple[Array, Array]:
    """When each step began and ended on the device.

    Some were not timed, such as those still queued as the job ended. Each of those takes the usual time, from when it
    was launched or the one before it ended.
    """
    began, done = (lines[edge].fill_null(0).to_numpy().copy() for edge in ("began", "done"))
    got, lengths = lines["got"].to_numpy(), (lines["device"] * 1e9).cast(pl.Int64).to_numpy()
    next_timed = lines["began"].fill_null(strategy="backward").fill_null(np.iinfo(np.int64).max).to_numpy()
    for step in np.flatnonzero(lines["began"].is_null().to_numpy()).tolist():
        began[step] = min(max(got[step], done[step - 1] if step else 0), next_timed[step])
        done[step] = min(began[step] + lengths[step], next_timed[step])
    return np.maximum.accumulate(began), np.maximum.accumulate(done)


def _batch_costs(loader: LoaderTrace, rows: Array, weight: Array) -> BatchCosts:
    batches = loader.dispatched[rows]
    epoch, turn, count = (batches[name].to_numpy() for name in ("epoch", "turn", "batches"))
    drains = np.isin(epoch, loader.epochs.filter("exhausted")["epoch"].to_numpy())
    repeated, loads = (each[rows] for each in repeats(loader)) if find_cache(loader) else (np.empty(0), np.empty(0))
    phase_ends = [phase.end for phase in phases_of(loader)]
    return BatchCosts(
        stages={
            name: cost._replace(work=cost.work[rows]) if len(cost.work) > 1 else cost
            for name, cost in stage_costs(loader).items()
        },
        epochs=_epoch_edges(loader, epoch, np.union1d([0], np.flatnonzero(turn == 0))),
        weight=weight,
        worker=batches["worker_id"].fill_null(-1).to_numpy(),
        phase=np.searchsorted(phase_ends, loader.delivered["wait_end"].to_numpy()[rows]).astype(np.uint8),
        is_first_epoch=epoch == epoch[0],
        turn=turn.astype(np.int32),
        left_in_epoch=np.where(drains, count - turn, np.inf),
        repeated=repeated,
        earlier_loads=loads,
    )


def _epoch_edges(loader: LoaderTrace, epoch: Array, first_rows: Array) -> list[EpochEdges]:
    loaded_ahead = set(loader.batches.filter(~pl.col("delivered"))["epoch"])
    epochs = loader.epochs.with_columns(is_followed=loader.passes.holds(loader.epochs["end"].to_numpy() + 1))
    epochs = epochs.filter(pl.col("epoch").is_in(np.unique(epoch).tolist()))
    known = {row["epoch"]: row for row in epochs.iter_rows(named=True)}
    edges = []
    for first, end in zip(first_rows.tolist(), [*first_rows[1:], len(epoch)], strict=True):
        beginning, ending = known[epoch[first]], known[epoch[end - 1]]
        has_more = not ending["exhausted"] and (ending["epoch"] in loaded_ahead or not loader.workers)
        awaits_shutdown, was_under_way = ending["exhausted"] or ending["is_followed"], loader.joined_at is not None
        edges.append(
            EpochEdges(first, beginning["start"], has_more, awaits_shutdown, was_under_way and not epoch[first])
        )
    return edges

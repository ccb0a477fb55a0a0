"""What a training loop did, as a script to act out again: a line for each batch that it took, from any loader."""

import functools
import operator

import numpy as np
import polars as pl

from looptrace.analysis.costs import CPU, HELPERS, recorded_costs
from looptrace.analysis.machine import cores_of
from looptrace.analysis.simulate.device_queue import with_device
from looptrace.model.intervals import Intervals
from looptrace.model.trace import LENGTH, LoaderTrace, seconds_in

_TOGETHER_NS = 2_000_000  # how far apart ranks may leave a meeting


def write_script(loaders: list[LoaderTrace]) -> pl.DataFrame:
    """For loaders of one loop. A line has the loader's id, its `row` and `epoch`; when the loop `asked` for the batch,
    `got` it and `left` the step; the line's `length`; and the step's cpu, blocked and helpers, in seconds."""
    lines = pl.concat(
        loader.delivered.select("loader", "batch", asked="wait_start", got="wait_end", left="step_end")
        .with_columns(epoch=loader.dispatched["epoch"], **_step_shares(loader, loaders))
        .with_row_index("row")
        for loader in loaders
    ).sort("got")
    passes = functools.reduce(operator.or_, (loader.passes for loader in loaders))
    stepping = passes - functools.reduce(operator.or_, (loader.waiting for loader in loaders))
    got, asked, end = lines["got"].to_numpy(), lines["asked"].to_numpy(), passes.end[-1]
    step = stepping.covering(got, np.append(got[1:], max(end, got[-1]))) / 1e9
    # A line begins where the step before it ends, or where an epoch does if that is later.
    epochs = np.sort(np.concatenate([loader.epochs["start"].to_numpy() for loader in loaders]))
    earliest = epochs[np.minimum(np.searchsorted(epochs, np.append(0, got[:-1])), len(epochs) - 1)]
    since = np.where(earliest >= np.append(0, got[:-1]), np.minimum(earliest, asked), asked)
    lines = lines.with_columns(
        left=pl.min_horizontal("left", pl.col("asked").shift(-1)).fill_null(pl.col("got")),
        length=passes.covering(since, np.append(since[1:], max(end, since[-1]))) / 1e9,
        cpu=pl.col("cpu") * step,
        blocked=pl.col("blocked") * step,
    )
    return with_device(_with_helpers(lines, loaders, passes), loaders)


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
    return steps.select(cpu=cpu, blocked=(1 - cpu - queued).clip(0)).to_dict()


def _with_helpers(lines: pl.DataFrame, loaders: list[LoaderTrace], passes: Intervals) -> pl.DataFrame:
    """What the process used beyond all that is known is the step's own thread pool, if it stands out from noise."""
    first, stepping = loaders[0], float(lines["cpu"].sum())
    known = stepping + sum(seconds_in(loader.calls, pl.col("cpu")) for loader in loaders)
    for loader in loaders:
        is_relayed = any(stage.runs_on == "prefetcher" for stage in loader.graph)
        for stage in (stage for stage in loader.graph if stage.runs_on not in ("processes", "sender")):
            costs = recorded_costs(loader).batches[stage.name]
            known += costs[:, HELPERS].sum() + costs[:, CPU].sum() * (
                is_relayed or stage.runs_on in ("threads", "pool")
            )
    helpers = (first.gauges.growth("cpu", first.main.id, passes) or 0) / 1e9 - known
    if helpers < 0.1 * passes.seconds or stepping < 0.05 * passes.seconds:
        return lines.with_columns(helpers=0.0)
    lines = lines.with_columns(helpers=pl.col("cpu") * helpers / stepping)
    crowd = first.worker_count * cores_of(first).are_full  # it waited for its helpers while they waited for cores
    return lines.with_columns(blocked=(pl.col("blocked") - crowd * pl.col("helpers")).clip(0))


def with_meetings(scripts: list[pl.DataFrame]) -> list[pl.DataFrame]:
    """Adds `meets` to the steps in which these ranks waited for each other, and `held`, for how long.

    Ranks that meet are all inside the step at one moment, and leave it together however far apart they came. On GPUs
    it is the devices that do so, while the hosts may run on.
    """
    count = min(script.height for script in scripts)
    on_devices = all("device" in script.columns for script in scripts)
    names = ("began", "done", "device") if on_devices else ("got", "left", "blocked")
    got, left, blocked = (np.array([script[name].to_numpy()[:count] for script in scripts]) for name in names)
    came, went = np.ptp(got, axis=0), np.ptp(left, axis=0)
    overlaps, is_telling = left.min(axis=0) > got.max(axis=0), came > 2 * _TOGETHER_NS
    has_waited = np.ptp(blocked, axis=0) * 1e9 > came / 2
    meets = overlaps & is_telling & has_waited & (went < np.maximum(_TOGETHER_NS, came / 3))
    if meets.sum() < 2:
        meets[:] = False
    elif meets.sum() > is_telling.sum() / 2 and overlaps.mean() > 0.9:  # so they also meet when they come together
        meets = overlaps
    held = (blocked - blocked.min(axis=0)) * meets
    return [
        script.with_columns(meets=np.pad(meets, padding), held=np.pad(own, padding)).with_columns(
            (pl.col(["device", "lead"] if on_devices else ["blocked"]) - pl.col("held")).clip(0)
        )
        for script, own in zip(scripts, held, strict=True)
        for padding in [(0, script.height - count)]
    ]

"""Splits the life of each worker and operator thread among the things that it can be doing."""

from dataclasses import dataclass

import polars as pl

from looptrace.model.intervals import UNEXPLAINED, Intervals, charge, total
from looptrace.model.trace import BLOCKED, LENGTH, LoaderTrace, memoised

STATES = ("start-up", "running", "waiting for a core", "blocked", "hand-off", "idle", UNEXPLAINED)
START_UP, RUNNING, QUEUED, IS_BLOCKED, HAND_OFF, IDLE, _ = STATES

_WORK_SHARES = {
    RUNNING: (pl.col("cpu") / LENGTH).fill_null(0),
    QUEUED: (pl.col("queued") / LENGTH).fill_null(0),
    IS_BLOCKED: (BLOCKED / LENGTH).fill_null(0),
    UNEXPLAINED: pl.col("cpu").is_null(),
}


@dataclass(frozen=True)
class Utilisation:
    """A worker's covers every process that had its id, in all epochs."""

    name: str
    role: str
    alive: Intervals
    layers: list[Intervals]
    otherwise: str = IDLE

    def during(self, time: Intervals | None = None) -> dict[str, float]:
        seconds = charge(self.alive if time is None else self.alive & time, self.layers, self.otherwise)
        return {state: seconds.get(state, 0.0) for state in STATES}


def busy(threads: list[Utilisation], during: Intervals) -> float:
    """How many of them were at work, on average."""
    seconds = total(thread.during(during) for thread in threads)
    return sum(seconds.get(state, 0.0) for state in (RUNNING, QUEUED, IS_BLOCKED)) / max(during.seconds, 1e-9)


@memoised
def workers_busy(loader: LoaderTrace) -> float:
    """The share of the working time for which the workers asked for were loading."""
    return busy(of_workers(loader), loader.working_time) / max(1, loader.worker_count)


@memoised
def of_workers(loader: LoaderTrace) -> list[Utilisation]:
    found = []
    ends = {worker.id: worker.end for worker in loader.workers}
    # Where several stages load, each has workers of its own, with the same ids.
    sources = loader.worker_fetches["source"].unique().to_list() if loader.stage_names else None
    fetches = loader.of_kind("fetch").filter(sources is None or pl.col("source").is_in(sources))
    ids = {worker.worker_id or 0 for worker in loader.workers} | set(loader.worker_fetches["worker_id"].unique())
    for worker_id in sorted(ids):
        is_theirs = pl.col("worker_id") == worker_id
        start_ups = loader.start_ups.filter(is_theirs)
        alive = start_ups.with_columns(end=pl.col("process").replace_strict(ends, return_dtype=pl.Int64))
        layers = [
            Intervals.of(start_ups, START_UP),
            Intervals.of(fetches.filter(is_theirs), _WORK_SHARES),
            Intervals.of(loader.of_kind("serialize", "send").filter(is_theirs), HAND_OFF),
        ]
        if loader.deals_batches:  # in a queue that workers share, a task is nobody's until it is taken
            pending = loader.delivered.filter(is_theirs).select(start="dispatch_end", end="fetch_start")
            layers.append(Intervals.of(pending.filter(LENGTH > 0), UNEXPLAINED))
        found.append(
            Utilisation(
                f"worker {worker_id}", "worker", Intervals.of(alive) if alive.height else loader.in_epochs, layers
            )
        )
    return found


@memoised
def of_operator_threads(loader: LoaderTrace) -> list[Utilisation]:
    """Their wait for a core is known only in total, from the launcher's samples."""
    lanes = loader.operator_threads()
    if lanes.is_empty() or loader.epochs.is_empty():
        return []
    alive = Intervals.between([(loader.epochs["start"][0], loader.epochs["end"][-1])])
    has_tasks = loader.of_kind("operator_task").height > 0
    found = []
    for lane in lanes.sort("thread_index", nulls_last=True).iter_rows(named=True):
        if has_tasks or not lane["in_pool"]:
            work = loader.of_kind("operator_task", "decode").filter(pl.col("lane") == lane["lane"])
            off_core = (work.select(LENGTH.sum()).item() or 0) - (work["cpu"].sum() or 0)
            queued_share = min(1.0, (lane["queued"] or 0) / off_core) if off_core else 0.0
            layer = Intervals.of(work.with_columns(queued=(LENGTH - pl.col("cpu")) * queued_share), _WORK_SHARES)
        else:
            layer = _sampled_work(loader, lane["tid"])
        found.append(Utilisation(lane["name"], "operator", alive, [layer], IDLE if has_tasks else UNEXPLAINED))
    return found


def _sampled_work(loader: LoaderTrace, tid: int) -> Intervals:
    """Between two samples, only the share of the time that the thread ran is known."""
    readings = loader.gauges.readings("thread_cpu", loader.main.id).filter(pl.col("tid") == tid)
    stretches = readings.select(start=pl.col("time").shift(), end="time", cpu=pl.col("value").diff())
    running = (pl.col("cpu") / LENGTH).clip(0, 1)
    return Intervals.of(stretches, {RUNNING: running, UNEXPLAINED: 1 - running})

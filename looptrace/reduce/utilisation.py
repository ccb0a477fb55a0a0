"""Splits the life of each worker and operator thread among the things that it can be doing."""

from dataclasses import dataclass
from functools import cached_property

import polars as pl

from looptrace.profile.evidence import ThreadTime
from looptrace.profile.loader import once_per_loader
from looptrace.profile.waits import UNEXPLAINED
from looptrace.read.intervals import Intervals, Shares, charged_pieces, total
from looptrace.read.stretches import Stretches
from looptrace.reduce import gaps
from looptrace.reduce.sums import BLOCKED, LENGTH
from looptrace.reduce.trace import LoaderTrace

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

    @cached_property
    def _pieces(self) -> list[tuple[str, Intervals, Shares]]:
        return list(charged_pieces(self.alive, self.layers, self.otherwise))

    def during(self, time: Intervals, read: Stretches) -> dict[str, float]:
        """Seconds by state, for the whole run."""
        seconds = dict.fromkeys(STATES, 0.0)
        for state, pieces, share in self._pieces:
            seconds[state] += (
                float(time.covering(pieces.start, pieces.end) @ (share * read.weight_at(pieces.start))) / 1e9
            )
        return seconds


def busy(loader: LoaderTrace, threads: list[Utilisation], during: Intervals) -> float:
    """How many of them were at work, on average."""
    read = loader.capture.stretches
    seconds = total(thread.during(during, read) for thread in threads)
    return sum(seconds.get(state, 0.0) for state in (RUNNING, QUEUED, IS_BLOCKED)) / max(read.seconds(during), 1e-9)


def thread_times(loader: LoaderTrace) -> list[ThreadTime]:
    read = loader.capture.stretches
    return [
        ThreadTime(name=each.name, role=each.role, seconds=gaps.as_seen(loader, each.during(each.alive, read)))
        for each in (*of_workers(loader), *of_operator_threads(loader))
    ]


@once_per_loader
def workers_busy(loader: LoaderTrace) -> float:
    """The share of the working time for which the workers asked for were loading."""
    return busy(loader, of_workers(loader), loader.working_time) / max(1, loader.model.worker_count)


@once_per_loader
def of_workers(loader: LoaderTrace) -> list[Utilisation]:
    found = []
    ends = {worker.id: worker.end for worker in loader.workers}
    # Where several stages load, each has workers of its own, with the same ids.
    sources = loader.worker_fetches["source"].unique().to_list() if loader.stage_names else None
    fetches = loader.of_kind("fetch").filter(sources is None or pl.col("source").is_in(sources))
    ids = {worker.worker_id or 0 for worker in loader.workers} | set(loader.worker_fetches["worker_id"].unique())
    start_ups = loader.start_ups.with_columns(gone=pl.col("process").replace_strict(ends, return_dtype=pl.Int64))
    starting, alive = (Intervals.by_worker(part, START_UP) for part in (start_ups, start_ups.with_columns(end="gone")))
    layers = [
        starting,
        Intervals.by_worker(fetches, _WORK_SHARES),
        Intervals.by_worker(loader.of_kind("serialize", "send"), HAND_OFF),
    ]
    if loader.model.deals_batches:  # In a queue that workers share, a task is nobody's until it is taken.
        pending = loader.delivered.select("worker_id", start="dispatch_end", end="fetch_start").filter(LENGTH > 0)
        layers.append(Intervals.by_worker(pending, UNEXPLAINED))
    for worker in sorted(ids):
        life = alive.get(worker, loader.in_epochs) & loader.capture.stretches.intervals
        found.append(Utilisation(f"worker {worker}", "worker", life, [own[worker] for own in layers if worker in own]))
    return found


@once_per_loader
def of_operator_threads(loader: LoaderTrace) -> list[Utilisation]:
    """Their wait for a core is known only in total, from the launcher's samples."""
    lanes = loader.operator_threads()
    if lanes.is_empty() or loader.epochs.is_empty():
        return []
    alive = (
        Intervals.between([(loader.epochs["start"][0], loader.epochs["end"][-1])]) & loader.capture.stretches.intervals
    )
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

"""Splits the life of each worker and operator thread among the things that it can be doing."""

from dataclasses import dataclass

import polars as pl

from looptrace.analysis.evidence import BLOCKED, LENGTH, Evidence
from looptrace.analysis.intervals import UNEXPLAINED, Intervals, charge

STATES = ("start-up", "running", "waiting for a core", "blocked", "hand-off", "idle", UNEXPLAINED)
START_UP, RUNNING, QUEUED, IS_BLOCKED, HAND_OFF, IDLE, _ = STATES

_WORK_SHARES = {
    RUNNING: (pl.col("cpu") / LENGTH).fill_null(0),
    QUEUED: (pl.col("queued") / LENGTH).fill_null(0),
    IS_BLOCKED: (BLOCKED / LENGTH).fill_null(0),
    UNEXPLAINED: pl.col("cpu").is_null(),
}


@dataclass(frozen=True)
class Life:
    """A worker's covers every process that had its id, in all epochs."""

    name: str
    role: str
    alive: Intervals
    layers: list[Intervals]
    otherwise: str = IDLE

    def during(self, time: Intervals | None = None) -> dict[str, float]:
        seconds = charge(self.alive if time is None else self.alive & time, self.layers, self.otherwise)
        return {state: seconds.get(state, 0.0) for state in STATES}


def working(seconds: dict[str, float]) -> float:
    return seconds[RUNNING] + seconds[QUEUED] + seconds[IS_BLOCKED]


def worker_lives(evidence: Evidence) -> list[Life]:
    lives = []
    ends = {worker.id: worker.end for worker in evidence.workers}
    for worker_id in sorted({worker.worker_id or 0 for worker in evidence.workers}):
        is_theirs = pl.col("worker_id") == worker_id
        start_ups = evidence.start_ups.filter(is_theirs)
        alive = start_ups.with_columns(end=pl.col("process").replace_strict(ends, return_dtype=pl.Int64))
        layers = [
            Intervals.of(start_ups, START_UP),
            Intervals.of(evidence.of_kind("fetch").filter(is_theirs), _WORK_SHARES),
            Intervals.of(evidence.of_kind("serialize", "send").filter(is_theirs), HAND_OFF),
        ]
        if not evidence.is_dali:  # DALI's workers share one queue, so a task is nobody's until it is taken
            pending = evidence.delivered.filter(is_theirs).select(start="dispatch_end", end="fetch_start")
            layers.append(Intervals.of(pending.filter(LENGTH > 0), UNEXPLAINED))
        lives.append(Life(f"worker {worker_id}", "worker", Intervals.of(alive), layers))
    return lives


def pool_lives(evidence: Evidence) -> list[Life]:
    """DALI's `num_threads` pool. Their wait for a core is known only in total, from the launcher's samples."""
    # With few threads, the decoder works on the executor's thread in place of one of the pool's.
    decodes = pl.col("lane").is_in(evidence.of_kind("decode")["lane"].unique().to_list())
    is_theirs = pl.col("loader") == evidence.loader.id
    lanes = evidence.capture.lanes.filter(is_theirs, (pl.col("role") == "dali-pool") | decodes)
    if lanes.is_empty() or evidence.epochs.is_empty():
        return []
    alive = Intervals.between([(evidence.epochs["start"][0], evidence.epochs["end"][-1])])
    has_tasks = evidence.of_kind("operator_task").height > 0
    lives = []
    for lane in lanes.sort("thread_index", nulls_last=True).iter_rows(named=True):
        if has_tasks or lane["role"] != "dali-pool":
            work = evidence.of_kind("operator_task", "decode").filter(pl.col("lane") == lane["lane"])
            off_core = (work.select(LENGTH.sum()).item() or 0) - (work["cpu"].sum() or 0)
            queued_share = min(1.0, (lane["queued"] or 0) / off_core) if off_core else 0.0
            layer = Intervals.of(work.with_columns(queued=(LENGTH - pl.col("cpu")) * queued_share), _WORK_SHARES)
        else:
            layer = _sampled_work(evidence, lane["tid"])
        lives.append(Life(lane["name"], "operator", alive, [layer], IDLE if has_tasks else UNEXPLAINED))
    return lives


def _sampled_work(evidence: Evidence, tid: int) -> Intervals:
    """Between two samples, only the share of the time that the thread ran is known."""
    readings = evidence.readings("thread_cpu", evidence.main.id).filter(pl.col("tid") == tid)
    stretches = readings.select(start=pl.col("time").shift(), end="time", cpu=pl.col("value").diff())
    running = (pl.col("cpu") / LENGTH).clip(0, 1)
    return Intervals.of(stretches, {RUNNING: running, UNEXPLAINED: 1 - running})

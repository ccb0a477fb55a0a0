"""How many cores a loader had, and what used them."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from looptrace.analysis.evidence import LENGTH, Evidence
from looptrace.analysis.intervals import Intervals

_ACTIVE_THREAD_SHARE = 0.02
_HAND_OFF_THREADS = 2


@dataclass(frozen=True)
class Cores:
    """Amounts are in cores, averaged over the loader's working time."""

    machine: int
    given: float
    """What the job started with, by affinity and cgroup quota."""
    has_quota: bool
    allowed: float
    """What its workers were left with."""
    ranks: int
    """The ranks on this host, which share all of these."""
    loading: float
    """Used by the threads that call the dataset."""
    helpers: float
    """By the workers' other threads, apart from hand-off."""
    own: float
    """By the main process and the workers together."""
    others: float
    """By everything else on the cores that the job was given, and by the hypervisor."""
    compute_threads: float
    """Threads that did real work, per worker."""

    @property
    def free(self) -> float:
        return max(0.0, self.given - self.own - self.others)

    @property
    def are_full(self) -> bool:
        return self.free < max(0.15 * self.given, 0.1) and self.free < 1


def measure_cores(evidence: Evidence) -> Cores:
    capture, time = evidence.capture, evidence.working_time
    machine = evidence.machine
    present = machine.get("cores") or len(evidence.main.cores or ()) or 1
    quota = machine.get("cpu_quota") or present
    given = min(len(machine.get("allowed_cores") or ()) or present, quota)
    affinities = [worker.cores for worker in evidence.workers if worker.cores] or [evidence.main.cores or []]
    allowed = min(len({core for cores in affinities for core in cores}) or given, given)
    if len(set(map(tuple, affinities))) >= max(2, evidence.worker_count):
        allowed = given  # each worker is pinned to cores of its own, as further ones would be

    def used(spans: pl.DataFrame, amount: pl.Expr) -> float:
        spans = spans.filter(LENGTH > 0)
        inside = pl.Series(time.covering(spans["start"].to_numpy(), spans["end"].to_numpy()))
        return float(spans.select((amount * (inside / LENGTH)).sum()).item()) / max(time.seconds * 1e9, 1)

    in_workers = evidence.of_kind("fetch").filter(pl.col("process") != evidence.main.id)
    hand_off = used(evidence.of_kind("serialize", "send"), pl.col("cpu"))
    workers = used(in_workers, pl.max_horizontal("cpu", "process_cpu"))
    loading = used(evidence.of_kind("fetch"), pl.col("cpu"))
    # The loop's spans are exact but miss the process's other threads. Samples see all, but coarsely.
    loop = used(evidence.of_kind("wait", "step"), pl.col("cpu")) + used(_operator_work(evidence), pl.col("cpu"))
    sampled_workers = sum(_rate(evidence, "cpu", worker.id, time) for worker in evidence.workers)
    own = max(loop, _rate(evidence, "cpu", evidence.main.id, time)) + max(workers, sampled_workers)
    busy = _rate(evidence, "machine_busy", None, time) + _rate(evidence, "machine_stolen", None, time)
    # Under a quota, what runs outside the cgroup takes nothing from the job until the machine is full.
    spare = (len(machine.get("allowed_cores") or ()) or present) - given
    hosts = [capture.processes[loader.process] for loader in capture.loaders]
    return Cores(
        machine=present,
        given=given,
        has_quota=quota <= given < present,
        allowed=allowed,
        ranks=len({process.rank for process in hosts if process.host == evidence.main.host}),
        loading=loading,
        helpers=max(0.0, workers - used(in_workers, pl.col("cpu")) - 2 * hand_off),
        own=min(own, given),
        others=min(max(0.0, busy - own - spare), max(0.0, given - own)),
        compute_threads=_compute_threads(evidence),
    )


def _operator_work(evidence: Evidence) -> pl.DataFrame:
    return evidence.of_kind("operator", "operator_setup", "operator_task", "read")


def _rate(evidence: Evidence, gauge: str, process: int | None, time: Intervals) -> float:
    return (evidence.growth(gauge, process, time) or 0.0) / max(time.seconds * 1e9, 1)


def _compute_threads(evidence: Evidence) -> float:
    lanes = evidence.capture.lanes.filter(
        pl.col("process").is_in([worker.id for worker in evidence.workers]), pl.col("role") != "feeder"
    ).drop_nulls("cpu")
    is_active = pl.col("cpu") > _ACTIVE_THREAD_SHARE * pl.col("cpu").max()
    seen = lanes.group_by("process").agg(active=is_active.sum())["active"].to_list()
    declared = [worker.compute_threads or 1 for worker in evidence.workers]
    # Threads that came and went one after another never competed.
    counts = [evidence.readings("threads", worker.id)["value"].to_numpy() for worker in evidence.workers]
    at_once = max((np.percentile(count, 75) - _HAND_OFF_THREADS for count in counts if len(count)), default=np.inf)
    # A thread that hands its work to others only waits for them.
    return float(max(min(max(seen, default=1), at_once) - 1, *declared, 1))

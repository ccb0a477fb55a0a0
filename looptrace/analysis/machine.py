"""How many cores a loader had, and what used them."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from looptrace.model.intervals import Intervals
from looptrace.model.trace import LENGTH, LoaderTrace, memoised, seconds_in, share_of

_ACTIVE_THREAD_SHARE = 0.02
_HAND_OFF_THREADS = 2
_A_LARGE_PART, _MUCH_QUEUEING = 0.3, 0.15
_SIBLING = 0.25  # what a core's second hyperthread adds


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
    """Those that share these cores."""
    ranks_on_host: int
    loading: float
    """Used by the threads that call the dataset."""
    helpers: float
    """By those threads' helpers, apart from hand-off."""
    own: float
    """By the main process and all its workers together."""
    others: float
    """By everything else on the cores that the job was given, and by the hypervisor."""
    compute_threads: float
    """Threads that did real work, per worker."""

    physical: int | None = None
    """How many of the cores that it may run on are not another's hyperthread."""
    logical: int = 1
    stolen: float = 0.0
    """The hypervisor's part of `others`."""
    programs: float = 0.0
    """The part of `others` that is neither the hypervisor's nor any of this job's processes'."""

    def worth(self, cores: float, busy: float) -> float:
        """What so many cores would give, in cores as fast as they were when `busy` were in use."""
        physical = (self.physical or self.logical) * max(1.0, cores / self.logical)

        def throughput(threads: float) -> float:
            return min(threads, physical) + _SIBLING * max(0.0, threads - physical)

        return throughput(cores) * (busy / throughput(busy) if busy else 1)

    @property
    def free(self) -> float:
        return max(0.0, self.worth(self.given, self.own + self.others) - self.own - self.others)

    @property
    def are_full(self) -> bool:
        """A scheduler never fills the last core of a few, or the last twentieth of many."""
        return self.free < max(0.1, min(0.15 * self.given, 1), 0.05 * self.given)


@memoised
def cores_of(loader: LoaderTrace) -> Cores:
    time, machine = loader.working_time, loader.machine
    present = machine.get("cores") or len(loader.main.cores or ()) or 1
    quota = machine.get("cpu_quota") or present
    given = min(len(machine.get("allowed_cores") or ()) or present, quota)
    affinities = [worker.cores for worker in loader.workers if worker.cores] or [loader.main.cores or []]
    allowed = min(len({core for cores in affinities for core in cores}) or given, given)
    if len(set(map(tuple, affinities))) >= max(2, loader.worker_count):
        allowed = given  # each worker is pinned to cores of its own, as further ones would be

    def used(spans: pl.DataFrame, amount: pl.Expr) -> float:
        spans = spans.filter(LENGTH > 0)
        return seconds_in(spans, amount * (time.inside(spans) / LENGTH)) / max(time.seconds, 1e-9)

    in_workers = loader.of_kind("fetch").filter(pl.col("process") != loader.main.id)
    hand_off = used(loader.of_kind("serialize", "send"), pl.col("cpu"))
    workers = used(in_workers, pl.max_horizontal("cpu", "process_cpu"))
    loading = used(loader.of_kind("fetch"), pl.col("cpu"))
    helping = used(loader.of_kind("fetch"), (pl.col("process_cpu") - pl.col("cpu")).clip(0)) * loader.loads_alone
    # The loop's spans are exact but miss the process's other threads. Samples see all, but coarsely.
    loop = used(loader.of_kind("wait", "step"), pl.col("cpu")) + used(_operator_work(loader), pl.col("cpu"))
    sampled_workers = sum(_rate(loader, "cpu", worker.id, time) for worker in loader.workers)
    siblings = (other.worker_fetches for other in loader.others if other.main is loader.main and other.workers)
    own = max(loop, _rate(loader, "cpu", loader.main.id, time)) + max(workers, sampled_workers)
    # Workers that come and go between two of the launcher's visits: starting them, and their exits.
    stopping = used(loader.of_kind("shutdown"), LENGTH) * min(loader.worker_count, given)
    own += max(
        0.0, used(loader.of_kind("worker"), pl.col("cpu") + pl.col("value")) + stopping - max(workers, sampled_workers)
    ) * (len(loader.generations) > 1)
    own += sum(used(fetches, pl.max_horizontal("cpu", "process_cpu")) for fetches in siblings)
    stolen = _rate(loader, "machine_stolen", None, time)
    busy = _rate(loader, "machine_busy", None, time) + stolen
    # Under a quota, what runs outside the cgroup takes nothing from the job until the machine is full.
    logical = len(machine.get("allowed_cores") or ()) or present
    others = max(busy - (logical - given), _rate(loader, "quota_used", None, time)) - own
    neighbours = [each for each in (loader, *loader.others) if each.main.host == loader.main.host]
    sharing = {each.rank: each for each in neighbours if _may_run_on(each) & _may_run_on(loader)}
    if has_quota := quota <= given < present:  # a run without the cgroup's own figure still shows its ranks' use
        others = max(others, sum(_sampled_use(each, time) for rank, each in sharing.items() if rank != loader.rank))
    return Cores(
        machine=present,
        given=given,
        has_quota=has_quota,
        allowed=allowed,
        ranks=len(sharing),
        ranks_on_host=len({each.rank for each in neighbours}),
        loading=loading,
        helpers=max(0.0, helping - 2 * hand_off),
        own=min(own, given),
        others=max(0.0, min(others, given - own)),
        compute_threads=_compute_threads(loader),
        physical=machine.get("physical_cores"),
        logical=logical,
        stolen=stolen,
        programs=0.0 if has_quota else max(0.0, min(others, given - own) - stolen - _rest_of_the_job(loader, time)),
    )


@memoised
def are_held_by_other_programs(loader: LoaderTrace) -> bool:
    """Its loading queues for cores that other programs keep full. More threads could only win some from them."""
    cores = cores_of(loader)
    if not cores.are_full or cores.programs < _A_LARGE_PART * cores.given:
        return False
    work = pl.concat([loader.fetches, _operator_work(loader).filter(pl.col("kind") == "operator_task")])
    running, queued = share_of(work, pl.col("cpu")), share_of(work, pl.col("queued").fill_null(LENGTH - pl.col("cpu")))
    return queued >= _MUCH_QUEUEING and 2 * running >= 1 - running - queued  # work that mostly sleeps needs few cores


def _rest_of_the_job(loader: LoaderTrace, time: Intervals) -> float:
    """Cores used on this machine by the job's other ranks, loaders and helpers."""
    own = {loader.main.id, *(worker.id for worker in loader.workers)}
    first, last = time.start.min(initial=0), time.end.max(initial=0)
    others = (p for p in loader.capture.processes if p.host == loader.main.host and p.id not in own)
    alive = [p.id for p in others if p.start < last and p.end > first]
    readings = loader.capture.readings.filter(pl.col("gauge") == "cpu", pl.col("process").is_in(alive))
    steps = readings.select(
        start=pl.col("time").shift().over("process"), end="time", cpu=pl.col("value").diff().over("process")
    ).filter(LENGTH > 0)
    return seconds_in(steps, pl.col("cpu") * (time.inside(steps) / LENGTH)) / max(time.seconds, 1e-9)


def _may_run_on(loader: LoaderTrace) -> set[int]:
    return set(loader.machine.get("allowed_cores") or [0])


def _sampled_use(loader: LoaderTrace, time: Intervals) -> float:
    return sum(_rate(loader, "cpu", process.id, time) for process in (loader.main, *loader.workers))


def _operator_work(loader: LoaderTrace) -> pl.DataFrame:
    return loader.of_kind("operator", "operator_setup", "operator_task", "read")


def _rate(loader: LoaderTrace, gauge: str, process: int | None, time: Intervals) -> float:
    return (loader.gauges.growth(gauge, process, time) or 0.0) / max(time.seconds * 1e9, 1)


def _compute_threads(loader: LoaderTrace) -> float:
    lanes = loader.capture.lanes.filter(
        pl.col("process").is_in([worker.id for worker in loader.workers]), pl.col("role") != "feeder"
    ).drop_nulls("cpu")
    is_active = pl.col("cpu") > _ACTIVE_THREAD_SHARE * pl.col("cpu").max()
    seen = lanes.group_by("process").agg(active=is_active.sum())["active"].to_list()
    declared = [worker.compute_threads or 1 for worker in loader.workers]
    # Threads that came and went one after another never competed.
    counts = [loader.gauges.readings("threads", worker.id)["value"].to_numpy() for worker in loader.workers]
    at_once = max((np.percentile(count, 75) - _HAND_OFF_THREADS for count in counts if len(count)), default=np.inf)
    # A thread that hands its work to others only waits for them.
    return float(max(min(max(seen, default=1), at_once) - 1, *declared, 1))

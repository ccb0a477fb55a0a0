"""How many cores a loader had, and what used them."""

import numpy as np
import polars as pl

from looptrace.profile.cores import Cores
from looptrace.profile.loader import once_per_loader
from looptrace.read import Process
from looptrace.read.intervals import Intervals
from looptrace.reduce.sums import LENGTH, seconds_in, share_of
from looptrace.reduce.trace import LoaderTrace

_ACTIVE_THREAD_SHARE = 0.02
_HAND_OFF_THREADS = 2
_MUCH_QUEUEING = 0.15


@once_per_loader
def cores_of(loader: LoaderTrace) -> Cores:
    """As far as its own launch shows. The merge of profiles adds the ranks that other launchers ran on its host."""
    time, machine = loader.working_time, loader.machine
    present = machine.get("cores") or len(loader.main.cores or ()) or 1
    quota = machine.get("cpu_quota") or present
    given = min(len(machine.get("allowed_cores") or ()) or present, quota)
    affinities = [worker.cores for worker in loader.workers if worker.cores] or [loader.main.cores or []]
    allowed = min(len({core for cores in affinities for core in cores}) or given, given)
    if len(set(map(tuple, affinities))) >= max(2, loader.model.worker_count):
        allowed = given  # each worker is pinned to cores of its own, as further ones would be

    def used(spans: pl.DataFrame, amount: pl.Expr) -> float:
        return _cores_used(spans, amount, time)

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
    stopping = used(loader.of_kind("shutdown"), LENGTH) * min(loader.model.worker_count, given)
    own += max(
        0.0, used(loader.of_kind("worker"), pl.col("cpu") + pl.col("value")) + stopping - max(workers, sampled_workers)
    ) * (len(loader.generations) > 1)
    own += sum(used(fetches, pl.max_horizontal("cpu", "process_cpu")) for fetches in siblings)
    stolen = _rate(loader, "machine_stolen", None, time)
    busy = _rate(loader, "machine_busy", None, time) + stolen
    # Under a quota, what runs outside the cgroup takes nothing from the job until the machine is full.
    logical = len(machine.get("allowed_cores") or ()) or present
    others = max(busy - (logical - given), _rate(loader, "quota_used", None, time)) - own
    neighbours = [p for p in loader.capture.processes if p.host == loader.main.host]
    ranks = {process.rank for process in neighbours if process.role == "main"}
    if has_quota := quota <= given < present:  # A run without the cgroup's own figure still shows its ranks' use.
        others = max(others, _use_by(loader, [p for p in neighbours if p.role != "other" and p.rank != loader.rank]))
    ours = {process.id for process in (loader.main, *loader.workers)}
    rest_of_the_job = _use_by(loader, [process for process in neighbours if process.id not in ours])
    return Cores(
        machine=present,
        given=given,
        has_quota=has_quota,
        allowed=allowed,
        of_the_loop=len(loader.main.cores or ()),
        ranks=max(1, len(ranks)),
        ranks_on_host=max(1, len(ranks)),
        loading=loading,
        helpers=(helpers := max(0.0, helping - 2 * hand_off)),
        helpers_in_pools=_in_pools(loader, helpers / loading) if helpers and loading else 1.0,
        own=min(own, given),
        others=max(0.0, min(others, given - own)),
        compute_threads=_compute_threads(loader),
        physical=machine.get("physical_cores"),
        logical=logical,
        stolen=stolen,
        programs=0.0 if has_quota else max(0.0, min(others, given - own) - stolen - rest_of_the_job),
        declared_threads=max((worker.compute_threads or 1 for worker in loader.workers), default=1),
        is_loading_queued=_is_loading_queued(loader),
    )


def _cores_used(spans: pl.DataFrame, cpu: pl.Expr, time: Intervals) -> float:
    """On average over `time`. A span's CPU time is taken to be spread evenly over it."""
    if spans.is_empty():
        return 0.0
    return seconds_in(spans, pl.when(LENGTH > 0).then(cpu * (time.inside(spans) / LENGTH))) / max(time.seconds, 1e-9)


def _is_loading_queued(loader: LoaderTrace) -> bool:
    work = pl.concat([loader.fetches, loader.of_kind("operator_task")])
    running, queued = share_of(work, pl.col("cpu")), share_of(work, pl.col("queued").fill_null(LENGTH - pl.col("cpu")))
    return queued >= _MUCH_QUEUEING and 2 * running >= 1 - running - queued  # Work that mostly sleeps needs few cores.


def _use_by(loader: LoaderTrace, processes: list[Process]) -> float:
    """The cores that these processes used in the loader's working time, by the launcher's readings."""
    first, last = loader.working_time.extent
    if not (alive := [process.id for process in processes if process.start < last and process.end > first]):
        return 0.0
    readings = loader.capture.readings.filter(pl.col("gauge") == "cpu", pl.col("process").is_in(alive))
    steps = readings.select(
        start=pl.col("time").shift().over("process"), end="time", cpu=pl.col("value").diff().over("process")
    )
    return _cores_used(steps.drop_nulls(), pl.col("cpu"), loader.working_time)


def _operator_work(loader: LoaderTrace) -> pl.DataFrame:
    return loader.of_kind("operator", "operator_setup", "operator_task", "read")


def _rate(loader: LoaderTrace, gauge: str, process: int | None, time: Intervals) -> float:
    return (loader.gauges.growth(gauge, process, time) or 0.0) / max(time.seconds * 1e9, 1)


def _in_pools(loader: LoaderTrace, helping: float) -> float:
    """`helping` is the helpers' CPU time over the workers' own. The launcher's visits see only threads that last."""
    lanes = loader.capture.lanes.filter(pl.col("process").is_in([worker.id for worker in loader.workers]))
    seen, own = (float(lanes.filter(role=role)["cpu"].sum()) for role in ("thread", "worker"))
    return min(1.0, seen / own / helping) if own else 1.0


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

"""A model of torch's DataLoader: what it does with a batch, and what a run says each part costs."""

import itertools
from collections import deque
from typing import Any

import numpy as np
import polars as pl

from looptrace.analysis import waits
from looptrace.analysis.evidence import BLOCKED, LENGTH, prefetch_factor
from looptrace.analysis.intervals import Intervals, Shares
from looptrace.analysis.measurements import Measurements
from looptrace.analysis.replay.engine import Activity, Queue
from looptrace.analysis.replay.machine import Machine, Work
from looptrace.analysis.replay.workload import (
    SPREAD,
    Epoch,
    Workload,
    costs_of,
    delivered_batches,
    extended,
    loading_costs,
    step_costs,
    uniform,
)

# For a run without workers: typical of a batch of a few tensors, and of a fork.
_TYPICAL = {"serialize": Work(4e-4, 1e-4), "receive": Work(4e-4, 4e-4), "between": Work(1e-4)}
_FORK_S, _FORK_S_PER_BYTE = 0.003, 12e-12


def read_workload(run: Measurements) -> Workload:
    batches, of_kind = delivered_batches(run), run.of_kind
    costs = {
        "sampler": costs_of(batches, of_kind("sampler")),
        "load": loading_costs(run, batches, run.fetches),
        "pin": costs_of(batches, of_kind("pin")),
    }
    loop = pl.col("lane").is_in(of_kind("wait")["lane"].unique().to_list())
    inner = float(of_kind("sampler", "fetch", "receive", "pin", "shutdown").filter(loop)["cpu"].sum())
    waits_cpu = float(of_kind("wait")["cpu"].sum())
    costs["loop"] = uniform(batches, Work(max(0.0, waits_cpu - inner) / 1e9 / batches.height))
    known_cpu = pl.concat([of_kind("wait", "prepare"), of_kind("receive", "pin").filter(~loop)])["cpu"].sum()
    costs["step"] = step_costs(run, batches, float(known_cpu) / 1e9)
    if not run.worker_count:
        costs |= {stage: uniform(batches, work) for stage, work in _TYPICAL.items()}
        once = _guess_start_up(run)
        return Workload(batches, costs, once, frozenset([*_TYPICAL, "spawn", "start-up", "shut-down"]))
    # Hand-off wakes a thread at every turn. With cores to spare, its waits for one are part of its cost.
    off_core = BLOCKED if run.cores.are_full else LENGTH - pl.col("cpu")
    for stage in ("serialize", "receive"):
        spans = waits.held_up_by_loading(run, of_kind(stage))
        costs[stage] = costs_of(batches, spans, blocked=(off_core - pl.col("held_up")).clip(0))
    # A large message is written only as fast as the loop reads it, so only its CPU time is the worker's own.
    costs["serialize"] += costs_of(batches, of_kind("send"), blocked=pl.lit(0))
    costs["loop"][:, 1] = max(0.0, _time_to_take_a_ready_batch(run) - costs["loop"][0, 0])
    costs["between"] = uniform(batches, Work(_time_between_fetches(run)))
    once = _read_start_up(run)
    for stage in ("load", "serialize", "receive"):
        costs[stage], warm_up = _without_warm_up(run, batches, costs[stage])
        once["start-up"] = Work(*np.add(once["start-up"], warm_up).tolist())
    return Workload(batches, costs, once)


def _without_warm_up(run: Measurements, batches: pl.DataFrame, costs: Shares) -> tuple[Shares, Shares]:
    """A new worker's first batch pays for lazy imports, page faults and connections. That goes with the worker."""
    same_worker = ["worker_id"] if run.settings["persistent_workers"] else ["worker_id", "epoch"]
    is_first = batches.select(pl.struct(same_worker).is_first_distinct()).to_series().to_numpy()
    if is_first.sum() < 2 or is_first.all():
        return costs, np.zeros(costs.shape[1])
    warm_up = (np.percentile(costs[is_first], 40, axis=0) - costs[~is_first].mean(axis=0)).clip(0)
    warm_up[2:] = 0
    return (costs - is_first[:, None] * warm_up).clip(0), warm_up


def _time_to_take_a_ready_batch(run: Measurements) -> float:
    """Apart from receiving it and drawing the next. It includes handing the GIL to the index queues' threads."""
    ready = run.delivered.filter(pl.col("serialize_end") < pl.col("wait_start"))
    if ready.height < run.delivered.height / 4 or run.cores.are_full:
        return 0.0
    asked, delivered = ready["wait_start"].to_numpy(), ready["wait_end"].to_numpy()
    accounted = Intervals.of(run.of_kind("receive", "sampler", "pin")).covering(asked, delivered)
    return float(np.median(delivered - asked - accounted)) / 1e9


def _time_between_fetches(run: Measurements) -> float:
    """How long a worker takes to get to a task that was already waiting."""
    previous_end = pl.col("fetch_end").shift().over("epoch", "worker_id")
    batches = run.delivered.sort("fetch_start").with_columns(previous_end=previous_end)
    gaps = batches.filter(pl.col("dispatch_end") < pl.col("previous_end")).select(
        pl.col("fetch_start") - pl.col("previous_end")
    )
    return float(np.percentile(gaps.to_numpy(), 25)) / 1e9 if gaps.height else _TYPICAL["between"].cpu


def _mean_work(spans: pl.DataFrame) -> Work:
    cpu, blocked = spans.drop_nulls("cpu").select(pl.col("cpu").mean(), BLOCKED.mean().alias("blocked")).row(0)
    return Work((cpu or 0) / 1e9, (blocked or 0) / 1e9)


def _read_start_up(run: Measurements) -> dict[str, Work]:
    crowding = max(1.0, run.worker_count / run.cores.allowed)
    spawn, init = _mean_work(run.of_kind("spawn")), _mean_work(run.of_kind("worker_init"))
    imports = float(run.of_kind("worker").select(pl.col("value").mean()).item() or 0) / 1e9
    wall = float(run.start_ups.select(LENGTH.mean()).item() or 0) / 1e9
    cpu = min(wall, imports + init.cpu + 0.002)
    start_up = Work(cpu, max(init.blocked, wall - spawn.cpu - cpu * crowding))
    shutdowns = run.of_kind("shutdown").filter(pl.col("outcome") == "done")
    shut_down = (shutdowns.select(LENGTH.mean()).item() or 0) / 1e9 / crowding
    if run.settings["persistent_workers"] and not shut_down:  # they never stopped, so take a typical figure
        shut_down = 0.01 + 0.2 * imports
    return {"spawn": spawn, "start-up": start_up, "shut-down": Work(shut_down), "prepare": _preparation(run)}


def _preparation(run: Measurements) -> Work:
    """What iter() does besides starting workers and drawing the first batches."""
    preparing = Intervals.of(run.of_kind("prepare"))
    inner = Intervals.of(run.of_kind("spawn", "sampler", "receive"))
    return Work(blocked=(preparing - inner).seconds / max(1, run.epochs.height))


def _guess_start_up(run: Measurements) -> dict[str, Work]:
    """Linux forks by default, at a cost that grows with the process's memory."""
    resident = run.readings("resident", run.main.id)["value"].to_numpy()
    fork = _FORK_S + _FORK_S_PER_BYTE * float(resident.max(initial=0))
    return {"spawn": Work(fork), "start-up": Work(fork), "shut-down": Work(2 * fork), "prepare": _preparation(run)}


def shards_with_data(run: Measurements) -> int | None:
    """For a stream that did not divide itself evenly, how many workers had data. More would get none."""
    built = run.worker_fetches["worker_id"].value_counts()["count"].to_numpy()
    if not (run.loader.facts.get("stream") and len(built) and run.of_kind("fetch")["outcome"].eq("exhausted").any()):
        return None
    is_uneven = built.max() > 1.3 * built.mean() + run.epochs.height
    return len(built) if is_uneven or len(built) < run.worker_count else None


def batches_in_flight(settings: dict[str, Any]) -> int:
    return int(settings["num_workers"]) * prefetch_factor(settings)


class Replay:
    """The epochs of one loader under one set of settings."""

    def __init__(self, run: Measurements, machine: Machine, once: dict[str, Work], settings: dict[str, Any]) -> None:
        self._machine = machine
        self._once = once
        self._workers = settings["num_workers"]
        self._window = batches_in_flight(settings)
        self._in_order = settings["in_order"] is not False
        self._persistent = bool(settings["persistent_workers"])
        self._is_stream = bool(run.loader.facts.get("stream"))
        self._recorded_workers = None if settings.get(SPREAD) else run.worker_count
        self._shards = None if settings.get(SPREAD) else shards_with_data(run)
        self._stops_in_epoch = bool(run.epochs["exhausted"].any())
        self._tasks: list[Queue[tuple[int, int | None]]] = []
        self._results: Queue[tuple[int, int | None]] = Queue(machine)
        self.seconds = 0.0

    def run(self, epochs: list[Epoch]) -> Activity:
        machine = self._machine
        for self._epoch in epochs:
            began, deliveries = machine.now, list[float]()
            self._has_pin_thread = bool(self._workers and any(work.cpu for work in self._epoch.stages["pin"]))
            yield from machine.do(self._once["prepare"], machine.cores)
            yield from self._with_workers(deliveries) if self._workers else self._without_workers(deliveries)
            self.seconds += extended(self._epoch, machine.now - began, deliveries)

    def _do(self, stage: str, row: int, in_worker: bool = False) -> Activity:
        machine = self._machine
        return machine.do(self._epoch.stages[stage][row], machine.worker_cores if in_worker else machine.cores)

    def _without_workers(self, deliveries: list[float]) -> Activity:
        for row in range(len(self._epoch)):
            for stage in ("sampler", "load", "pin", "loop"):
                yield from self._do(stage, row)
            deliveries.append(self._machine.now)
            yield from self._do("step", row)

    def _with_workers(self, deliveries: list[float]) -> Activity:
        machine = self._machine
        if not self._tasks:
            yield from self._start_workers()
        dispatcher = _Dispatcher(self._shard_rows(), len(self._epoch), self._workers, self._window, self._in_order)

        def dispatch() -> Activity:
            if task := dispatcher.next_task():
                number, worker, row = task
                if row is not None:
                    yield from self._do("sampler", row)
                self._tasks[worker].put((number, row))

        for _ in range(self._window):
            yield from dispatch()
        while dispatcher.has_tasks:
            row = dispatcher.deliverable()
            if row is None:
                number, arrived = yield from self._results.take()
                if arrived is not None and not self._has_pin_thread:
                    yield from self._do("receive", arrived)
                dispatcher.arrive(number, arrived)
                if arrived is None:
                    yield from dispatch()
                continue
            yield from dispatch()
            yield from self._do("loop", row)
            deliveries.append(machine.now)
            yield from self._do("step", row)
        if not self._persistent:
            self._tasks = []
            if self._stops_in_epoch:
                stopping = self._once["shut-down"]
                yield from [machine.start(machine.do(stopping, machine.worker_cores)) for _ in range(self._workers)]

    def _shard_rows(self) -> list[deque[int]] | None:
        """For a stream, the batches that each worker will yield."""
        if not self._is_stream:
            return None
        active = min(self._workers, self._shards or self._workers)
        keeps_shards = self._shards is not None or self._workers == self._recorded_workers
        recorded = sorted(set(self._epoch.workers), key=lambda worker: worker or 0)
        shards: list[deque[int]] = [deque() for _ in range(self._workers)]
        for row, worker in enumerate(self._epoch.workers):
            shards[(recorded.index(worker) if keeps_shards else row) % active].append(row)
        return shards

    def _start_workers(self) -> Activity:
        machine = self._machine
        arrivals: Queue[tuple[int, int | None]] = self._results
        if self._has_pin_thread:
            arrivals = Queue(machine)
            machine.start(self._relay(arrivals, self._results, ("receive", "pin"), in_worker=False))
        for _ in range(self._workers):
            self._tasks.append(Queue(machine))
            finished: Queue[tuple[int, int | None]] = Queue(machine)
            yield machine.cores, self._once["spawn"].cpu
            machine.start(self._worker(self._tasks[-1], finished))
            machine.start(self._relay(finished, arrivals, ("serialize",), in_worker=True))
            yield self._once["spawn"].blocked  # under spawn, until the child has read a large dataset

    def _worker(self, tasks: Queue[tuple[int, int | None]], finished: Queue[tuple[int, int | None]]) -> Activity:
        yield from self._machine.do(self._once["start-up"], self._machine.worker_cores)
        yield from self._relay(tasks, finished, ("between", "load"), in_worker=True)

    def _relay(self, source: Queue[Any], sink: Queue[Any], stages: tuple[str, ...], in_worker: bool) -> Activity:
        while True:
            number, row = yield from source.take()
            for stage in stages if row is not None else ():
                yield from self._do(stage, row, in_worker)
            sink.put((number, row))


class _Dispatcher:
    """torch's bookkeeping: whose turn it is, and which batch the loop may have next."""

    def __init__(self, shards: list[deque[int]] | None, rows: int, workers: int, window: int, in_order: bool) -> None:
        self._shards = shards
        self._rows = deque(range(rows))
        self._window = window
        self._in_order = in_order
        self._turns = itertools.cycle(range(workers))
        self._load = dict.fromkeys(range(workers), 0)  # of the workers that still have data
        self._numbers = itertools.count()
        self._owners: dict[int, int] = {}  # outstanding tasks, oldest first
        self._arrived: dict[int, int] = {}

    @property
    def has_tasks(self) -> bool:
        return bool(self._owners)

    def next_task(self) -> tuple[int, int, int | None] | None:
        """The task's number, its worker, and its batch, which is None at the end of a stream."""
        if not self._load or (self._shards is None and not self._rows):
            return None
        fair_share = self._window // len(self._load)
        for worker in itertools.islice(self._turns, self._window):
            if worker in self._load and (self._in_order or self._load[worker] < fair_share):
                break
        else:
            return None
        rows = self._rows if self._shards is None else self._shards[worker]
        number = next(self._numbers)
        self._owners[number] = worker
        self._load[worker] += 1
        return number, worker, rows.popleft() if rows else None

    def arrive(self, number: int, row: int | None) -> None:
        if row is None:
            self._load.pop(self._owners.pop(number), None)
        else:
            self._arrived[number] = row

    def deliverable(self) -> int | None:
        number = next(iter(self._owners if self._in_order else self._arrived), None)
        if number is None or number not in self._arrived:
            return None
        if (worker := self._owners.pop(number)) in self._load:
            self._load[worker] -= 1
        return self._arrived.pop(number)

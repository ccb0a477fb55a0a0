"""A model of a DALI pipeline: Python sources that feed operators, which share one pool of threads."""

import math
from collections import deque
from typing import Any

import numpy as np
import polars as pl

from looptrace.analysis.evidence import LENGTH
from looptrace.analysis.intervals import Intervals, Shares
from looptrace.analysis.measurements import Measurements
from looptrace.analysis.replay.engine import Activity, Queue, Signal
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

_NOTHING = pl.lit(0)
_TYPICAL_LATENCY_S = 5e-4
_PART_S = 1.2e-4  # the CPU time that one more task costs the loop's thread; a worker pays twice that


def source_stage(number: int) -> str:
    return f"load {number}"


def read_workload(run: Measurements) -> Workload:
    batches, of_kind = delivered_batches(run), run.of_kind
    costs = {
        source_stage(number): loading_costs(run, batches, run.fetches.filter(pl.col("source") == number))
        for number in range(len(run.loader.sources))
    }
    costs["serialize"] = costs_of(batches, of_kind("serialize"), blocked=_NOTHING)
    in_loop = run.fetches.filter(pl.col("process") == run.main.id)
    loop_cpu = float(of_kind("wait", "prepare", "reset")["cpu"].sum())
    is_synchronous = not run.loader.facts.get("asynchronous", True)
    inner_cpu = float(in_loop["cpu"].sum()) + is_synchronous * float(of_kind("operator")["cpu"].sum())
    costs["feed"] = uniform(batches, Work(max(0.0, loop_cpu - inner_cpu) / 1e9 / batches.height))
    costs |= _operator_costs(run, batches)
    operators_cpu = sum(
        costs[stage][:, 0].sum() for stage in ("serial operators", "pooled operators", "device stage", "read")
    )
    costs["step"] = step_costs(run, batches, loop_cpu / 1e9 + operators_cpu)
    return Workload(batches, costs, {"latency": Work(blocked=_hand_off_latency(run))})


def _parts(sources: list[dict[str, Any]], settings: dict[str, Any]) -> int:
    """How many tasks a batch becomes."""
    cut = min(settings["py_num_workers"], settings["batch_size"])
    return sum(1 if source["per_batch"] else cut for source in sources if source["parallel"])


def _hand_off_latency(run: Measurements) -> float:
    """What a round trip to an idle worker adds, apart from the work of serialising."""
    awaited = run.delivered.filter(pl.col("collect_start") < pl.col("fetch_end"))
    back = awaited.select((pl.col("collect_end") - pl.col("fetch_end")).median()).item()
    out = run.delivered.select((pl.col("fetch_start") - pl.col("dispatch_start")).min()).item()
    serializing = run.of_kind("serialize").select(pl.col("cpu").median()).item()
    if back is None:
        return _TYPICAL_LATENCY_S
    return float(max(0, back - (serializing or 0)) + min(out or 0, back)) / 1e9


def _operator_costs(run: Measurements, batches: pl.DataFrame) -> dict[str, Shares]:
    of_kind = run.of_kind
    lanes = run.capture.lanes.filter(pl.col("loader") == run.loader.id)
    fed = max(batches.height, of_kind("feed").filter(pl.col("outcome") == "done").height)

    def sampled(role: str) -> Shares:
        """Where there are no spans, every batch gets an even share of the threads' sampled CPU time."""
        return uniform(batches, Work(float(lanes.filter(pl.col("role") == role)["cpu"].sum()) / 1e9 / fed))

    runs, tasks, decodes = of_kind("operator", "operator_setup"), of_kind("operator_task"), of_kind("decode")
    on_cpu = pl.col("stage") == "cpu"
    # The executor's thread joins in the decoder's work, and that part spreads over more threads like the rest.
    lent = decodes.filter(~pl.col("lane").is_in(lanes.filter(pl.col("role") == "dali-pool")["lane"].to_list()))
    borrowed = costs_of(batches, lent, blocked=_NOTHING)
    pooled = costs_of(batches, tasks, blocked=_task_blocking(lanes, tasks)) if tasks.height else sampled("dali-pool")
    serial = sampled("dali-executor")
    if runs.height:
        # An operator is blocked in its own right only while none of the pool works for it.
        pool_work = Intervals.of(pl.concat([tasks, decodes, of_kind("reader_wait")]))
        helped = pl.Series(pool_work.covering(runs["start"].to_numpy(), runs["end"].to_numpy()))
        runs = runs.with_columns(alone=(LENGTH - helped - pl.col("cpu")).clip(0) * (tasks.height > 0))
        serial = (costs_of(batches, runs.filter(on_cpu), blocked=pl.col("alone")) - borrowed).clip(0)
    return {
        "serial operators": serial,
        "pooled operators": pooled + borrowed,
        "device stage": costs_of(batches, runs.filter(~on_cpu), blocked=LENGTH - pl.col("cpu")),
        "read": costs_of(batches, of_kind("read"), blocked=LENGTH - pl.col("cpu")) * (batches.height / fed),
    }


def _task_blocking(lanes: pl.DataFrame, tasks: pl.DataFrame) -> pl.Expr:
    """A task's time off the CPU, less its share of the time that the pool waited for cores."""
    off_core = float(tasks.select((LENGTH - pl.col("cpu")).sum()).item())
    queued = float(lanes.filter(pl.col("role") == "dali-pool")["queued"].sum())
    share = 1 - queued / off_core if off_core else 0.0
    return (LENGTH - pl.col("cpu")) * (share if share > 0.3 else 0.0)  # less is within the samples' error


def batches_in_flight(settings: dict[str, Any]) -> int:
    return int(settings["prefetch_queue_depth"] + (settings["source_queue_depth"] or 0))


def _feeds_before_taking(run: Measurements) -> bool:
    """pipe.run() tops the queue up and then waits. The iterators take a batch and then top it up."""
    outputs = run.of_kind("output")["start"].to_numpy()
    asked = run.delivered["wait_start"].to_numpy()
    taken = outputs[np.minimum(np.searchsorted(outputs, asked), len(outputs) - 1)] if len(outputs) else asked
    feeding = Intervals.of(run.of_kind("feed"))
    return bool((feeding.covering(asked, np.maximum(asked, taken)) > 0).mean() > 0.5)


class Replay:
    def __init__(self, run: Measurements, machine: Machine, once: dict[str, Work], settings: dict[str, Any]) -> None:
        self._machine = machine
        self._latency = once["latency"].blocked
        self._sources = run.loader.sources
        if settings.get(SPREAD):
            self._sources = [{"parallel": True, "stateful": False, "per_batch": False}] * len(self._sources)
        self._added_parts = _parts(self._sources, settings) - _parts(run.loader.sources, run.settings)
        self._batch_size = settings["batch_size"]
        self._threads = settings["num_threads"]
        self._workers = settings["py_num_workers"]
        self._is_pipelined = run.loader.facts.get("asynchronous", True)
        self._depth = settings["prefetch_queue_depth"] if self._is_pipelined else 1
        self._source_depth = settings["source_queue_depth"] or 1
        self._feeds_first = _feeds_before_taking(run)
        self._queues: dict[int, Queue[tuple[Work, Signal]]] = {}
        self.seconds = 0.0
        self._start_workers()

    def _start_workers(self) -> None:
        """Callables share one queue among all workers. A source with state has a worker of its own."""
        machine, shared = self._machine, Queue[tuple[Work, Signal]](self._machine)
        for number, source in enumerate(self._sources):
            if source["parallel"]:
                self._queues[number] = Queue(machine) if source["stateful"] else shared
                if source["stateful"]:
                    machine.start(self._serve(self._queues[number]))
        for _ in range(self._workers):
            machine.start(self._serve(shared))

    def _serve(self, tasks: Queue[tuple[Work, Signal]]) -> Activity:
        while True:
            work, done = yield from tasks.take()
            yield from self._machine.do(work, self._machine.worker_cores)
            self._machine.start(self._hand_over(done))

    def _hand_over(self, done: Signal) -> Activity:
        yield self._latency
        self._machine.set(done)

    def run(self, epochs: list[Epoch]) -> Activity:
        for self._epoch in epochs:
            began, deliveries = self._machine.now, list[float]()
            yield from self._run_epoch(deliveries)
            self.seconds += extended(self._epoch, self._machine.now - began, deliveries)

    def _do(self, stage: str, row: int) -> Activity:
        return self._machine.do(self._epoch.stages[stage][row], self._machine.cores)

    def _run_epoch(self, deliveries: list[float]) -> Activity:
        machine, rows = self._machine, len(self._epoch)
        scheduled = deque(self._schedule(row) for row in range(min(self._source_depth, rows)))
        fed, outputs = Queue[int](machine), Queue[int](machine)
        read, past_cpu_stage = Queue[int](machine), Queue[int](machine)
        machine.start(self._read_ahead(read))
        machine.start(self._cpu_stage(fed, read, past_cpu_stage))
        machine.start(self._device_stage(past_cpu_stage, outputs))
        unfed = deque(range(rows))

        def feed() -> Activity:
            if not unfed:
                return
            row = unfed.popleft()
            yield from scheduled.popleft()
            if row + self._source_depth < rows:
                scheduled.append(self._schedule(row + self._source_depth))
            for number, source in enumerate(self._sources):
                if not source["parallel"]:
                    yield from self._do(source_stage(number), row)
            yield machine.cores, max(0.0, self._epoch.stages["feed"][row].cpu + self._added_parts * _PART_S)
            fed.put(row)

        for _ in range(self._depth - self._feeds_first):
            yield from feed()
        for row in range(rows):
            if self._feeds_first:
                yield from feed()
            yield from outputs.take()
            if not self._feeds_first:
                yield from feed()
            deliveries.append(machine.now)
            yield from self._do("step", row)

    def _schedule(self, row: int) -> list[Signal]:
        """A per-sample callable's batch is cut into one part a worker. Any other source's goes whole."""
        parts = []
        handing_over = self._epoch.stages["serialize"][row].cpu + 2 * self._added_parts * _PART_S
        serializing = max(0.0, handing_over) / max(1, len(self._queues))
        for number, queue in self._queues.items():
            work = self._epoch.stages[source_stage(number)][row]
            work = work._replace(cpu=work.cpu + serializing)
            for share in [1.0] if self._sources[number]["per_batch"] else self._split(self._workers):
                parts.append(Signal())
                queue.put((work.times(share), parts[-1]))
        return parts

    def _split(self, takers: int) -> list[float]:
        """Shares of a batch, in whole samples."""
        size = self._batch_size
        return [math.ceil((size - taker) / takers) / size for taker in range(min(takers, size))]

    def _read_ahead(self, read: Queue[int]) -> Activity:
        for row in range(len(self._epoch)):
            yield from self._do("read", row)
            read.put(row)

    def _cpu_stage(self, fed: Queue[int], read: Queue[int], done: Queue[int]) -> Activity:
        machine = self._machine
        for _ in range(len(self._epoch)):
            row = yield from fed.take()
            yield from read.take()
            yield from self._do("serial operators", row)
            work = self._epoch.stages["pooled operators"][row]
            yield from [machine.start(machine.do(work.times(s), machine.cores)) for s in self._split(self._threads)]
            done.put(row)

    def _device_stage(self, arrivals: Queue[int], done: Queue[int]) -> Activity:
        for _ in range(len(self._epoch)):
            row = yield from arrivals.take()
            yield from self._do("device stage", row)
            done.put(row)

"""Measures each operator from its tasks: how many ran at once, and what they cost each of the loop's batches."""

import math
from functools import cached_property

import numpy as np
import polars as pl

from looptrace.libraries.ray import FIRST_OPERATOR
from looptrace.libraries.ray.executions import Execution, Plan
from looptrace.libraries.ray.model import Pool
from looptrace.libraries.ray.sizing import room_for
from looptrace.profile.graph import Work
from looptrace.read.intervals import Intervals
from looptrace.reduce.sums import BLOCKED, seconds_in
from looptrace.reduce.trace import LoaderTrace

_COSTS = ("cpu", "blocked", "queued", "helpers")
_LONGEST_GAP_NS = 300_000_000  # It gives a worker its next task sooner than this, if it has one to give.
_RAMP_S = 1.0  # Until it first learns what the cluster leaves to it, it runs only one task at a time.
_FEWEST_GAPS = 3
_USUALLY, _SELDOM = 0.75, 0.5
_WIDEST = 4096  # A simulation acts out each worker.


class Operators:
    """`executions` are the loader's. They all have the same operators, which are numbered as in their plan."""

    def __init__(self, loader: LoaderTrace, executions: list[Execution]) -> None:
        self._loader, self._executions = loader, executions
        self.plan = executions[-1].plan if executions else Plan([])

    @cached_property
    def tasks(self) -> dict[int, pl.DataFrame]:
        """For each operator that ran any: a row a task, by start, with its costs and its rows in and out."""
        blocks = self._loader.fetches.filter(pl.col("source") >= FIRST_OPERATOR)
        tasks = blocks.group_by("source", "epoch", "task", "process").agg(
            pl.col("start", "worker_id").min(),
            pl.col("end").max(),
            pl.col("cpu", "queued").sum(),
            blocked=BLOCKED.sum(),
            helpers=(pl.col("process_cpu") - pl.col("cpu")).sum(),
            rows_out=pl.col("count").sum(),
        )
        submits = self._loader.of_kind("dispatch").select("task", submitted="start", rows_in="count").unique("task")
        parts = tasks.join(submits, on="task", how="left").sort("start").partition_by("source", as_dict=True)
        return {source - FIRST_OPERATOR: part for (source,), part in sorted(parts.items())}

    def precedes_a_barrier(self, number: int) -> bool:
        operators = self.plan.operators
        later = (each for each, operator in enumerate(operators) if number in operator["inputs"])
        return operators[number]["kind"] == "barrier" or any(map(self.precedes_a_barrier, later))

    def _feeders(self, number: int) -> list[int]:
        """The nearest operators before this one that ran tasks."""
        inputs = self.plan.operators[number]["inputs"]
        return [feeder for each in inputs for feeder in ([each] if each in self.tasks else self._feeders(each))]

    @cached_property
    def _tasks_a_sample(self) -> dict[int, float]:
        """How many of each operator's tasks it takes to give the loops one row, going back from the last operator."""
        last, found = len(self.plan.operators) - 1, dict[int, float]()
        pending = [([last] if last in self.tasks else self._feeders(last), 1.0)] if self.tasks else []
        while pending:
            feeders, rows = pending.pop()
            produced = max(1, sum(int(self.tasks[each]["rows_out"].sum()) for each in feeders))
            for each in feeders:
                found[each] = rows * self.tasks[each].height / produced
                pending.append((self._feeders(each), found[each] * (_mean(self.tasks[each]["rows_in"]) or 0)))
        return found

    @cached_property
    def used(self) -> dict[int, dict[int, float]]:
        """By operator and epoch: how many tasks went into the batches that the loops took. Ray runs far ahead."""
        loader, found = self._loader, dict[int, dict[int, float]]()
        epochs = loader.epochs.filter(pl.col("batches") > 0).select("epoch", "samples", "exhausted").rows()
        for number, tasks in self.tasks.items():
            counts = dict(tasks.group_by("epoch").len().iter_rows()) if loader.capture.stretches.is_everything else {}
            found[number] = {
                epoch: counts[epoch]
                if epoch in counts and (is_exhausted or self.precedes_a_barrier(number))
                else samples * self.plan.splits * self._tasks_a_sample.get(number, 0.0)
                for epoch, samples, is_exhausted in epochs
            }
        return found

    @cached_property
    def costs(self) -> dict[int, pl.DataFrame]:
        """As `work_in` gives spans, with a row for each batch. Each takes its part of the tasks that made its rows."""
        return {number: self._costs(number) for number in self.tasks}

    def _costs(self, number: int) -> pl.DataFrame:
        loader, tasks, parts = self._loader, self.tasks[number], []
        by_epoch, usual = tasks.partition_by("epoch", as_dict=True), tasks.select(_COSTS).fill_null(0).mean().row(0)
        for (epoch,), batches in loader.dispatched.partition_by("epoch", as_dict=True).items():
            used = self.used[number].get(epoch, 0.0)
            own = by_epoch.get((epoch,)) if loader.capture.stretches.is_everything else None
            each = np.tile(usual, (math.ceil(used) + 1, 1))
            if own is not None:
                each[: own.height] = own.select(_COSTS).fill_null(0).to_numpy()[: len(each)]
            so_far, pace = np.vstack([np.zeros(len(_COSTS)), each.cumsum(axis=0)]), used / batches["batches"][0]
            since, places = batches["turn"].to_numpy() * pace, np.arange(len(so_far))
            spent = (np.interp(since + pace, places, x) - np.interp(since, places, x) for x in so_far.T)
            columns = {name: pl.Series(x / self.plan.splits) for name, x in zip(_COSTS, spent, strict=True)}
            parts.append(batches.select("epoch", "batch", **columns))
        nothing = loader.dispatched.clear().select("epoch", "batch", **dict.fromkeys(_COSTS, pl.lit(0.0)))
        return pl.concat(parts) if parts else nothing

    def seconds(self, number: int) -> float:
        """Of its tasks' time, this loop's share."""
        return seconds_in(self.costs[number], pl.col("cpu") + pl.col("blocked") + pl.col("queued"))

    def pool(self, number: int) -> Pool:
        operator, loader = self.plan.operators[number], self._loader
        pool = Pool(stage=f"operator {number}", operator=operator, precedes_a_barrier=self.precedes_a_barrier(number))
        if number not in self.tasks:
            return pool
        ended = [epoch for epoch in loader.epochs.filter("exhausted")["epoch"] if epoch in self.used[number]]
        counts = [self.used[number][x] for x in (self.used[number] if pool.precedes_a_barrier else ended)]
        pool.blocks = max(1.0, float(np.mean(counts))) if counts else None
        used = sum(self.used[number].values()) / self.plan.splits
        pool.block = max(1, int(loader.epochs["batches"].sum())) / used if used else 1.0
        pool.room = room_for(operator, self.plan.operators, self.cpus)
        working = loader.passes - leads(loader)
        is_seldom = (Intervals.of(self.tasks[number]) & working).seconds < _SELDOM * working.seconds
        pool.was_often_idle = is_seldom and operator["kind"] == "tasks"
        pool.width = self._width(number, pool)
        return pool

    @cached_property
    def cpus(self) -> float:
        return max((execution.cpus for execution in self._executions), default=0.0)

    def _width(self, number: int, pool: Pool) -> int:
        """Its limit, unless Ray had no room for that many. With no limit, as many as usually ran, or had room to."""
        operator, seen = pool.operator, self._at_once(number)
        limit, has_room_for = operator["limit"], pool.room / operator["cpus"] if operator["cpus"] else math.inf
        if limit and (limit == operator["least"] or limit <= has_room_for):
            return limit
        is_known = math.isfinite(has_room_for) and not operator["needs_more_than_cpus"]
        had_spare_room = is_known and ((pool.blocks or math.inf) <= seen or pool.was_often_idle)
        return min(limit or _WIDEST, max(seen, int(has_room_for)) if had_spare_room else seen)

    def _at_once(self, number: int) -> int:
        """Weighed by the work that was done, so that an epoch's ramp and its tail count for little."""
        tasks = self.tasks[number]
        times = np.concatenate([tasks["start"].to_numpy(), tasks["end"].to_numpy()])
        order = np.argsort(times, kind="stable")
        running = np.repeat([1, -1], tasks.height)[order].cumsum()[:-1].clip(0)
        work = np.bincount(running, np.diff(times[order]) * running).cumsum()
        return max(1, int(np.searchsorted(work, _USUALLY * work[-1])))

    @cached_property
    def ramp(self) -> float:
        """For how long after an epoch's lead Ray still runs only one task at a time."""
        idle = leads(self._loader).inside(self._loader.epochs).to_numpy()
        return max(0.0, _RAMP_S - float(idle.min(initial=2**62)) / 1e9)

    def overhead(self, number: int) -> Work:
        """From the gaps between a busy operator's tasks. The executor's one thread does its part for all workers."""
        gap = (pl.col("start") - pl.col("end").shift()).over("epoch", "worker_id")
        gaps = self.tasks[number].select(gap=gap).filter(pl.col("gap") < _LONGEST_GAP_NS)
        if gaps.height < _FEWEST_GAPS:
            return Work()
        usual, submits = float(gaps.select(pl.col("gap").median()).item()) / 1e9, self._loader.of_kind("dispatch")
        executors = self._loader.capture.lanes.filter(pl.col("lane").is_in(submits["lane"].unique().implode()))
        serial = min(usual / 2, float(executors["cpu"].sum()) / 1e9 / max(1, submits.height))
        return Work(blocked=usual - serial, shared=serial, helpers=serial)


def leads(loader: LoaderTrace) -> Intervals:
    """In each epoch, the time before its first batch in which nothing was being loaded."""
    ends = loader.epochs.select("start", end=pl.col("first_batch").fill_null(pl.col("end")))
    return Intervals.of(ends) - Intervals.of(loader.fetches)


def _mean(values: pl.Series) -> float | None:
    return float(known.mean()) if len(known := values.drop_nulls().to_numpy()) else None

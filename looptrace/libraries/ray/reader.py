"""Measures a Ray Data iterator, and the operators that feed it."""

import dataclasses
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import ClassVar

import polars as pl

from looptrace import words
from looptrace.libraries.ray import (
    BATCHING,
    COLLATING,
    FINALIZING,
    FIRST_OPERATOR,
    FORMATTING,
    NUM_BLOCKS,
    addressing,
    stages,
    starts,
    unseen,
)
from looptrace.libraries.ray.executions import TOPICS, Execution, executions_of
from looptrace.libraries.ray.model import BARRIER, CUTTING, IN_THREADS, MOVING, Model, Pool, threads_for
from looptrace.libraries.ray.operators import Operators, leads
from looptrace.libraries.ray.plan import READS, label_of, label_of_step
from looptrace.profile.chain import IN_THE_LOOP
from looptrace.profile.evidence import Gap
from looptrace.profile.graph import Work
from looptrace.profile.streams import StreamStage
from looptrace.profile.waits import HARDLY_WAITS
from looptrace.read.dialect import Tables
from looptrace.read.intervals import Intervals
from looptrace.read.notes import AMOUNT, ID, or_null
from looptrace.read.tables import KIND, Capture, Loader
from looptrace.reduce.gil import Gil, gil_use
from looptrace.reduce.sums import BLOCKED, Records, seconds_in, share_of, work_in
from looptrace.reduce.trace import LoaderTrace, Topics

_IN_THE_PROCESS = {BATCHING: CUTTING, FORMATTING: IN_THREADS, COLLATING: IN_THREADS, FINALIZING: MOVING}
_MATTERS, _MOSTLY, _NEARLY_ALL = 0.1, 0.3, 0.75
_CALLED_BY_AN_ACTOR = r"/ray/data/_internal/execution/util\.py$"

_is_an_operators = pl.col("source") >= FIRST_OPERATOR


class Reader(LoaderTrace):
    essential_probes: ClassVar = {"Ray Data's iterators", "Ray Data's batching threads"}
    loader_fields: ClassVar = {
        "settings": {"batch_size": or_null(AMOUNT), "prefetch_batches?": ID},
        "sources": [{"name": str}],
        "collate_fn?": or_null(str),
    }
    topics: ClassVar = TOPICS

    @classmethod
    def address(cls, tables: Tables, loaders: list[Loader]) -> Tables:
        return addressing.address(tables, loaders)

    def __init__(self, capture: Capture, loader: Loader, run_stacks: Callable[[], pl.DataFrame]) -> None:
        super().__init__(capture, loader, run_stacks)
        read = [each for each in capture.loaders if each.kind == loader.kind and each.rank in capture.ranks]
        self.executions = [each for each in executions_of(read, capture.processes) if self.id in each.epochs]
        self._borrow([each for each in self.executions if each.owner[0] != self.id])
        self.sees_operators = self._sees_operators()
        if not self.sees_operators:
            self._kinds["fetch"] = self.of_kind("fetch").filter(~_is_an_operators)
        self.operators = Operators(self, self.executions if self.sees_operators else [])
        self.stage_names = _IN_THE_PROCESS | {FIRST_OPERATOR + x: f"operator {x}" for x in self.operators.tasks}
        # A process that runs tasks stays from one epoch to the next, and an actor does not.
        actors = dict(self.of_kind("worker_init").select("process", "epoch").iter_rows())
        serving = self.of_kind("fetch").filter(_is_an_operators)["process"].unique().sort()
        self.workers = [dataclasses.replace(capture.processes[each], epoch=actors.get(each)) for each in serving]
        self._explain_the_leads()

    def _borrow(self, executions: list[Execution]) -> None:
        """Where several loops that were read share an execution, its spans are under the first of them."""
        rows = [(*execution.owner, execution.epochs[self.id]) for execution in executions]
        theirs = pl.DataFrame(rows, dict.fromkeys(("loader", "epoch", "ours"), pl.Int32), orient="row")
        spans = self.capture.spans.join(theirs, on=["loader", "epoch"], maintain_order="left")
        spans = spans.with_columns(epoch="ours").drop("ours")
        for kind in ("fetch", "dispatch", "stream_stage", "worker_init") if executions else ():
            shared = spans.filter(pl.col("kind") == kind, _is_an_operators | (kind != "fetch"))
            self._kinds[kind] = pl.concat([self.of_kind(kind), shared]).sort("span")

    def _sees_operators(self) -> bool:
        """A dataset that was materialised has none to see. Ray's own count shows if only some nodes were traced."""
        if self.is_attached or not self.executions:
            return not self.is_attached and self.facts.get("split") is None
        blocks = self.of_kind("fetch").filter(_is_an_operators)
        counts = (zip(each.plan.operators, each.totals, strict=False) for each in self.executions)
        made = sum(total[0] for own in counts for operator, total in own if operator["kind"] in ("tasks", "actors"))
        if made and self.capture.stretches.is_everything and not self.capture.budget.spent_at:
            return blocks.height >= _NEARLY_ALL * made
        return blocks.height > 0 or not (made or self.of_kind("dispatch").height)

    def _explain_the_leads(self) -> None:
        """Ray starts an epoch inside the loop's first wait. These spans tell the accounting which part that was."""
        if not self.sees_operators or (waits := self.of_kind("wait")).is_empty():
            return
        starting = Intervals.of(self.start_ups) - Intervals.of(self.fetches)
        for kind, time in (("spawn", starting), ("prepare", leads(self))):
            like = waits[[0] * len(time.start)].with_columns(cpu=0, queued=0, batch=None, outcome=pl.lit("done"))
            spans = like.with_columns(kind=pl.lit(kind, KIND), start=pl.Series(time.start), end=pl.Series(time.end))
            self._kinds[kind] = spans.cast(waits.schema)

    @cached_property
    def start_ups(self) -> pl.DataFrame:
        return starts.worker_starts(self, self.operators, self.executions)

    @cached_property
    def warm_up(self) -> Intervals:
        """Not the loading of the first blocks, which may be most of an epoch's work. Ray starts a process for tasks
        whenever it first needs one, and then keeps it."""
        loading = Intervals.of(self.fetches)
        first = Intervals.of(self.epochs.head(1).select("start", end="first_batch"))
        starting = Intervals.of(self.start_ups.filter(~pl.col("is_an_actor"))) & self.waiting
        return Intervals.union([super().warm_up - (first & loading), starting - loading])

    @cached_property
    def steady(self) -> Intervals:
        """Batches come a block at a time, so the time from an epoch's first batch would leave out their cost."""
        return self.passes - self.warm_up - leads(self)

    @cached_property
    def _pools(self) -> dict[int, Pool]:
        operators = self.operators
        is_shown = (x in operators.tasks or its["kind"] == "barrier" for x, its in enumerate(operators.plan.operators))
        return {number: operators.pool(number) for number, shown in enumerate(is_shown) if shown}

    @cached_property
    def _in_threads(self) -> pl.DataFrame:
        return self.fetches.filter(pl.col("source").is_in([FORMATTING, COLLATING]))

    @cached_property
    def _loads(self) -> dict[int | None, float]:
        """The seconds that each of an operator's workers was busy. Under None, those of the threads that collate."""
        loads: dict[int | None, float] = {None: seconds_in(self._in_threads) / threads_for(self.settings)}
        for number, tasks in self.operators.tasks.items():
            pool, starts_of = self._pools[number], pl.col("process").is_in(tasks["process"].implode())
            restarting = seconds_in(self.start_ups.filter("is_an_actor", starts_of))
            seconds = self.operators.seconds(number) * self.operators.plan.splits + restarting
            loads[number] = seconds / min(pool.width, pool.blocks or pool.width)
        return loads

    @cached_property
    def _busiest(self) -> int | None:
        return max(self._loads, key=self._loads.__getitem__)

    @cached_property
    def _gil(self) -> Gil:
        return gil_use(self, self._in_threads, threads_for(self.settings))

    @property
    def gil_waited(self) -> float:
        return self._gil.waited if self._busiest is None else 0.0

    def measure_model(self) -> Model:
        operators, plan, busiest, most = self.operators, self.operators.plan, self._busiest, max(self._loads.values())
        settings = self.settings | {
            pool.setting: pool.width for pool in self._pools.values() if pool.operator["setting"]
        }
        if busiest is None and "prefetch_batches" not in settings:
            settings["workers"] = 1
        elif busiest is not None:
            settings[self._pools[busiest].setting] = self._pools[busiest].width
        for number in operators.tasks:
            self._weigh(number, most)
        return Model(
            settings=settings | ({NUM_BLOCKS.name: plan.blocks} if plan.blocks else {}),
            pools=list(self._pools.values()),
            busiest=None if busiest is None else list(self._pools).index(busiest),
            overhead=Work() if busiest is None else operators.overhead(busiest),
            cpus=operators.cpus,
            ramp=operators.ramp,
            splits=plan.splits,
            gil=self._gil.held,
            are_threads_costly=self._loads[None] >= _MATTERS * most,
            do_threads_compute=share_of(self._in_threads, pl.col("cpu")) > _MOSTLY,
            sees_operators=self.sees_operators,
        )

    def _weigh(self, number: int, greatest_load: float) -> None:
        """Fills in what depends on the operator's steps, or on the other operators."""
        pool, turns, source_blocks = self._pools[number], stages.turns_of(self, number), self.operators.plan.blocks
        seconds = [(seconds_in(turns.filter(source=place)), step) for place, step in enumerate(pool.operator["steps"])]
        pool.name = label_of_step(max(seconds, key=lambda pair: pair[0])[1]) if seconds else pool.worker
        pool.matters = self._loads[number] >= _MATTERS * greatest_load
        pool.is_mostly_reading = sum(x for x, step in seconds if step["name"] in READS) > _MOSTLY * seconds_in(turns)
        # Ray can cut up what it has read, but may be unable to cut up the reading.
        is_alike = source_blocks and pool.blocks and _NEARLY_ALL < pool.blocks / source_blocks < 1 / _NEARLY_ALL
        pool.follows_the_source = bool(is_alike) and not pool.is_mostly_reading
        if pool.worker == "actor":
            own = self.operators.tasks[number]["process"].implode()
            pool.running = 0 if self.start_ups.filter(pl.col("process").is_in(own)).height else pool.width
        else:  # A process that has run no task has yet to import Ray Data, and another operator may need one that has.
            used = min(pool.width, self.operators.tasks[number]["process"].n_unique())
            pool.running = max(used, sum(worker.epoch is None for worker in self.workers) - 1)

    def own_records(self) -> dict[str, Records]:
        records = {
            pool.stage: Records("loading", self.operators.costs[x]) for x, pool in self._pools.items() if pool.block
        }
        for source in (BATCHING, FINALIZING):
            records[self.stage_names[source]] = Records("loading", work_in(self.fetches.filter(source=source)))
        records[IN_THREADS] = Records("loading", work_in(self._in_threads, blocked=BLOCKED * (1 - self._gil.waited)))
        # An epoch's first wait holds its planning, which is a cost of the epoch.
        waits = self.of_kind("wait").filter(pl.col("batch") > 0, outcome="done")
        records[IN_THE_LOOP] = Records("loading", Work(seconds_in(waits, pl.col("cpu")) / max(1, waits.height)))
        actors = sum(x.width for x in self.model.graph if x.blocks and not x.blocks.running)
        records[BARRIER] = Records("overhead", Work())
        return records | starts.costs_of_starting(self, self.start_ups, actors)

    def pipeline_stages(self) -> list[StreamStage]:
        return (
            stages.pipeline_stages(self, self.operators) if self.sees_operators or self.facts.get("collate_fn") else []
        )

    def seconds_per_sample(self, fetches: pl.DataFrame) -> float | None:
        """Blocks that were made and never taken are left out, and so is the part of a shared block that others took."""
        if fetches.is_empty() or not self.samples:
            return None
        numbers = set(fetches["source"].unique() - FIRST_OPERATOR) & self.operators.tasks.keys()
        return (
            sum(map(self.operators.seconds, numbers)) + seconds_in(fetches.filter(~_is_an_operators))
        ) / self.samples

    @cached_property
    def worker_fetches(self) -> pl.DataFrame:
        return self._in_threads if self._busiest is None else self.fetches.filter(source=FIRST_OPERATOR + self._busiest)

    @cached_property
    def collecting(self) -> Intervals:
        return self.waiting

    def other_loading(self) -> Iterator[tuple[str, int, pl.DataFrame]]:
        for number, load in self._loads.items():
            if number == self._busiest or load < _MATTERS / 2 * self.seconds:
                continue
            if number is None:
                threads = threads_for(self.settings)
                yield f"{IN_THREADS}, in {words.count(threads, 'thread')}", threads, self._in_threads
            else:
                pool = self._pools[number]
                name = f"{label_of(pool.operator)}, in {words.count(pool.width, pool.worker)}"
                yield name, pool.width, self.fetches.filter(source=FIRST_OPERATOR + number)

    @cached_property
    def stacks(self) -> pl.DataFrame:
        """While an actor's task waits for the thread that calls the user's object, that one's stacks stand for it."""
        everyones, blocks = self.run_stacks(), self.fetches.filter(_is_an_operators)
        ordinary = blocks.filter(~pl.col("span").is_in(self.first_uses["span"].implode()))
        borrowed = pl.col("span").is_in(ordinary.filter(pl.col("loader") != self.id)["span"].cast(pl.Int64).implode())
        stacks = pl.concat([super().stacks, everyones.filter(borrowed)])
        callers = [(x.id, note["tid"]) for x in self.workers for note in x.notes if note["topic"] == "ray-caller"]
        if not callers:
            return stacks
        frames, threads = (
            self.capture.frames,
            pl.DataFrame(callers, stacks.select("process", "tid").schema, orient="row"),
        )
        hands_on = frames.filter(pl.col("file").str.contains(_CALLED_BY_AN_ACTOR))["stack"].implode()
        around = ordinary.select("process", "start", "end", span=pl.col("span").cast(pl.Int64)).sort("start")
        called = (
            everyones.join(threads, on=["process", "tid"], maintain_order="left")
            .filter("is_own")
            .drop("span")
            .join_asof(around, left_on="time", right_on="start", by="process", check_sortedness=False)
            .filter(pl.col("time") < pl.col("end"))
            .with_columns(stage=pl.lit("sample"))
        )
        is_waiting = pl.col("stack").is_in(hands_on) & (pl.col("state") == "blocked") & ~pl.col("is_own")
        return pl.concat([stacks.filter(~is_waiting), called.select(stacks.columns)]).sort("time")

    def untraced_batches(self) -> int:
        return 0

    def why_unseen(self) -> Gap | None:
        """A loop that seldom waits for blocks can be judged without knowing how they were made."""
        for_blocks = self.waiting - Intervals.of(self.fetches) - self.warm_up
        if self.sees_operators or (for_blocks.seconds < HARDLY_WAITS * self.seconds and not self._is_mostly_warm_up):
            return None
        if self.is_attached:
            advice = "`looptrace run` gives each operator's time, and the setting that helps."
            known, reason = unseen.by_sampled_stacks(self), "Ray's tasks cannot be tied to a dataset from outside"
        else:
            known, advice = unseen.by_rays_figures(self.executions), unseen.HOW_TO_TRACE
            reason = "the loop waits for Ray's workers, which were started outside this trace"
        return Gap(reason, " ".join(filter(None, [known, advice])))

    @property
    def _is_mostly_warm_up(self) -> bool:
        """Unseen, the making of the first blocks cannot be told from the start of their workers."""
        return self.warm_up.seconds > self.seconds / 2

    def notes(self) -> list[str]:
        barriers = [x for x in self.operators.plan.operators if x["kind"] == "barrier" and x["steps"]]
        found = [
            f"{x['steps'][-1]['name']} gives nothing until it has all of its input. Its own tasks are not timed, and "
            "count as part of starting the epoch."
            for x in barriers
        ]
        if not (self.sees_operators or self.is_attached or self.why_unseen()):
            found.append("Ray's workers were started outside this trace, so its operators were not recorded.")
        return [f"{self.name}: {note}" for note in found]

    def explain(self) -> Topics:
        def described(pool: Pool) -> str:
            if not pool.block:
                return label_of(pool.operator)
            blocks = words.when(pool.blocks, f", on {words.count(pool.blocks or 0, 'block')} an epoch")
            setting = words.when(pool.operator["setting"], f" (--set {pool.setting})")
            return f"{label_of(pool.operator)} in {words.count(pool.width, pool.worker)}{setting}{blocks}"

        if self._pools:
            shared = words.when((splits := self.operators.plan.splits) > 1, f" {splits} loops share them.")
            yield "Operators", "; then ".join(map(described, self._pools.values())) + f".{shared}"
        yield "Batches", f"They are formatted and collated on {words.count(threads_for(self.settings), 'thread')}."

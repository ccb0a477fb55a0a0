"""Gives each span that a worker or an executor recorded its loader, epoch and operator, and drops all the others.

A block is not a batch, and nothing shows which batches its rows went into. So its spans have no `batch`.
"""

import heapq

import polars as pl

from looptrace.libraries.ray import COLLATING, FIRST_OPERATOR, FORMATTING
from looptrace.libraries.ray.executions import Execution, executions_of
from looptrace.libraries.ray.plan import label_of, label_of_step
from looptrace.read.dialect import Tables
from looptrace.read.tables import OUTCOME, Loader
from looptrace.reduce.sums import LENGTH

_NO_WORK_NS = 20_000_000  # A task that finds that it has no further block usually does so at once.
_THREAD = ["process", "tid"]
_WHOSE = {"loader": pl.Int32, "epoch": pl.Int32, "source": pl.Int32, "name": pl.String}

_kind, _outcome = pl.col("kind"), pl.col("outcome")


def address(tables: Tables, loaders: list[Loader]) -> Tables:
    shared = [process.id for process in tables.processes if process.shared_as]
    is_submit = (_kind == "dispatch") & pl.col("name").eq_missing("submit a task")
    is_a_workers = pl.col("process").is_in(shared) & pl.col("name").is_in(["block", "step", "__init__"]).fill_null(
        False
    )
    is_loose = pl.col("loader").is_null() & (is_submit | is_a_workers)
    loose, spans = tables.spans.filter(is_loose), _with_batching_threads(tables.spans.filter(~is_loose), loaders)
    executions = executions_of(loaders, tables.processes)
    operators = _operators(executions)
    submits = _submits(loose.filter(is_submit), operators)
    blocks = _blocks(loose.filter(kind="fetch"), submits, operators, is_partial=tables.left_out.height > 0)
    blocks = _with_slots(_without_cancelled_work(blocks, spans))
    blocks, turns = _with_other_threads(blocks, loose.filter(kind="stream_stage"), loose.filter(kind="thread"))
    firsts = blocks.sort("start").unique("process", keep="first").select("process", "loader", "epoch")
    inits = loose.filter(kind="worker_init").drop("loader", "epoch").join(firsts, on="process")
    parts = spans, submits, blocks, _named(turns, executions), inits
    spans = pl.concat(part.select(spans.columns).cast(spans.schema) for part in parts)
    return tables._replace(spans=spans, lanes=_lanes(tables.lanes, spans, blocks, submits, loaders))


def _with_batching_threads(spans: pl.DataFrame, loaders: list[Loader]) -> pl.DataFrame:
    is_ours = pl.col("loader").is_in([loader.id for loader in loaders]).fill_null(False) & (_kind == "fetch")
    in_the_pool = is_ours & pl.col("source").is_in([FORMATTING, COLLATING])
    number = pl.when(in_the_pool).then("tid").rank("dense").over("loader", "epoch") - 1
    names = {number: link["name"] for number, link in enumerate(loaders[0].sources)}
    name = pl.col("source").replace_strict(names, default=None, return_dtype=pl.String)
    return spans.with_columns(
        worker_id=pl.coalesce(number.cast(pl.Int32), "worker_id"), name=pl.when(is_ours).then(name).otherwise("name")
    )


def _operators(executions: list[Execution]) -> pl.DataFrame:
    rows = [
        (*each.owner, FIRST_OPERATOR + number, label_of(x), each.key, str(x["mark"]), each.start, x["kind"])
        for each in executions
        for number, x in enumerate(each.plan.operators)
    ]
    more = {"execution": pl.Int32, "stage": pl.String, "began": pl.Int64, "runs_on": pl.String}
    return pl.DataFrame(rows, _WHOSE | more, orient="row")


def _submits(submits: pl.DataFrame, operators: pl.DataFrame) -> pl.DataFrame:
    """Each gets its task's key as its `task`, which that task's blocks have too."""
    submits = submits.with_columns(
        execution=pl.col("epoch").cast(pl.Int32),
        source=(pl.col("source") + FIRST_OPERATOR).cast(pl.Int32),
        task=pl.col("value").cast(pl.Int32),
    )
    whose = operators.select("execution", "source", "loader", "epoch", operator="name")
    submits = submits.drop("loader", "epoch").join(whose, on=["execution", "source"])
    return submits.with_columns(value=None).sort("start")


def _blocks(blocks: pl.DataFrame, submits: pl.DataFrame, operators: pl.DataFrame, is_partial: bool) -> pl.DataFrame:
    """A shuffle submits its own tasks, and a long run is read in part. There a block goes by its operator's name."""
    blocks = (
        blocks.filter((_outcome != "exhausted") | (LENGTH - pl.col("queued").fill_null(0) > _NO_WORK_NS))
        .drop(*_WHOSE)
        .sort("start")
    )
    blocks = blocks.with_columns(
        pl.col("task").cast(pl.Int32),
        batch=None,
        outcome=pl.when(_outcome == "exhausted").then(pl.lit("done", OUTCOME)).otherwise(_outcome),
    )
    known = submits.select("task", "loader", "epoch", "source", name="operator")
    by_task = blocks.join(known.unique("task"), on="task")
    named = operators if is_partial else operators.filter(~pl.col("runs_on").is_in(["tasks", "actors"]))
    by_name = blocks.join(known, on="task", how="anti").join_asof(
        named.select(*_WHOSE, "stage", "began").sort("began"),
        left_on="start",
        right_on="began",
        by="stage",
        check_sortedness=False,
    )
    found = pl.concat([by_task, by_name.drop_nulls("loader").select(by_task.columns)])
    return found.with_columns(stage=None).sort("start")


def _without_cancelled_work(blocks: pl.DataFrame, spans: pl.DataFrame) -> pl.DataFrame:
    """Ray interrupts or kills the tasks that are running when a loop leaves its epoch. They neither hung nor failed."""
    waits = spans.filter(kind="wait").group_by("loader", "epoch")
    left = waits.agg(left=pl.when(_outcome.is_in(["done", "exhausted"]).all()).then(pl.col("end").max()))
    is_cancelled = (_outcome != "done") & (pl.col("end") > pl.col("left")).fill_null(False)
    blocks = blocks.join(left.cast({"epoch": pl.Int32}), on=["loader", "epoch"], how="left", maintain_order="left")
    return blocks.with_columns(
        outcome=pl.when(is_cancelled).then(pl.lit("seen_in_part", OUTCOME)).otherwise(_outcome),
        end=pl.when(is_cancelled & (_outcome == "open")).then(pl.max_horizontal("start", "left")).otherwise("end"),
    )


def _with_slots(blocks: pl.DataFrame) -> pl.DataFrame:
    """Any process may run a task. Its `worker_id` is the lowest that none of its operator's running tasks has."""
    task = ["loader", "epoch", "source", "task", "process"]
    tasks = blocks.group_by(task).agg(pl.col("start").min(), pl.col("end").max()).sort(*task[:3], "start")
    slots: list[int] = []
    for own in tasks.partition_by(task[:3], maintain_order=True):
        running, free = list[tuple[int, int]](), list[int]()
        for start, end in own.select("start", "end").iter_rows():
            while running and running[0][0] <= start:
                heapq.heappush(free, heapq.heappop(running)[1])
            slots.append(heapq.heappop(free) if free else len(running))
            heapq.heappush(running, (end, slots[-1]))
    tasks = tasks.select(*task, worker_id=pl.Series(slots, dtype=pl.Int32))
    return blocks.drop("worker_id").join(tasks, on=task, maintain_order="left")


def _with_other_threads(
    blocks: pl.DataFrame, turns: pl.DataFrame, threads: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The blocks and their steps' turns. What other threads did while the task's slept counts as the task's own."""
    lent = threads.select(*_THREAD, "start", lent_cpu="value", lent_queued=pl.col("queued").fill_null(0))
    around = blocks.select(*_THREAD, "start", "loader", "epoch", block="span", until="end", operator="source")
    turns = (
        turns.drop("loader", "epoch")
        .sort("start")
        .join_asof(around, on="start", by=_THREAD, check_sortedness=False)
        .filter(pl.col("start") < pl.col("until"))
        .join(lent.unique([*_THREAD, "start"]), on=[*_THREAD, "start"], how="left")
        .with_columns(end=pl.min_horizontal("end", "until"))
    )
    sums = turns.group_by(span="block").agg(pl.col("lent_cpu", "lent_queued").sum())
    used = pl.col("cpu") + pl.col("lent_cpu").fill_null(0)
    cpu = used.clip(0, LENGTH)
    queued = (pl.col("queued") + pl.col("lent_queued").fill_null(0)).clip(0, LENGTH - cpu)
    counted = {"cpu": cpu, "queued": queued, "process_cpu": used}
    return blocks.join(sums, on="span", how="left").with_columns(**counted), turns.with_columns(**counted)


def _named(turns: pl.DataFrame, executions: list[Execution]) -> pl.DataFrame:
    """A turn's `source` becomes its step's place in its operator. A transform that Ray adds goes with the last step."""
    rows = {
        (each.owner[0], FIRST_OPERATOR + number, transform): (place, label_of_step(step))
        for each in executions
        for number, operator in enumerate(each.plan.operators)
        for transform, (place, step) in enumerate(
            pair for pair in enumerate(operator["steps"]) for _ in range(pair[1]["transforms"])
        )
    }
    schema = {"loader": pl.Int32, "operator": pl.Int32, "source": pl.Int32, "step": pl.Int32, "label": pl.String}
    steps = pl.DataFrame([(*key, *step) for key, step in rows.items()], schema, orient="row").sort("source")
    found = turns.sort("source").join_asof(steps, on="source", by=["loader", "operator"], check_sortedness=False)
    return found.drop_nulls("step").with_columns(source="step", name="label")


def _lanes(
    lanes: pl.DataFrame, spans: pl.DataFrame, blocks: pl.DataFrame, submits: pl.DataFrame, loaders: list[Loader]
) -> pl.DataFrame:
    """A worker that only served other datasets is left with no spans."""

    def holds(some: pl.DataFrame) -> pl.Expr:
        return pl.col("lane").is_in(some["lane"].unique().implode())

    batching = spans.filter(_kind == "fetch", pl.col("loader").is_in([loader.id for loader in loaders]))
    is_a_worker = holds(blocks)
    name = (
        pl.when(is_a_worker)
        .then(pl.format("Ray worker {}", "pid"))
        .when(holds(submits) & (pl.col("role") == "thread"))
        .then(pl.lit("Ray executor"))
        .when(holds(batching) & (pl.col("role") == "loading"))
        .then(pl.lit("batching thread"))
    )
    return lanes.with_columns(
        name=name.otherwise("name"),
        role=pl.when(is_a_worker).then(pl.lit("worker")).otherwise("role"),
        worker_id=pl.coalesce(pl.when(is_a_worker).then("lane").rank("dense").cast(pl.Int32) - 1, "worker_id"),
        has_spans=holds(spans),
    )

"""Turns every file's events into one table of spans, and their blocks into one of samples."""

import numpy as np
import polars as pl

from looptrace.format import UNKNOWN, Block, Kind, Layout, Outcome
from looptrace.model.columns import looked_up
from looptrace.model.processes import Roster
from looptrace.model.reader import EVENT, CaptureFile
from looptrace.model.samples import SCHEMA, Blocks
from looptrace.model.tables import KIND, OUTCOME

_SUBJECTS = {
    "instance": pl.Int64,
    "loader": pl.Int32,
    "source": pl.Int32,
    "name": pl.String,
    "stage": pl.String,
    "site": pl.String,
    "spawned_worker": pl.Int32,
}


def read_spans(files: list[CaptureFile], roster: Roster) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Spans are numbered in the order of the files, and samples refer to their fetch by that number.

    The files' own copies, which are as large, are let go.
    """
    files = [file for file in files if file.name in roster.by_file]
    sizes = [len(file.events) for file in files]
    collate_start, process_cpu = np.zeros(sum(sizes), np.int64), np.zeros(sum(sizes), np.int64)
    detailed = np.zeros(sum(sizes), bool)
    samples = [pl.DataFrame(schema=SCHEMA)]
    for file, first_row in zip(files, np.cumsum([0, *sizes]).tolist(), strict=False):
        if len((blocks := Blocks(file)).rows):
            collate_start[first_row + blocks.rows] = blocks.header(Block.COLLATE_START)
            process_cpu[first_row + blocks.rows] = blocks.header(Block.PROCESS_CPU)
            detailed[first_row + blocks.rows] = blocks.header(Block.LAYOUT) & Layout.DETAILED.value != 0
            samples += blocks.samples(first_row, roster.shifts[file.host])
        file.words = np.empty(0, np.int64)
    spans = _taken_events(files).with_columns(
        file=np.repeat(np.arange(len(files), dtype=np.int32), sizes),
        collate_start=collate_start,
        process_cpu=process_cpu,
        detailed=detailed,
    )
    subjects, instance = _subjects(files, roster), pl.col("file").cast(pl.Int64) * 2**32 + pl.col("subject")
    spans = spans.with_columns(instance=instance).with_row_index("span")
    rows = pl.int_range(subjects.height, dtype=pl.UInt32, eager=True)
    subject = spans["instance"].replace_strict(subjects["instance"], rows, default=0)
    spans = spans.with_columns(
        *(looked_up(column, pl.col("file")) for column in _owners(files, roster)),
        *(looked_up(column, pl.lit(subject)) for column in subjects.drop("instance")),
    )
    return _tidy(spans), pl.concat(samples)


def _taken_events(files: list[CaptureFile]) -> pl.DataFrame:
    none = np.empty(0, EVENT)
    columns = {name: np.concatenate([none[name], *(file.events[name] for file in files)]) for name in EVENT.names or ()}
    for file in files:
        file.events = none
    return pl.DataFrame(columns)


def _tidy(spans: pl.DataFrame) -> pl.DataFrame:
    is_open = pl.col("outcome") == Outcome.OPEN.value
    start = pl.col("start") + pl.col("shift")
    end = pl.max_horizontal(start, pl.when(is_open).then("process_end").otherwise(pl.col("end") + pl.col("shift")))

    def known(name: str) -> pl.Expr:
        return pl.when(pl.col(name) != UNKNOWN).then(name)

    # The clock's counters are read a moment apart, so their parts can slightly exceed the whole.
    cpu = pl.col("cpu").clip(0, end - start)
    is_native = pl.col("kind").is_between(Kind.OPERATOR.value, Kind.READER_WAIT.value)
    has_counters = ~is_open & ~pl.col("kind").is_in([Kind.TRANSFORM.value, Kind.CALL.value])
    return spans.select(
        "span",
        pl.col("kind").replace_strict({kind.value: kind.name.lower() for kind in Kind}, return_dtype=KIND),
        "name",
        "stage",
        "site",
        "instance",
        "process",
        "pid",
        pl.col("tid").cast(pl.Int64),
        "loader",
        pl.coalesce("spawned_worker", "worker_id").alias("worker_id"),
        "source",
        known("epoch"),
        pl.when(pl.col("kind") != Kind.OPERATOR_TASK.value).then(known("batch")).alias("batch"),
        known("batch").alias("task"),
        start,
        end.alias("end"),
        pl.when(has_counters).then(cpu).alias("cpu"),
        pl.when(has_counters & ~is_native & pl.col("sees_queueing"))
        .then(pl.col("queued").clip(0, end - start - cpu))
        .alias("queued"),
        known("count"),
        known("value"),
        pl.col("outcome").replace_strict({o.value: o.name.lower() for o in Outcome}, return_dtype=OUTCOME),
        pl.when(pl.col("collate_start") != 0).then(pl.col("collate_start") + pl.col("shift")).alias("collate_start"),
        pl.when(pl.col("process_cpu") > 0).then("process_cpu").alias("process_cpu"),
        "detailed",
    )


def _owners(files: list[CaptureFile], roster: Roster) -> pl.DataFrame:
    owners = [roster.by_file[file.name] for file in files]
    rows = [
        (owner.id, owner.pid, owner.worker_id, owner.end, roster.shifts[owner.host], owner.sees_queueing)
        for owner in owners
    ]
    schema = {
        "process": pl.Int32,
        "pid": pl.Int64,
        "worker_id": pl.Int32,
        "process_end": pl.Int64,
        "shift": pl.Int64,
        "sees_queueing": pl.Boolean,
    }
    return pl.DataFrame(rows, schema=schema, orient="row")


def _subjects(files: list[CaptureFile], roster: Roster) -> pl.DataFrame:
    rows = [
        (
            number * 2**32 + note["id"],
            roster.loader_ids.get(note.get("loader", "")),
            note.get("source"),
            note.get("name", note.get("operator")),
            note.get("stage"),
            note.get("site"),
            note.get("worker_id"),
        )
        for number, file in enumerate(files)
        for note in file.about("subject")
    ]
    nothing = (-1, *[None] * (len(_SUBJECTS) - 1))  # first, for the events that have no subject
    return pl.DataFrame([nothing, *rows], _SUBJECTS, orient="row").unique("instance", maintain_order=True)

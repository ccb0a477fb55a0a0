"""Turns every file's events into one table of spans, and their blocks into one of samples."""

import numpy as np
import polars as pl

from looptrace.format import UNKNOWN, Block, Kind, Layout, Outcome
from looptrace.model.processes import Roster
from looptrace.model.reader import EVENT, CaptureFile
from looptrace.model.samples import SCHEMA, Blocks
from looptrace.model.tables import KIND, OUTCOME

_SUBJECTS = {
    "file": pl.Int32,
    "subject": pl.UInt32,
    "loader": pl.Int32,
    "source": pl.Int32,
    "name": pl.String,
    "stage": pl.String,
    "site": pl.String,
    "spawned_worker": pl.Int32,
}


def read_spans(files: list[CaptureFile], roster: Roster) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Spans are numbered in the order of the files, and samples refer to their fetch by that number."""
    files = [file for file in files if file.name in roster.by_file]
    events = np.concatenate([np.empty(0, EVENT), *(file.events for file in files)])
    sizes = [len(file.events) for file in files]
    collate_start, process_cpu, layout = np.zeros((3, len(events)), np.int64)
    samples = [pl.DataFrame(schema=SCHEMA)]
    for file, first_row in zip(files, np.cumsum([0, *sizes]).tolist(), strict=False):
        blocks = Blocks(file)
        if len(blocks.rows):
            collate_start[first_row + blocks.rows] = blocks.header(Block.COLLATE_START)
            process_cpu[first_row + blocks.rows] = blocks.header(Block.PROCESS_CPU)
            layout[first_row + blocks.rows] = blocks.header(Block.LAYOUT)
            samples.append(blocks.samples(first_row, roster.shifts[file.host]))
    spans = (
        pl.DataFrame({name: np.ascontiguousarray(events[name]) for name in EVENT.names or ()})
        .with_columns(
            file=np.repeat(np.arange(len(files), dtype=np.int32), sizes),
            collate_start=collate_start,
            process_cpu=process_cpu,
            detailed=layout & Layout.DETAILED.value != 0,
        )
        .with_row_index("span")
        .join(_owners(files, roster), on="file")
        .join(_subjects(files, roster), on=["file", "subject"], how="left")
    )
    return _tidy(spans), pl.concat(samples)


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
        (pl.col("file").cast(pl.Int64) * 2**32 + pl.col("subject")).alias("instance"),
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
        (number, owner.id, owner.pid, owner.worker_id, owner.end, roster.shifts[owner.host], owner.sees_queueing)
        for number, owner in enumerate(owners)
    ]
    schema = {
        "file": pl.Int32,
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
            number,
            note["id"],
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
    return pl.DataFrame(rows, schema=_SUBJECTS, orient="row").unique(["file", "subject"])

"""Turns every file's events into one table of spans, and their blocks into one of samples."""

from typing import Any

import numpy as np
import polars as pl

from looptrace.format import EVENT_FIELDS, UNKNOWN, Block, Kind, Layout, Outcome
from looptrace.read import left_out
from looptrace.read.columns import looked_up
from looptrace.read.files import EVENT, CaptureFile, Records
from looptrace.read.intervals import Intervals
from looptrace.read.launches import Source
from looptrace.read.processes import Roster
from looptrace.read.samples import SCHEMA, Blocks
from looptrace.read.tables import KIND, OUTCOME
from looptrace.read.ticks import spread_ticks

_SUBJECTS = {
    "instance": pl.Int64,
    "loader": pl.Int32,
    "source": pl.Int32,
    "name": pl.String,
    "stage": pl.String,
    "site": pl.String,
    "spawned_worker": pl.Int32,
}
_COLUMNS = {name: EVENT[name] for name in EVENT_FIELDS} | {
    "file": np.int32,
    "collate_start": np.int64,
    "process_cpu": np.int64,
    "detailed": np.bool_,
}
_NO_FILE = pl.lit(0, pl.Int32)
_KIND_BY_NAME = pl.col("kind").replace_strict({kind.value: kind.name.lower() for kind in Kind}, return_dtype=KIND)


def read_spans(
    sources: list[Source], roster: Roster, wanted: Intervals, excerpt: tuple[int, int] | None
) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    """Returns the spans that are `wanted`, their samples, and the table of the events that were left out.

    Spans are numbered in the order of the files, and samples refer to their fetch by that number.
    """
    columns: dict[str, list[Any]] = {name: [np.empty(0, dtype)] for name, dtype in _COLUMNS.items()}
    samples, rest, first_row = [pl.DataFrame(schema=SCHEMA)], [left_out.NONE.with_columns(file=_NO_FILE)], 0
    for number, source in enumerate(sources):
        shift = roster.shifts[source.file.host]
        chunks = (
            _inside(chunk, *(edge - shift for edge in excerpt)) if excerpt else chunk for chunk in source.events()
        )
        events, counts = left_out.split(chunks, Intervals(wanted.start - shift, wanted.end - shift))
        blocks = Blocks(events, source.checked.blocks(events))
        samples += blocks.samples(first_row, shift) if len(blocks.rows) else []
        for name, column in _columns(events, blocks, number).items():
            columns[name].append(column)
        rest += [counts.with_columns(file=pl.lit(number, pl.Int32))] if counts.height else []
        first_row += len(events)
    files = [source.file for source in sources]
    owners, subjects = _owners(files, roster), _subjects(files, roster)
    spans = pl.DataFrame({name: np.concatenate(columns.pop(name)) for name in _COLUMNS}).with_row_index("span")
    counts = _described(pl.concat(rest), owners, subjects).with_columns(
        _KIND_BY_NAME, pl.col("start", "end") + pl.col("shift"), pl.col("epoch").cast(pl.Int32)
    )
    return _tidy(_described(spans, owners, subjects)), pl.concat(samples), counts


def _inside(events: Records, since: int, until: int) -> Records:
    is_near = ((events["end"] >= since) | (events["outcome"] == Outcome.OPEN)) & (events["start"] <= until)
    return events.compress(is_near)


def _columns(events: Records, blocks: Blocks, file: int) -> dict[str, Any]:
    columns = {name: np.ascontiguousarray(events[name]) for name in EVENT_FIELDS}
    columns |= {name: np.zeros(len(events), dtype) for name, dtype in _COLUMNS.items() if name not in columns}
    columns["file"][:] = file
    columns["collate_start"][blocks.rows] = blocks.header(Block.COLLATE_START)
    columns["process_cpu"][blocks.rows] = blocks.header(Block.PROCESS_CPU)
    columns["detailed"][blocks.rows] = blocks.header(Block.LAYOUT) & Layout.DETAILED.value != 0
    return columns


def _described(events: pl.DataFrame, owners: pl.DataFrame, subjects: pl.DataFrame) -> pl.DataFrame:
    """With the columns of each one's process and subject."""
    events = events.with_columns(instance=pl.col("file").cast(pl.Int64) * 2**32 + pl.col("subject"))
    rows = pl.int_range(subjects.height, dtype=pl.UInt32, eager=True)
    subject = events["instance"].replace_strict(subjects["instance"], rows, default=0, return_dtype=pl.UInt32)
    return events.with_columns(
        *(looked_up(column, pl.col("file")) for column in owners),
        *(looked_up(column, pl.lit(subject)) for column in subjects.drop("instance")),
    )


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
    return spread_ticks(spans, has_counters).select(
        "span",
        _KIND_BY_NAME,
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
        (end - start).alias("recorded"),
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
    owners = [roster.by_file[file] for file in files]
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

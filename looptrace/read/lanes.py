"""One lane per thread, with the part that it plays."""

from collections import defaultdict
from typing import Any

import polars as pl

from looptrace.read.devices import DEVICE_TIDS, gpus_by_thread
from looptrace.read.dialect import Part, Thread, dialects
from looptrace.read.files import CaptureFile
from looptrace.read.processes import Roster
from looptrace.read.tables import Process

_SCHEMA = {
    "process": pl.Int32,
    "pid": pl.Int64,
    "tid": pl.Int64,
    "rank": pl.Int32,
    "role": pl.String,
    "name": pl.String,
    "loader": pl.Int32,
    "worker_id": pl.Int32,
    "thread_index": pl.Int32,
    "has_spans": pl.Boolean,
}
# The order in which lanes are shown. The roles of a library's own threads go between the two groups.
_FIRST_ROLES, _LAST_ROLES = ("loop", "device", "pin-memory"), ("worker", "loading", "feeder", "thread")

ThreadNotes = dict[int, dict[int, dict[str, Any]]]
"""What the notes say of each thread, by its process and its id."""


def thread_notes(files: list[CaptureFile], roster: Roster) -> ThreadNotes:
    facts: ThreadNotes = defaultdict(dict)
    for file in sorted(files, key=lambda file: file in roster.by_file):  # A process knows its own threads best.
        for note in file.about("thread"):
            seen_at = note.get("time", file.monotonic) + roster.shifts[file.host]
            if process := roster.by_file.get(file) or roster.find(file, note.get("pid", 0), seen_at):
                known = facts[process.id].setdefault(note["tid"], {})
                known.update((key, note[key]) for key in ("name", "os_name") if note.get(key))
                if "loader" in note:
                    known.setdefault("claimed_by", set()).add(note["loader"])
    return facts


def find_lanes(noted: ThreadNotes, roster: Roster, spans: pl.DataFrame, readings: pl.DataFrame) -> pl.DataFrame:
    """Of the processes that have spans, which leaves out launchers, compile workers and the like."""
    work = spans.group_by("process", "tid").agg(
        kinds=pl.col("kind").unique(),
        loaders=pl.col("loader").drop_nulls().unique(),
        pool_index=pl.col("value").filter(pl.col("kind") == "operator_task").max(),
    )
    involved = work["process"].unique().to_list()
    usage = _usage(readings.filter(pl.col("process").is_in(involved)))
    facts = {thread: dict[str, Any]() for thread in usage.select("process", "tid").iter_rows()}
    facts |= {(process, tid): known for process in involved for tid, known in noted.get(process, {}).items()}
    for row in work.iter_rows(named=True):
        facts[row["process"], row["tid"]] = facts.get((row["process"], row["tid"]), {}) | row
    rows = [_lane(roster, roster.processes[process], tid, known) for (process, tid), known in facts.items()]
    lanes = pl.DataFrame(rows, schema=_SCHEMA, orient="row").join(usage, on=["process", "tid"], how="left")
    roles = [*_FIRST_ROLES, *sorted(set(lanes["role"]) - {*_FIRST_ROLES, *_LAST_ROLES}), *_LAST_ROLES]
    order = pl.col("role").cast(pl.Enum(roles))
    return lanes.sort("rank", "process", order, "loader", "thread_index", "tid").with_row_index("lane")


def _usage(readings: pl.DataFrame) -> pl.DataFrame:
    def last(gauge: str) -> pl.Expr:
        return pl.col("value").filter(pl.col("gauge") == gauge).last()

    threads = readings.drop_nulls(["process", "tid"]).group_by("process", "tid")
    return threads.agg(cpu=last("thread_cpu"), queued=last("thread_queued"))


def _lane(roster: Roster, process: Process, tid: int, known: dict[str, Any]) -> tuple[Any, ...]:
    claims, served = list(known.get("claimed_by", ())), known.get("loaders", ())
    claimed_by = roster.loader(claims[0]) if len(claims) == 1 else None
    thread = Thread(known.get("os_name", ""), set(known.get("kinds", ())), known.get("pool_index"), claimed_by)
    part, own = _part_in_loading(process, tid, thread, known.get("name")), _part_in_a_library(roster, process, thread)
    if own and (not part or own.pool_index is not None):
        part, served = own, [own.loader and own.loader.id]
    role, name, _, pool_index = part or Part("thread", known.get("name") or thread.os_name or "thread")
    loader = served[0] if len(served) == 1 else process.loader
    has_spans = bool(thread.kinds)
    return process.id, process.pid, tid, process.rank, role, name, loader, process.worker_id, pool_index, has_spans


def _part_in_loading(process: Process, tid: int, thread: Thread, python_name: str | None) -> Part | None:
    kinds, name = thread.kinds, python_name or thread.os_name
    if "device_wait" in kinds:
        # By CUDA's name for it, since "GPU 0" in the readings is NVML's number, and may be another.
        note = gpus_by_thread(process).get(tid - DEVICE_TIDS)
        return Part("device", f"GPU (cuda:{note['index']})" if note else "GPU")
    if "worker" in kinds:
        return Part("worker", f"worker {process.worker_id}")
    if "put" in kinds:
        return Part("thread", f"prefetching thread ({name})")
    if kinds & {"wait", "prepare", "build", "take"}:
        return Part("loop", "loop" if tid == process.pid else f"loop ({name})")
    if "fetch" in kinds:
        return Part("loading", name or "thread")
    if "serialize" in kinds:
        return Part("feeder", f"worker {process.worker_id} hand-off")
    return Part("pin-memory", "pin-memory thread") if "pin" in kinds else None


def _part_in_a_library(roster: Roster, process: Process, thread: Thread) -> Part | None:
    own = [loader for loader in roster.loaders if loader.process == process.id]
    parts = (dialect.part_of(thread, [x for x in own if x.kind == kind]) for dialect, kind in dialects().items())
    return next(filter(None, parts), None)

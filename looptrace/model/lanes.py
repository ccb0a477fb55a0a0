"""One lane per thread, with the part that it plays."""

import re
from collections import defaultdict
from typing import Any

import polars as pl

from looptrace.model.devices import DEVICE_TIDS
from looptrace.model.processes import Roster
from looptrace.model.reader import CaptureFile
from looptrace.model.tables import Process

_POOL_THREAD = re.compile(r"\[DALI\]\[[TN][PT](\d{1,6})\]")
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
# Listed in the order in which lanes are shown.
ROLES = (
    "loop",
    "device",
    "pin-memory",
    "dali-executor",
    "dali-pool",
    "dali-reader",
    "worker",
    "loading",
    "feeder",
    "thread",
)

Thread = tuple[int, int]


def find_lanes(files: list[CaptureFile], roster: Roster, spans: pl.DataFrame, readings: pl.DataFrame) -> pl.DataFrame:
    facts = _thread_notes(files, roster)
    work = spans.group_by("process", "tid").agg(
        kinds=pl.col("kind").unique(),
        loaders=pl.col("loader").drop_nulls().unique(),
        thread_index=pl.col("value").filter(pl.col("kind") == "operator_task").max(),
        first=pl.col("start").min(),
    )
    for row in work.iter_rows(named=True):
        facts[row["process"], row["tid"]].update(row)
    usage = _usage(readings)
    for thread in usage.select("process", "tid").iter_rows():
        facts[thread]  # a thread that only the launcher saw still gets a lane
    involved = set(work["process"])  # not launchers, compile workers and others that recorded nothing
    rows = [
        _lane(roster, roster.processes[process], tid, known)
        for (process, tid), known in facts.items()
        if process in involved
    ]
    lanes = pl.DataFrame(rows, schema=_SCHEMA, orient="row").join(usage, on=["process", "tid"], how="left")
    order = pl.col("role").cast(pl.Enum(ROLES))
    return lanes.sort("rank", "process", order, "loader", "thread_index", "tid").with_row_index("lane")


def _thread_notes(files: list[CaptureFile], roster: Roster) -> dict[Thread, dict[str, Any]]:
    facts: dict[Thread, dict[str, Any]] = defaultdict(dict)
    for file in sorted(files, key=lambda file: file.name in roster.by_file):  # a process knows its own best
        for note in file.about("thread"):
            seen_at = note.get("time", file.monotonic) + roster.shifts[file.host]
            process = roster.by_file.get(file.name) or roster.find(file, note.get("pid", 0), seen_at)
            if process:
                known = facts[process.id, note["tid"]]
                known.update((key, note[key]) for key in ("name", "os_name", "loader") if note.get(key))
                if "loader" in note:
                    known.setdefault("claimed_by", set()).add(note["loader"])
    return facts


def _usage(readings: pl.DataFrame) -> pl.DataFrame:
    def last(gauge: str) -> pl.Expr:
        return pl.col("value").filter(pl.col("gauge") == gauge).last()

    threads = readings.drop_nulls(["process", "tid"]).group_by("process", "tid")
    return threads.agg(cpu=last("thread_cpu"), queued=last("thread_queued"))


def _lane(roster: Roster, process: Process, tid: int, known: dict[str, Any]) -> tuple[Any, ...]:
    pool = _POOL_THREAD.match(known.get("os_name", ""))
    index = known.get("thread_index") if pool is None else int(pool[1])
    role, name = _part(process, tid, known, index)
    loaders = known.get("loaders", ())
    loader = loaders[0] if len(loaders) == 1 else process.loader
    if role.startswith("dali"):
        claim = known["loader"] if len(known.get("claimed_by", ())) == 1 else ""
        loader = roster.loader_ids.get(claim, _only_candidate(roster, process, role))
    return (
        process.id,
        process.pid,
        tid,
        process.rank,
        role,
        name,
        loader,
        process.worker_id,
        index,
        "kinds" in known,
    )


def _part(process: Process, tid: int, known: dict[str, Any], pool_index: int | None) -> tuple[str, str]:
    kinds, os_name = set(known.get("kinds", ())), known.get("os_name", "")
    if pool_index is not None:
        return "dali-pool", f"DALI operator thread {pool_index}"
    if "device_wait" in kinds:
        notes = (note for note in process.notes if note["topic"] == "device" and note["tid"] == tid - DEVICE_TIDS)
        return "device", next((f"GPU {note['index']}" for note in notes), "GPU")
    if "worker" in kinds:
        return "worker", f"worker {process.worker_id}"
    if "put" in kinds:
        return "thread", f"prefetching thread ({known.get('name') or os_name})"
    if kinds & {"wait", "prepare", "build", "take"}:
        return "loop", "loop" if tid == process.pid else f"loop ({known.get('name') or os_name})"
    if "fetch" in kinds:
        return "loading", known.get("name") or os_name or "thread"
    if "serialize" in kinds:
        return "feeder", f"worker {process.worker_id} hand-off"
    if "pin" in kinds:
        return "pin-memory", "pin-memory thread"
    if "read" in kinds or os_name == "PrefetchWorker":
        return "dali-reader", "DALI reader"
    if "operator" in kinds or os_name.startswith(("[DALI] Executor", "[DALI][WT]")):
        return "dali-executor", "DALI executor"
    return "thread", known.get("name") or os_name or "thread"


def _only_candidate(roster: Roster, process: Process, role: str) -> int | None:
    """The pipeline that a thread must belong to, when nothing saw the thread being made."""
    pipelines = [loader for loader in roster.loaders if loader.process == process.id and loader.kind == "dali"]
    if len(pipelines) > 1 and role == "dali-reader":
        pipelines = [p for p in pipelines if any("readers" in op for op in p.facts["operators"].values())]
    elif len(pipelines) > 1:
        pipelines = [pipeline for pipeline in pipelines if pipeline.facts.get("already_built")]
    return pipelines[0].id if len(pipelines) == 1 else None

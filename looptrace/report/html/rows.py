"""The timeline's rows: lanes grouped by rank, loader and role. Threads that take turns at one job share a row."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from looptrace.read import Capture

# Listed in the order in which they are shown.
_SECTIONS = {
    "loop": "Training process",
    "device": "Training process",
    "pin-memory": "Training process",
    "dali-executor": "DALI executor",
    "dali-reader": "DALI executor",
    "dali-pool": "Operator threads",
    "worker": "Workers",
    "loading": "Loading threads",
    "thread": "Other threads",
    "feeder": "Threads that send batches",
}
_ALWAYS_SHOWN = ("dali-pool", "worker")  # that one of these did nothing is worth seeing
NO_LOADER = -1


@dataclass
class Row:
    loader: int | None
    rank: int
    section: str
    name: str
    lanes: list[int] = field(default_factory=list)


def arrange(capture: Capture, activity: pl.DataFrame) -> tuple[list[Row], pl.DataFrame]:
    """Returns the rows, and the row of each lane and owner.

    `activity` has lane, owner (a loader, or NO_LOADER), first and last. A loop with two loaders has a row in each.
    """
    idle = capture.lanes.filter(pl.col("role").is_in(_ALWAYS_SHOWN)).join(activity, on="lane", how="anti")
    idle = idle.select("lane", owner=pl.col("loader").fill_null(NO_LOADER), first=0, last=capture.end)
    uses = pl.concat([activity, idle], how="vertical_relaxed").join(capture.lanes, on="lane").sort("first", "lane")
    jobs = defaultdict(list)
    for use in uses.iter_rows(named=True):
        jobs[_job(use)].append(use)
    rows: list[Row] = []
    places = []
    for _, job in sorted(jobs.items()):
        shifts = _in_turns(job)
        for number, shift in enumerate(shifts):
            first = shift[0]
            loader = None if first["owner"] == NO_LOADER else first["owner"]
            name = _name(capture, shift, number if len(shifts) > 1 else None)
            places += [(use["lane"], use["owner"], len(rows)) for use in shift]
            rows.append(Row(loader, first["rank"], _section(first), name, [use["lane"] for use in shift]))
    return rows, pl.DataFrame(places, {"lane": pl.UInt32, "owner": pl.Int32, "row": pl.UInt32}, orient="row")


def _job(use: dict[str, Any]) -> tuple[int, ...]:
    """Lanes with one key may share a row, and keys sort in the order of rows."""
    is_unowned = use["owner"] == NO_LOADER
    role = list(_SECTIONS).index(use["role"] if use["role"] in _SECTIONS else "thread")
    process = use["process"] if is_unowned else 0
    worker = -1 if use["worker_id"] is None else use["worker_id"]
    return use["rank"], is_unowned, use["owner"], role, process, worker, use["thread_index"] or 0


def _in_turns(uses: list[dict[str, Any]]) -> list[list[dict[str, Any]]]:
    if uses[0]["role"] in ("worker", "feeder"):  # an epoch's worker may linger into the next one's time
        return [uses]
    shifts: list[list[dict[str, Any]]] = []
    for use in uses:
        if free := next((shift for shift in shifts if shift[-1]["last"] <= use["first"]), None):
            free.append(use)
        else:
            shifts.append([use])
    return shifts


def _section(use: dict[str, Any]) -> str:
    if use["role"] == "thread" and use["worker_id"] is not None:
        return "Threads in workers"
    return _SECTIONS.get(use["role"], "Other threads")


def _name(capture: Capture, shift: list[dict[str, Any]], number: int | None) -> str:
    use, suffix = shift[0], "" if number is None else f" {number}"
    if use["role"] == "feeder":
        return f"worker {use['worker_id']}"
    if use["role"] == "thread" and use["worker_id"] is not None:
        return f"worker {use['worker_id']} thread{suffix}"
    if use["role"] == "thread":
        names = {use["name"] for use in shift}
        return names.pop() if len(names) == 1 else f"{capture.processes[use['process']].label} threads"
    name: str = use["name"].removeprefix("DALI ")
    return name.removeprefix("operator ") if use["role"] == "dali-pool" else name + suffix

"""A run, read. Times are integer nanoseconds since the run began."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl

from looptrace.format import Gauge, Kind, Outcome, State
from looptrace.profile.clocks import Alignment
from looptrace.profile.evidence import Totals
from looptrace.profile.launch import Launch
from looptrace.read.stretches import Stretches

OPERATOR_KINDS = ("operator", "operator_setup", "operator_task", "decode", "reader_wait")

KIND = pl.Enum([kind.name.lower() for kind in Kind] + ["collate", "prefetch", "relay", "device_step"])
OUTCOME = pl.Enum([outcome.name.lower() for outcome in Outcome])
GAUGE = pl.Enum([gauge.name.lower() for gauge in Gauge])
STATE = pl.Enum([state.name.lower().replace("_", "-") for state in State])

STACKS_SCHEMA: dict[str, Any] = {
    "time": pl.Int64,
    "process": pl.Int32,
    "tid": pl.Int64,
    "weight": pl.Int64,
    "state": STATE,
    "blocked_on": pl.String,
    "stack": pl.Int64,
    "is_outside_the_gil": pl.Boolean,
}
FRAMES_SCHEMA: dict[str, Any] = {
    "stack": pl.Int64,
    "depth": pl.Int32,
    "file": pl.String,
    "line": pl.Int32,
    "function": pl.String,
    "first_line": pl.Int32,
}


@dataclass
class Process:
    id: int
    host: str
    pid: int
    start: int
    end: int
    launch: int = 0
    """Its launcher's place in `Capture.launches`."""
    shift: int = 0
    """What to add to a time in its `notes` to get run time."""
    parent: int | None = None
    name: str = "python"
    role: str = "other"
    """"main" (it has a loader), "worker" or "other"."""
    shared_as: str | None = None
    """What to call it, if it may work for the loaders of any rank. Its records are then read with those of each."""
    rank: int = 0
    loader: int | None = None
    worker_id: int | None = None
    epoch: int | None = None
    """The epoch in which a worker was started."""
    ready: int | None = None
    """When a worker first asked for work."""
    cores: list[int] | None = None
    compute_threads: int | None = None
    exit_status: int | None = None
    has_ended: bool = False
    sees_queueing: bool = True
    """Without Linux's /proc, waiting for a core looks just like being blocked."""
    notes: list[dict[str, Any]] = field(default_factory=list)
    stalls: list[dict[str, Any]] = field(default_factory=list)
    """Warnings given while it ran: since, time, doing, blocked (words, or None) and stack (lines, innermost first)."""

    @property
    def checking(self) -> list[tuple[int, int]]:
        """When it waited for --check-data, which is no part of the job's own time."""
        notes = (note for note in self.notes if note["topic"] == "checking")
        return [(note["start"] + self.shift, note["end"] + self.shift) for note in notes]

    @property
    def label(self) -> str:
        return {"worker": f"worker {self.worker_id}", "main": "main process"}.get(
            self.role, self.shared_as or self.name
        )


@dataclass
class Loader:
    """One loader in one rank, over all its epochs."""

    id: int
    name: str
    kind: str
    """Which library's it is, as that library's folder declares."""
    rank: int
    process: int
    settings: dict[str, Any]
    facts: dict[str, Any]
    """The rest of what the probe noted: file, line, version, start_method, stream, sources, operators..."""
    key: str = ""
    """What notes call it."""
    unreached_workers: list[int] = field(default_factory=list)

    @property
    def sources(self) -> list[dict[str, Any]]:
        return list(self.facts.get("sources", ()))


@dataclass
class BudgetUse:
    """Of several launchers' budgets, the earliest times count. They are None if that point was not reached."""

    size: int = 0
    thinned_at: int | None = None
    spent_at: int | None = None
    totals: dict[str, Totals] = field(default_factory=dict)
    """By the loader's key."""
    digests: list[dict[str, Any]] = field(default_factory=list)
    """The launcher's samples of the batches that came after it was spent."""
    left_behind: list[dict[str, Any]] = field(default_factory=list)
    """The launcher's notes on ranks that stood in a step after another had run out of batches."""


@dataclass
class Capture:
    folder: Path
    origin: int
    """The first host's monotonic clock at time zero."""
    unix_origin: int
    end: int
    duration: int
    """Of the job, which goes on past `end` if its budget was spent."""
    job: Launch
    """The first launcher's facts, with an ending that speaks for all."""
    launches: list[Launch]
    """A job has several when each node or rank has its own."""
    is_damaged: bool
    clocks: Alignment
    processes: list[Process]
    """These and `loaders` are all that the launches had, though only some ranks may have been read."""
    loaders: list[Loader]
    problems: list[str]
    """Damaged files and failed probes, in words."""

    ranks: list[int]
    """Those that were read."""
    stretches: Stretches
    """What the tables below cover. Outside them, a long run has only the spans that come with a worker or an epoch."""

    lanes: pl.DataFrame
    """One row a thread: lane, process, pid, tid, rank, role, name, loader, worker_id, thread_index, cpu, queued."""

    spans: pl.DataFrame
    """One row an event, by start: span, kind, name, lane, process, pid, tid, loader, worker_id, source, epoch,
    batch, task, start, end, cpu, queued, count, value, outcome, stage, site, weight (see `stretches`); for fetches
    collate_start, process_cpu and detailed (slowed by --detail); for spans inside a sample, fetch (its span); for an
    operator's work on one sample, index_in_batch and index."""

    samples: pl.DataFrame
    """fetch (its span), start, end, index, dataset_index, key, unfinished. Times are null in a batched fetch."""

    batches: pl.DataFrame
    """One row a batch, with the times of each stage of its journey; see batches.py."""

    epochs: pl.DataFrame
    """loader, epoch, start, end, exhausted; and of all its batches, read or not: batches, samples, first_batch (when
    the loop got that) and unread_wait (for those that have no spans)."""

    readings: pl.DataFrame
    """time, launch, process (null for that launch's machine), tid (null for a process), gauge, value, and a name:
    the kernel function for blocked_in, or "GPU 0" and so on for gpu_busy, of the job's own GPUs."""

    budget: BudgetUse

    stacks: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema=STACKS_SCHEMA))
    """One row a sampled Python stack, by time: time, process, tid, weight (the thread time that it stands for),
    state, blocked_on, stack and is_outside_the_gil. Stack 0 has no frames: it changed too fast to be read."""

    frames: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema=FRAMES_SCHEMA))
    """stack, depth (0 is outermost), file, line, function, first_line. looptrace's own frames are left out."""

    libraries: tuple[str, ...] = ()
    """The folders of the libraries in `frames` that lay outside `site-packages`."""

    no_stacks: str | None = None
    """Why some or all stacks could not be read, and how to allow it, as a sentence for the user."""

    is_sampled: bool = False
    """The run is too long to read whole, so `stretches` stand for it."""

    def located_samples(self) -> pl.DataFrame:
        """Samples with their fetch's lane, ids and batch. The stored table leaves these out to stay small."""
        where = self.spans.select("lane", "pid", "tid", "loader", "worker_id", "epoch", "batch")
        return where[self.samples["fetch"]].hstack(self.samples)

    def workers_of(self, loader: Loader) -> list[Process]:
        return [process for process in self.processes if process.role == "worker" and process.loader == loader.id]

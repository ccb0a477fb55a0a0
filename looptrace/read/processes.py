"""Who took part in a run: processes and loaders, from the notes in every file."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from looptrace.format import loader_name
from looptrace.read.dialect import dialects
from looptrace.read.files import CaptureFile
from looptrace.read.intervals import Times
from looptrace.read.tables import Loader, Process


@dataclass
class Roster:
    shifts: dict[str, int]
    """Per host, what to add to its monotonic clock to get run time."""
    processes: list[Process] = field(default_factory=list)
    loaders: list[Loader] = field(default_factory=list)
    loader_ids: dict[str, int] = field(default_factory=dict)
    by_pid: dict[tuple[int, str, int], list[Process]] = field(default_factory=lambda: defaultdict(list))
    by_file: dict[CaptureFile, Process] = field(default_factory=dict)

    def add(self, file: CaptureFile, pid: int, start: int, end: int) -> Process:
        process = Process(len(self.processes), file.host, pid, start, end, file.launch, self.shifts[file.host])
        self.processes.append(process)
        self.by_pid[file.launch, file.host, pid].append(process)
        return process

    def loader(self, key: str) -> Loader | None:
        return self.loaders[self.loader_ids[key]] if key in self.loader_ids else None

    def find(self, file: CaptureFile, pid: int, time: int) -> Process | None:
        """The process that `file` means by a pid. Pids are reused, so take the holder alive nearest to `time`."""
        holders = self.by_pid.get((file.launch, file.host, pid), ())
        return min(holders, key=lambda process: max(process.start - time, time - process.end), default=None)

    def owners(self, file: CaptureFile, pids: Times, times: Times) -> pl.Series:
        """The id of the process that each pid meant at each time, or null."""
        found = np.full(len(pids), -1, np.int32)
        for pid in np.unique(pids).tolist():
            holders, rows = self.by_pid.get((file.launch, file.host, pid), ()), np.flatnonzero(pids == pid)
            distances = [np.maximum(process.start - times[rows], times[rows] - process.end) for process in holders]
            if holders:
                found[rows] = np.array([process.id for process in holders])[np.argmin(distances, axis=0)]
        return pl.Series("process", found).replace(-1, None)

    def rank_of(self, process: Process) -> int | None:
        """Its own, or that of its nearest ancestor that has a part in loading. None for a launcher, for instance."""
        for _ in self.processes:  # Reused pids could make a chain of parents go round for ever.
            if process.role != "other":
                return process.rank
            if not (parents := self.by_pid.get((process.launch, process.host, process.parent or 0))):
                break
            process = parents[0]
        return None


def index_processes(last_events: dict[CaptureFile, int], shifts: dict[str, int]) -> Roster:
    """`last_events` has every file, with the last time in its events, or zero."""
    roster, files = Roster(shifts), list(last_events)
    for file in files:
        for note in file.about("process"):
            start = file.monotonic + shifts[file.host]
            process = roster.add(file, file.pid, start, max(last_events[file], file.monotonic) + shifts[file.host])
            process.parent, process.notes = note["parent"], file.notes
            process.sees_queueing = bool(note.get("has_schedstat", True))
            roster.by_file[file] = process
            _add_loaders(roster, file, process)
    for file in files:
        if file not in roster.by_file and last_events[file]:  # a native probe writes a file of its own
            start = file.monotonic + shifts[file.host]
            owner = roster.find(file, file.pid, start) or roster.add(file, file.pid, start, start)
            owner.end = max(owner.end, last_events[file] + shifts[file.host])
            roster.by_file[file] = owner
    own_topics = {topic for dialect in dialects() for topic in dialect.topics}
    for file in files:
        _apply_notes(roster, file, own_topics)
    _name_uniquely(roster.loaders)
    return roster


def _add_loaders(roster: Roster, file: CaptureFile, process: Process) -> None:
    for note in file.about("loader"):
        facts = {
            name: value for name, value in note.items() if name not in ("topic", "key", "kind", "rank", "settings")
        }
        name = loader_name(note)
        loader = Loader(len(roster.loaders), name, note["kind"], note["rank"], process.id, note["settings"], facts)
        loader.key = note["key"]
        roster.loaders.append(loader)
        roster.loader_ids[note["key"]] = loader.id
        process.role, process.rank, process.cores = "main", loader.rank, note.get("cores")


def _apply_notes(roster: Roster, file: CaptureFile, own_topics: set[str]) -> None:
    shift, own = roster.shifts[file.host], roster.by_file.get(file)
    for note in file.notes:
        topic = note["topic"]
        loader = roster.loader(note["loader"]) if topic in ("worker", "unreached-workers") else None
        if topic == "worker" and own and loader:
            own.role, own.loader, own.rank = "worker", loader.id, loader.rank
            own.worker_id, own.epoch = note["worker_id"], note["epoch"]
        elif topic == "shared" and own:
            own.shared_as = note["name"]
        elif topic == "ready" and own:
            own.ready, own.cores, own.compute_threads = (
                note["time"] + shift,
                note["cores"],
                note.get("compute_threads"),
            )
        elif topic == "unreached-workers" and loader:
            loader.unreached_workers += note["pids"]
        elif topic in own_topics and (subject := roster.loader(str(note.get("loader")))):
            subject.facts.update((name, value) for name, value in note.items() if name not in ("topic", "loader"))
        elif topic == "stall" and (stalled := roster.find(file, note["pid"], note["time"] + shift)):
            stalled.stalls.append({**note, "since": note["since"] + shift, "time": note["time"] + shift})
        elif topic in ("seen", "gone", "worker-exit"):
            _apply_sighting(roster, file, note, note["time"] + shift)


def _apply_sighting(roster: Roster, file: CaptureFile, note: dict[str, Any], time: int) -> None:
    process = roster.find(file, note["pid"], time) or roster.add(file, note["pid"], time, time)
    if note["topic"] == "seen":
        process.start, process.parent = min(process.start, time), note["parent"]
        process.name = note["name"]
        return
    # Its parent and the launcher may both have seen it go. The earlier sighting is the nearer.
    if not process.has_ended or time < process.end:
        process.end = max(time, process.start)
    process.has_ended = True
    process.exit_status = note.get("status", process.exit_status)


def _name_uniquely(loaders: list[Loader]) -> None:
    """Loaders that one helper built are named by the lines that called it, where those differ."""
    namesakes: dict[tuple[int, str, int], list[Loader]] = defaultdict(list)
    for loader in loaders:
        namesakes[loader.rank, loader.facts["file"], loader.facts["line"]].append(loader)
    for group in namesakes.values():
        _name_by_callers(group, 0)
    seen: Counter[tuple[int, str]] = Counter()
    for loader in loaders:
        seen[loader.rank, loader.name] += 1
        if (count := seen[loader.rank, loader.name]) > 1:
            loader.name += f" #{count}"


def _name_by_callers(group: list[Loader], depth: int) -> None:
    """Those that still share a caller at this depth are told apart by the callers further out."""
    by_caller: dict[tuple[str, int], list[Loader]] = defaultdict(list)
    for loader in group:
        if depth < len(callers := loader.facts.get("callers", ())):
            by_caller[tuple(callers[depth])].append(loader)
    for (file, line), alike in by_caller.items():
        for loader in alike if len(alike) < len(group) else ():
            loader.facts.update(file=file, line=line)
            loader.name = loader_name(loader.facts)
        _name_by_callers(alike, depth + 1)

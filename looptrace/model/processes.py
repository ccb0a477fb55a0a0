"""Who took part in a run: processes and loaders, from the notes in every file."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

from looptrace.format import loader_name
from looptrace.model.reader import CaptureFile
from looptrace.model.tables import Loader, Process


@dataclass
class Roster:
    shifts: dict[str, int]
    """Per host, what to add to its monotonic clock to get run time."""
    processes: list[Process] = field(default_factory=list)
    loaders: list[Loader] = field(default_factory=list)
    loader_ids: dict[str, int] = field(default_factory=dict)
    by_pid: dict[tuple[int, str, int], list[Process]] = field(default_factory=lambda: defaultdict(list))
    by_file: dict[str, Process] = field(default_factory=dict)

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


def index_processes(files: list[CaptureFile], shifts: dict[str, int]) -> Roster:
    roster = Roster(shifts)
    for file in files:
        for note in file.about("process"):
            start = file.monotonic + shifts[file.host]
            last = max(file.events["start"].max(initial=0), file.events["end"].max(initial=0), file.monotonic)
            process = roster.add(file, file.pid, start, int(last) + shifts[file.host])
            process.parent, process.notes = note["parent"], file.notes
            process.sees_queueing = bool(note.get("has_schedstat", True))
            roster.by_file[file.name] = process
            _add_loaders(roster, file, process)
    for file in files:
        if file.name not in roster.by_file and len(file.events):  # the C++ probe's file
            start = file.monotonic + shifts[file.host]
            owner = roster.find(file, file.pid, start) or roster.add(file, file.pid, start, start)
            owner.end = max(
                owner.end, int(max(file.events["end"].max(), file.events["start"].max())) + shifts[file.host]
            )
            roster.by_file[file.name] = owner
    for file in files:
        _apply_notes(roster, file)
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


def _apply_notes(roster: Roster, file: CaptureFile) -> None:
    shift, own = roster.shifts[file.host], roster.by_file.get(file.name)
    for note in file.notes:
        topic = note["topic"]
        loader = roster.loader(note["loader"]) if topic in ("worker", "unreached-workers", "dali-threads") else None
        if topic == "worker" and own and loader:
            own.role, own.loader, own.rank = "worker", loader.id, loader.rank
            own.worker_id, own.epoch = note["worker_id"], note["epoch"]
        elif topic == "ready" and own:
            own.ready, own.cores, own.compute_threads = (
                note["time"] + shift,
                note["cores"],
                note.get("compute_threads"),
            )
        elif topic == "unreached-workers" and loader:
            loader.unreached_workers += note["pids"]
        elif topic == "dali-threads" and loader:
            loader.facts.update(obstacles=note["obstacles"], already_built=note["already_built"])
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
        callers = zip(*(loader.facts.get("callers", ()) for loader in group), strict=False)
        differing = next((lines for lines in callers if len(set(map(tuple, lines))) > 1), ())
        for loader, (file, line) in zip(group, differing, strict=False):
            loader.facts.update(file=file, line=line)
            loader.name = loader_name(loader.facts)
    seen: Counter[tuple[int, str]] = Counter()
    for loader in loaders:
        seen[loader.rank, loader.name] += 1
        if (count := seen[loader.rank, loader.name]) > 1:
            loader.name += f" #{count}"

"""Finds a run's capture files, in one folder or in a part for each launcher, and what each launcher noted."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from looptrace.errors import LooptraceError
from looptrace.format import CAPTURE_SUFFIX, layout
from looptrace.model.reader import CaptureFile, NeverBegun, NotACapture, read_file
from looptrace.model.topics import Note
from looptrace.model.validation import Lifetime, forget_unwritten_blocks, validate

Launch = dict[str, Any]
_Identity = tuple[str, int, int]


def read_files(run: Path) -> tuple[list[CaptureFile], list[Launch], list[str]]:
    """Returns the files, oldest first within each launch, the launches, and what is wrong, in words."""
    problems: list[str] = []
    groups: dict[str, list[CaptureFile]] = {}
    is_damaged: dict[str, bool] = {}
    seen: set[_Identity] = set()  # the excerpts that several ranks take of one outer run hold the same files
    for folder in layout.launcher_folders(run):
        found, is_damaged[folder.name] = read_launch(folder, problems)
        if files := [file for file in found if _identity(file) not in seen]:
            groups[folder.name] = files
            seen.update(map(_identity, files))
    if not groups:
        raise LooptraceError(f"{run} holds no readable capture file. {problems[0]}")
    for name in earlier_jobs(groups):
        problems.append(f"{name} had ended before the latest part began, so it is another job's and is left out.")
        del groups[name]
    launches = [_launch(files) | {"is_damaged": is_damaged[name]} for name, files in groups.items()]
    _tell_hosts_apart(list(groups.values()), launches)
    return [file for files in groups.values() for file in files], launches, list(dict.fromkeys(problems))


def read_launch(folder: Path, problems: list[str]) -> tuple[list[CaptureFile], bool]:
    """One launcher's files, oldest first and validated, and whether records were lost. Adds to `problems`."""
    paths = layout.capture_files(folder)
    if not paths:
        problems.append(f"{folder.name} has no records here yet, and is left out.")
    found: list[CaptureFile] = []
    losses: list[str] = []
    for path in paths:
        try:
            found.append(read_file(path))
        except NotACapture as why:
            (problems if isinstance(why, NeverBegun) else losses).append(f"{path.name} {why}, and is left out.")
    files = _validated(_without_copies(found, problems), losses)
    problems += losses
    problems += (f"--detail recorded nothing, because {note['reason']}." for note in _about("no-detail", files))
    return files, bool(losses)


def _validated(found: list[CaptureFile], losses: list[str]) -> list[CaptureFile]:
    lifetimes = {host: Lifetime.of([f for f in found if f.host == host]) for host in {file.host for file in found}}
    failures = [note["at"] for note in _about("write-failed", found)]
    is_settled = any(run.has_ended for run in lifetimes.values()) and not (failures or _about("window", found))
    files = []
    for file in sorted(found, key=lambda file: file.monotonic):
        if not lifetimes[file.host].holds(file.monotonic):
            losses.append(f"{file.name}{CAPTURE_SUFFIX} was not begun during this run, and is left out.")
            continue
        if failures:
            forget_unwritten_blocks(file, since=min(failures))
        validate(file, lifetimes[file.host], is_settled)
        files.append(file)
        if file.damage:
            losses.append(f"{file.name}{CAPTURE_SUFFIX} is damaged: {file.damage}. What precedes the damage is shown.")
    if _about("loader", files) and not _about("run", files):
        losses.append("The launcher's file is missing or damaged, so the machine and the command are not known.")
    losses += _missing_files(files) if is_settled else ()
    return files


def _about(topic: str, files: list[CaptureFile]) -> list[Note]:
    return [note for file in files for note in file.about(topic)]


def _identity(file: CaptureFile) -> _Identity:
    return file.host, file.pid, file.monotonic


def _without_copies(files: list[CaptureFile], problems: list[str]) -> list[CaptureFile]:
    originals: dict[_Identity, CaptureFile] = {}
    for file in sorted(files, key=lambda file: (-len(file.words), -len(file.events), len(file.name))):
        if (original := originals.setdefault(_identity(file), file)) is not file:
            problems.append(f"{file.name}{CAPTURE_SUFFIX} repeats {original.name}{CAPTURE_SUFFIX}, and is left out.")
    return list(originals.values())


def _missing_files(files: list[CaptureFile]) -> Iterator[str]:
    """Those that the others prove to have existed. A worker that was killed may not have begun its own."""
    keys, pids = {note["key"] for note in _about("loader", files)}, {file.pid for file in files}
    for key in sorted({note["loader"] for note in _about("worker", files)} - keys):
        yield f"Some workers' loader is left out, as {key.rpartition('/')[0]}{CAPTURE_SUFFIX} is missing or damaged."
    if any(note["spent_at"] for note in _about("budget", files)):
        return
    ended_well = {note["pid"] for note in _about("worker-exit", files) if note["status"] == 0}
    if lost := sorted(ended_well - pids):
        others = f" and {len(lost) - 1:,} more" if len(lost) > 1 else ""
        yield f"There is no readable capture file for worker pid {lost[0]}{others}, so some samples are missing."


def earlier_jobs(groups: dict[str, list[CaptureFile]]) -> list[str]:
    latest_start = max(files[0].unix_time for files in groups.values())
    return [name for name, files in groups.items() if max(map(_last_sign_of_life, files)) < latest_start]


def _last_sign_of_life(file: CaptureFile) -> int:
    ends = (note["time"] for note in file.about("end"))
    last = max(file.monotonic, file.events["end"].max(initial=0), file.readings["time"].max(initial=0), *ends)
    return int(last) - file.monotonic + file.unix_time


def _launch(files: list[CaptureFile]) -> Launch:
    launch: Launch = {"host": files[0].host, "time": files[0].monotonic}
    for file in files:
        for note in (*file.about("run"), *file.about("job")):
            launch.update(note, host=file.host)
        for note in file.about("end"):
            launch.update(status=note["status"], stopped=note["stopped"], write_failure=note["write_failure"])
            launch.update(ended=note["time"], gave_up_after=note.get("gave_up_after"))
            launch["died_in_block"] = bool(note.get("died_in_block"))
    return launch


def _tell_hosts_apart(groups: list[list[CaptureFile]], launches: list[Launch]) -> None:
    """Cloned machines may share a name. They do not share a clock, or cores."""
    boots: dict[str, list[str | None]] = {}
    for number, (files, launch) in enumerate(zip(groups, launches, strict=True)):
        name, boot = launch["host"], launch.get("machine", {}).get("boot")
        namesakes = boots.setdefault(name, [])
        if boot not in namesakes:
            namesakes.append(boot)
        if place := namesakes.index(boot):
            launch["host"] = f"{name} #{place + 1}"
        for file in files:
            file.launch, file.host = number, launch["host"] if file.host == name else file.host


def whole_job(launches: list[Launch]) -> Launch:
    """The first launcher's facts, with an ending that speaks for all of them."""
    job = {name: value for name, value in launches[0].items() if name != "status"}
    if all("status" in launch for launch in launches):
        job["status"] = next(filter(None, (launch["status"] for launch in launches)), launches[0]["status"])
    for name in ("stopped", "write_failure"):
        job[name] = next(filter(None, (launch.get(name) for launch in launches)), job.get(name))
    return job

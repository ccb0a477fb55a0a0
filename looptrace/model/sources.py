"""Finds a run's capture files, in one folder or in a part for each launcher, and what each launcher noted."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from looptrace import layout
from looptrace.errors import LooptraceError
from looptrace.format import CAPTURE_SUFFIX
from looptrace.layout import run_folder as run_folder
from looptrace.model.reader import CaptureFile, NotACapture, read_file
from looptrace.model.vetting import Lifetime, vet

Launch = dict[str, Any]
_Identity = tuple[str, int, int]


def read_files(run: Path) -> tuple[list[CaptureFile], list[Launch], list[str]]:
    """Returns the files, oldest first within each launch, the launches, and what is wrong, in words."""
    problems: list[str] = []
    groups: dict[str, list[CaptureFile]] = {}
    seen: set[_Identity] = set()  # the excerpts that several ranks take of one outer run hold the same files
    for folder in layout.launcher_folders(run):
        if files := [file for file in read_launch(folder, problems) if _identity(file) not in seen]:
            groups[folder.name] = files
            seen.update(map(_identity, files))
    if not groups:
        raise LooptraceError(f"{run} holds no readable capture file. {problems[0]}")
    for name in earlier_jobs(groups):
        problems.append(f"{name} had ended before the latest part began, so it is another job's and is left out.")
        del groups[name]
    launches = [_launch(files) for files in groups.values()]
    _tell_hosts_apart(list(groups.values()), launches)
    return [file for files in groups.values() for file in files], launches, list(dict.fromkeys(problems))


def read_launch(folder: Path, problems: list[str]) -> list[CaptureFile]:
    """One launcher's files, oldest first, with nothing impossible in them. Adds what is wrong to `problems`."""
    paths = layout.capture_files(folder)
    if not paths:
        problems.append(f"{folder.name} has no records here yet, and is left out.")
    files = _without_copies([file for path in paths if (file := _read(path, problems))], problems)
    lifetimes = {host: Lifetime.of([f for f in files if f.host == host]) for host in {file.host for file in files}}
    is_settled = any(run.has_ended for run in lifetimes.values()) and not any(file.about("window") for file in files)
    kept = []
    for file in sorted(files, key=lambda file: file.monotonic):
        if not lifetimes[file.host].holds(file.monotonic):
            problems.append(f"{file.name}{CAPTURE_SUFFIX} was not begun during this run, and is left out.")
            continue
        vet(file, lifetimes[file.host], is_settled)
        problems += _complaints(file)
        kept.append(file)
    problems += _missing_files(kept) if is_settled else ()
    return kept


def _read(path: Path, problems: list[str]) -> CaptureFile | None:
    try:
        return read_file(path)
    except NotACapture as why:
        problems.append(f"{path.name} {why}, and is left out.")
        return None


def _identity(file: CaptureFile) -> _Identity:
    return file.host, file.pid, file.monotonic


def _without_copies(files: list[CaptureFile], problems: list[str]) -> list[CaptureFile]:
    originals: dict[_Identity, CaptureFile] = {}
    for file in sorted(files, key=lambda file: (-len(file.words), -len(file.events), len(file.name))):
        if (original := originals.setdefault(_identity(file), file)) is not file:
            problems.append(f"{file.name}{CAPTURE_SUFFIX} repeats {original.name}{CAPTURE_SUFFIX}, and is left out.")
    return list(originals.values())


def _complaints(file: CaptureFile) -> Iterator[str]:
    if file.damage:
        yield f"{file.name}{CAPTURE_SUFFIX} is damaged: {file.damage}. What precedes the damage is shown."
    for note in file.about("no-detail"):
        yield f"--detail recorded nothing, because {note['reason']}."


def _missing_files(files: list[CaptureFile]) -> Iterator[str]:
    """Those that the others prove to have existed. A worker that was killed may not have begun its own."""
    keys, pids = {note["key"] for file in files for note in file.about("loader")}, {file.pid for file in files}
    if any(note["write_failure"] for file in files for note in file.about("end")):
        return
    for key in sorted({note["loader"] for file in files for note in file.about("worker")} - keys):
        yield f"Some workers' loader is left out, as {key.rpartition('/')[0]}{CAPTURE_SUFFIX} is missing or damaged."
    if any(note["spent_at"] for file in files for note in file.about("budget")):
        return
    ended_well = {note["pid"] for file in files for note in file.about("worker-exit") if note["status"] == 0}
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
            launch["ended"] = note["time"]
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

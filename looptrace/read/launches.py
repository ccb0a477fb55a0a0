"""Opens one launcher's capture files: checks them, surveys their events, and gathers what the launcher noted."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from looptrace.format import CAPTURE_SUFFIX, PROFILE_FILE, layout
from looptrace.format.segments import NeverBegun, NotACapture
from looptrace.profile.launch import Launch
from looptrace.read import budget
from looptrace.read.files import CaptureFile, Records, read_file
from looptrace.read.notes import Note
from looptrace.read.survey import Survey
from looptrace.read.validation import Lifetime, Validated, until

_OF_THE_RUN = ("command", "way_in", "machine", "time", "watch", "budget", "watching")
_OF_THE_JOB = ("pid", "pauses", "raised")
_OF_THE_END = ("status", "stopped", "write_failure", "gave_up_after", "died_in_block")


@dataclass(eq=False)
class Source:
    """One file, ready to be read."""

    checked: Validated
    stop: int | None = None
    """See `budget.where_records_stop`."""
    tallies: list[Note] = field(default_factory=list)
    """Of the loaders that it holds."""
    survey: Survey = field(default_factory=Survey)

    @property
    def file(self) -> CaptureFile:
        return self.checked.file

    def take_survey(self) -> None:
        for events in self._events():
            self.survey.add(events)

    def events(self) -> Iterator[Records]:
        """As they stood when it was surveyed, since a live job goes on writing."""
        return (until(self.survey.last, events) for events in self._events())

    def _events(self) -> Iterator[Records]:
        for events in self.checked.events():
            yield events if self.stop is None else budget.events_before(self.stop, events, self.tallies)

    def stacks(self) -> Iterator[Records]:
        return (each if self.stop is None else each[each["time"] <= self.stop] for each in self.checked.stacks())


@dataclass(eq=False)
class LaunchFiles:
    facts: Launch
    sources: list[Source]
    """Oldest first."""
    stop: int | None
    remarks: list[str]
    """What was left out with nothing lost, in words."""
    missing: list[str]
    """What was left out with records lost, in words."""

    @property
    def losses(self) -> list[str]:
        """Damage to samples is found only as they are read."""
        damaged = ((source.file.path.name, source.checked.damage) for source in self.sources)
        found = [f"{name} is damaged: {why}. What precedes the damage is shown." for name, why in damaged if why]
        return [*found, *self.missing]

    @property
    def problems(self) -> list[str]:
        return [*self.remarks, *self.losses]


class Unreadable(Exception):
    """A launcher's folder holds no capture file that can be read. Its `args` say why, each in a sentence."""


def open_launch(folder: Path) -> LaunchFiles:
    found: list[CaptureFile] = []
    remarks: list[str] = []
    missing: list[str] = []
    for path in layout.capture_files(folder):
        try:
            found.append(read_file(path))
        except NotACapture as why:
            (remarks if isinstance(why, NeverBegun) else missing).append(f"{path.name} {why}, and is left out.")
    sources = [Source(checked) for checked in _validated(_without_copies(found, remarks), missing)]
    if not (sources or remarks or missing) and (folder / PROFILE_FILE).exists():
        raise Unreadable(
            f"{folder.name} has a profile but no records, and is left out. A profile serves only for the verdict, and "
            "only if it is whole and from this version of looptrace. Bring its capture folder too."
        )
    if not sources:
        raise Unreadable(*(remarks + missing or [f"{folder.name} has no records here yet, and is left out."]))
    files = [source.file for source in sources]
    remarks += (f"--detail recorded nothing, because {note['reason']}." for note in _about("no-detail", files))
    facts, stop, tallies = _facts(folder.name, files), budget.where_records_stop(files), _about("tally", files)
    last_sign = max(_last_note_or_reading(file) - file.monotonic + file.unix_time for file in files)
    for source in sources:
        file = source.file
        if stop is not None:
            source.stop, source.tallies = stop, [x for x in tallies if x["key"].rpartition("/")[0] == file.name]
            budget.cut_short(file, stop)
        source.take_survey()
        source.survey.stacks = sum(map(len, source.stacks()))
        last_sign = max(last_sign, source.survey.last - file.monotonic + file.unix_time)
    facts.lifetime = files[0].unix_time, last_sign
    return LaunchFiles(facts, sources, stop, remarks, missing)


def _validated(found: list[CaptureFile], missing: list[str]) -> list[Validated]:
    lifetimes = {host: Lifetime.of([f for f in found if f.host == host]) for host in {file.host for file in found}}
    failed_at = min((note["at"] for note in _about("write-failed", found)), default=None)
    has_ended = any(run.has_ended for run in lifetimes.values())
    is_settled = has_ended and failed_at is None and not _about("window", found)
    checked = []
    for file in sorted(found, key=lambda file: file.monotonic):
        if lifetimes[file.host].holds(file.monotonic):
            checked.append(Validated(file, lifetimes[file.host], is_settled, failed_at))
        else:
            missing.append(f"{file.path.name} was not begun during this run, and is left out.")
    files = [each.file for each in checked]
    if _about("loader", files) and not _about("run", files):
        missing.append("The launcher's file is missing or damaged, so the machine and the command are not known.")
    missing += _missing_files(files) if is_settled else ()
    return checked


def _about(topic: str, files: list[CaptureFile]) -> list[Note]:
    return [note for file in files for note in file.about(topic)]


def _without_copies(files: list[CaptureFile], remarks: list[str]) -> list[CaptureFile]:
    """Of a file's copies, the longest is kept."""
    originals: dict[object, CaptureFile] = {}
    for file in sorted(files, key=lambda file: (-max((end for *_, end in file.segments), default=0), len(file.name))):
        if (original := originals.setdefault(file.identity, file)) is not file:
            remarks.append(f"{file.path.name} repeats {original.path.name}, and is left out.")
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


def _last_note_or_reading(file: CaptureFile) -> int:
    return int(max(file.monotonic, file.readings["time"].max(initial=0), *(end["time"] for end in file.about("end"))))


def _facts(name: str, files: list[CaptureFile]) -> Launch:
    facts: dict[str, Any] = {"name": name, "host": files[0].host, "time": files[0].monotonic}
    booted: dict[str, int] = {}
    barriers: dict[str, tuple[int, int]] = {}
    for file in files:
        booted.setdefault(file.host, file.unix_time - file.monotonic)
        for call in ((note["start"], note["end"]) for note in file.about("met")[:1]):
            barriers[file.host] = min(barriers.get(file.host, call), call)
        for note in file.about("run"):
            facts |= {field: note[field] for field in _OF_THE_RUN if field in note} | {"host": file.host}
        for note in file.about("job"):
            facts |= {field: note[field] for field in _OF_THE_JOB if field in note} | {"host": file.host}
        for note in file.about("end"):
            facts |= {field: note[field] for field in _OF_THE_END if field in note} | {"ended": note["time"]}
    facts |= {"booted": booted, "barriers": barriers, "is_excerpt": bool(_about("window", files))}
    return msgspec.convert(facts, Launch)

"""From a run folder to a Capture."""

from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from looptrace.errors import LooptraceError
from looptrace.format import CAPTURE_FOLDER, CAPTURE_SUFFIX
from looptrace.model import dali
from looptrace.model.batches import find_batches, find_epochs, number_streams
from looptrace.model.lanes import find_lanes
from looptrace.model.processes import Roster, call_roll
from looptrace.model.reader import CaptureFile, read_file
from looptrace.model.readings import read_readings
from looptrace.model.spans import read_spans
from looptrace.model.tables import Capture


def run_folder(path: Path) -> Path:
    """The run that `path` names: its folder, its capture folder, or a file in either."""
    if not path.exists():
        raise LooptraceError(f"there is no run at {path}: no such file or folder")
    start = path if path.is_dir() else path.parent
    for folder in (start, start.resolve().parent) if start.resolve().name == CAPTURE_FOLDER else (start,):
        if any((folder / CAPTURE_FOLDER).glob("*" + CAPTURE_SUFFIX)):
            return folder
    raise LooptraceError(f"{path} is not a looptrace run: it has no {CAPTURE_FOLDER}/ folder with records")


def read_run(path: Path) -> Capture:
    folder = run_folder(path)
    files, problems = _read_files(folder)
    job = _job(files)
    origin = job.get("time", files[0].monotonic)
    shifts = _clock_shifts(files, origin)
    roster = call_roll(files, shifts)
    end = _close_processes(roster, job, origin)
    readings = read_readings(files, roster)
    spans, samples = read_spans(files, roster)
    for window in (note for file in files for note in file.about("window")):
        spans = spans.filter(pl.col("end") >= window["start"] - origin, pl.col("start") <= window["end"] - origin)
        job["is_excerpt"] = True
    lanes = find_lanes(files, roster, spans, readings)
    spans = spans.join(lanes.select("lane", "process", "tid"), on=["process", "tid"])
    spans = number_streams(dali.resolve(spans, lanes, roster.loaders), roster.loaders)
    spans, samples = _in_time_order(spans, samples)
    return Capture(
        folder=folder,
        origin=origin,
        unix_origin=files[0].unix_time - files[0].monotonic + origin,
        end=end,
        job=job,
        processes=roster.processes,
        loaders=roster.loaders,
        problems=problems,
        lanes=lanes,
        spans=spans,
        samples=samples,
        batches=find_batches(spans, roster.loaders),
        epochs=find_epochs(spans),
        readings=readings,
    )


def _read_files(folder: Path) -> tuple[list[CaptureFile], list[str]]:
    files, problems = [], []
    for path in (folder / CAPTURE_FOLDER).glob("*" + CAPTURE_SUFFIX):
        try:
            file = read_file(path)
        except OSError as error:
            problems.append(f"{path.name} cannot be read ({error.strerror}), and is left out.")
            continue
        if file is None:
            problems.append(f"{path.name} has no capture header, and is left out.")
            continue
        files.append(file)
        if file.damage:
            problems.append(f"{path.name} is damaged: {file.damage}. What precedes the damage is shown.")
        problems += (
            f"The probe for {note['observes']} failed and turned itself off ({note['error']}). "
            "The job was not affected, but what it did from then on is missing."
            for note in file.about("probe-failed")
        )
    if not files:
        raise LooptraceError(f"{folder} holds no readable capture file. {problems[0]}")
    return sorted(files, key=lambda file: file.unix_time), list(dict.fromkeys(problems))


def _job(files: list[CaptureFile]) -> dict[str, Any]:
    job: dict[str, Any] = {}
    for file in files:
        for note in (*file.about("run"), *file.about("job")):
            job.update(note, host=file.host)
        for note in file.about("end"):
            job.update(status=note["status"], stopped=note["stopped"], write_failure=note["write_failure"])
            job["ended"] = note["time"]
    return job


def _clock_shifts(files: list[CaptureFile], origin: int) -> dict[str, int]:
    """Each host has its own monotonic clock. They are lined up through the wall clock."""
    boot_times: dict[str, int] = {}
    for file in files:
        boot_times.setdefault(file.host, file.unix_time - file.monotonic)
    return {host: booted - boot_times[files[0].host] - origin for host, booted in boot_times.items()}


def _close_processes(roster: Roster, job: dict[str, Any], origin: int) -> int:
    """Returns the run's end, which is also that of any process not seen to go."""
    end: int = max([job.get("ended", origin) - origin, *(process.end for process in roster.processes)])
    for process in roster.processes:
        if not process.has_ended:
            process.end = end
        if process.pid == job.get("pid") and process.host == job["host"]:
            process.exit_status = job.get("status")
    return end


def _in_time_order(spans: pl.DataFrame, samples: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Renumber spans by start, outermost first, so that a span's number is its row."""
    spans = spans.sort("start", "end", "span", descending=[False, True, False])
    old_fetch = samples["fetch"].to_numpy()
    rows = np.full(max(old_fetch.max(initial=0), spans["span"].to_numpy().max(initial=0)) + 1, -1, np.int32)
    rows[spans["span"].to_numpy()] = np.arange(spans.height)
    spans = spans.drop("span").with_row_index("span")
    samples = samples.with_columns(fetch=rows[old_fetch]).filter(pl.col("fetch") >= 0).cast({"fetch": pl.UInt32})
    cut_short = pl.lit(spans["end"]).gather(pl.col("fetch"))
    end = pl.when("unfinished").then(pl.max_horizontal("start", cut_short)).otherwise("end")
    return spans, samples.with_columns(end=end)

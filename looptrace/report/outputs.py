"""Builds all of a run's outputs from its profile, and from the records of the ranks that its timeline shows."""

import json
import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from looptrace.errors import LooptraceError
from looptrace.format import REPORT_FILE, SUMMARY_FILE, TRACE_FILE
from looptrace.format.layout import run_folder
from looptrace.reduce.run import ProfiledRun, profile_run
from looptrace.report.chrome import TRACE_BUDGET, write_trace
from looptrace.report.files import TooLarge, replacing
from looptrace.report.html.page import render_page
from looptrace.report.progress import progress
from looptrace.report.ranks import ranks_left_out, timeline_capture
from looptrace.report.selection import finding_starts, thinned
from looptrace.report.terminal import print_summary
from looptrace.summary.job import summarize

_SHARE_OF_FREE_SPACE = 0.1  # for each output that is written unasked
_NO_RECORDS = "Only this run's profiles are here, so it has no timeline. That needs the capture folders too."


def publish(path: Path, terminal: IO[str], spares_the_disk: bool = False) -> None:
    run = profiled(path)
    folder = output_folder(run.folder)
    summary = write_outputs(run, folder, spares_the_disk)
    if folder != run.folder:
        summary["notes"].append(f"{run.folder} is read-only, so its outputs are in {folder}.")
    print_summary(summary, folder / REPORT_FILE if (folder / REPORT_FILE).exists() else None, terminal)


def built(run: Path, output: str) -> Path:
    """The path of one of a run's outputs, which is built first if a killed or live run has left none."""
    path = run_folder(run).resolve() / output
    if path.exists():
        return path
    source = profiled(run)
    write_outputs(source, folder := output_folder(source.folder))
    if not (folder / output).exists():
        raise LooptraceError(f"{run} has no {output}. {_NO_RECORDS}")
    return folder.resolve() / output


def output_folder(run: Path) -> Path:
    """The run's own, unless it is read-only, as a colleague's or an archived one often is."""
    if os.access(run, os.W_OK) or not run.exists():
        return run
    try:
        return Path(tempfile.mkdtemp(prefix="looptrace-"))
    except OSError as error:
        raise LooptraceError(f"{run} is read-only, and no temporary folder can be made: {error}") from None


def profiled(run: Path) -> ProfiledRun:
    with progress("reading the run"):
        return profile_run(run)


def write_outputs(run: ProfiledRun, folder: Path, spares_the_disk: bool = False) -> dict[str, Any]:
    """Returns the summary, with notes for the terminal on what was thinned or left out."""
    with progress("working out what limits the loop"):
        summary = summarize(run.job)
    with replacing(folder / SUMMARY_FILE) as file:
        file.write(json.dumps(summary, indent=1, allow_nan=False).encode() + b"\n")
    with progress("reading the timeline"):
        if (capture := timeline_capture(run, summary)) is None:
            return {**summary, "notes": [*summary["notes"], _NO_RECORDS]}
    summary["notes"] += filter(None, [ranks_left_out(summary, capture)])
    disk, selection = shutil.disk_usage(folder), thinned(capture, TRACE_BUDGET, finding_starts(summary))
    most_bytes = int(_SHARE_OF_FREE_SPACE * disk.free) if spares_the_disk and disk.total else None
    writers: dict[str, Callable[[IO[bytes]], object]] = {
        REPORT_FILE: lambda file: file.write(render_page(capture, summary)),
        TRACE_FILE: lambda file: write_trace(capture, selection, file),
    }
    notes = [f"{TRACE_FILE}: {selection.thinning.note}"] if selection.thinning else []
    for name, write in writers.items():
        try:
            with progress(f"writing {name}"), replacing(folder / name, most_bytes) as file:
                write(file)
        except TooLarge:
            notes.append(f"{name} was left out, since the disk is nearly full. `looptrace report {folder}` writes it.")
    return {**summary, "notes": [*summary["notes"], *notes]}

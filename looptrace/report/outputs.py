"""Builds all of a run's outputs from its capture."""

import json
import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from looptrace.analysis import summarize
from looptrace.errors import LooptraceError
from looptrace.format import REPORT_FILE, SUMMARY_FILE, TRACE_FILE
from looptrace.format.layout import run_folder
from looptrace.model import Capture, read_run
from looptrace.report.chrome import TRACE_BUDGET, write_trace
from looptrace.report.files import TooLarge, replacing
from looptrace.report.html.page import render_page
from looptrace.report.progress import progress
from looptrace.report.selection import finding_starts, thinned
from looptrace.report.terminal import print_summary

_SHARE_OF_FREE_SPACE = 0.1  # for each output that is written unasked


def publish(run: Path, terminal: IO[str], spares_the_disk: bool = False) -> None:
    capture = read(run)
    folder = output_folder(capture)
    summary = write_outputs(capture, folder, spares_the_disk)
    if folder != capture.folder:
        summary["notes"].append(f"{capture.folder} is read-only, so its outputs are in {folder}.")
    print_summary(summary, folder / REPORT_FILE if (folder / REPORT_FILE).exists() else None, terminal)


def built(run: Path, output: str) -> Path:
    """The path of one of a run's outputs, which is built first if a killed or live run has left none."""
    path = run_folder(run).resolve() / output
    if path.exists():
        return path
    capture = read(run)
    write_outputs(capture, folder := output_folder(capture))
    return folder.resolve() / output


def output_folder(capture: Capture) -> Path:
    """The run's own, unless it is read-only, as a colleague's or an archived one often is."""
    if os.access(capture.folder, os.W_OK) or not capture.folder.exists():
        return capture.folder
    try:
        return Path(tempfile.mkdtemp(prefix="looptrace-"))
    except OSError as error:
        raise LooptraceError(f"{capture.folder} is read-only, and no temporary folder can be made: {error}") from None


def read(run: Path) -> Capture:
    with progress("reading the capture"):
        return read_run(run)


def write_outputs(capture: Capture, folder: Path, spares_the_disk: bool = False) -> dict[str, Any]:
    """Returns the summary, with notes for the terminal on what was thinned or left out."""
    with progress("working out what limits the loop"):
        summary = summarize(capture)
    with replacing(folder / SUMMARY_FILE) as file:
        file.write(json.dumps(summary, indent=1, allow_nan=False).encode() + b"\n")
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

"""Builds all of a run's outputs from its capture."""

import contextlib
import json
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from looptrace.analysis import summarize
from looptrace.errors import LooptraceError
from looptrace.format import REPORT_FILE, SUMMARY_FILE, TRACE_FILE
from looptrace.layout import run_folder
from looptrace.model import Capture, read_run
from looptrace.report.chrome import TRACE_BUDGET, write_trace
from looptrace.report.html.page import render_page
from looptrace.report.progress import progress
from looptrace.report.selection import finding_starts, thinned
from looptrace.report.terminal import print_summary


def publish(run: Path, terminal: IO[str]) -> dict[str, Any]:
    capture = read(run)
    folder = output_folder(capture)
    summary = write_outputs(capture, folder)
    if folder != capture.folder:
        summary["notes"].append(f"{capture.folder} is read-only, so its outputs are in {folder}.")
    print_summary(summary, folder / REPORT_FILE, terminal)
    return summary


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


def write_outputs(capture: Capture, folder: Path) -> dict[str, Any]:
    """Returns the summary, with a note for the terminal if the trace was thinned."""
    with progress("working out what limits the loop"):
        summary = summarize(capture)
    with replacing(folder / SUMMARY_FILE) as file:
        file.write(json.dumps(summary, indent=1, allow_nan=False).encode() + b"\n")
    with progress(f"writing {REPORT_FILE}"), replacing(folder / REPORT_FILE) as file:
        file.write(render_page(capture, summary))
    with progress(f"writing {TRACE_FILE}"), replacing(folder / TRACE_FILE) as file:
        selection = thinned(capture, TRACE_BUDGET, finding_starts(summary))
        write_trace(capture, selection, file)
    if selection.thinning:
        return {**summary, "notes": [*summary["notes"], f"{TRACE_FILE}: {selection.thinning.note}"]}
    return summary


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Write beside `path` and swap, so that a failure leaves the earlier output whole."""
    draft = path.parent / f".{path.name}.{os.getpid()}"
    try:
        with draft.open("wb") as file:
            yield file
        draft.replace(path)
    except OSError as error:
        raise LooptraceError(f"cannot write {path}: {error.strerror or error}") from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()

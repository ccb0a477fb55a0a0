"""`looptrace export`: a run, or a window of it, with nothing thinned."""

import contextlib
import io
from dataclasses import replace
from pathlib import Path
from typing import IO

import polars as pl

from looptrace.errors import LooptraceError
from looptrace.profile.job import JobProfile
from looptrace.read import Capture, Recording
from looptrace.reduce.run import profile_run
from looptrace.report import selection
from looptrace.report.chrome import write_trace
from looptrace.report.files import replacing
from looptrace.report.markdown import render_markdown
from looptrace.report.progress import progress
from looptrace.report.ranks import recording_of_ranks
from looptrace.report.run import Run
from looptrace.report.selection import Stretch
from looptrace.report.speedscope import write_speedscope
from looptrace.report.torch_trace import torch_events
from looptrace.summary.job import summarize


def read_window(run: Path, ranks: set[int], start_s: float | None, end_s: float | None) -> tuple[Capture, Stretch]:
    """Only the records that are asked for are read. With no `ranks`, that is those of all."""
    with progress("reading the run"):
        recording = recording_of_ranks(profile_run(run), ranks) if ranks else Recording.of_run(run)
        window = _window_of(recording, start_s, end_s)
        return recording.read(ranks or None, window=None if start_s is None and end_s is None else window), window


def _window_of(recording: Recording, start_s: float | None, end_s: float | None) -> Stretch:
    start = round((start_s or 0) * 1e9)
    end = recording.end if end_s is None else round(end_s * 1e9)
    if start > recording.end:
        raise LooptraceError(
            f"--from {start_s:g}s is after the end of this run, which lasted {recording.end / 1e9:.1f} s"
        )
    if end_s is not None and end <= start:
        raise LooptraceError(f"--to {end_s:g}s must be later than --from {start_s or 0:g}s")
    return start, end


def export_chrome(capture: Capture, window: Stretch, path: Path, torch_trace: Path | None = None) -> None:
    with progress(f"writing {path}"):
        guests = torch_events(torch_trace, capture, window) if torch_trace else []
        with replacing(path) as file:
            write_trace(capture, selection.window(capture, *window), file, guests)


def export_speedscope(capture: Capture, window: Stretch, path: Path) -> None:
    if not capture.stacks["time"].is_between(*window).any():
        why = "none fall between --from and --to." if capture.stacks.height else capture.no_stacks
        raise LooptraceError(f"there are no stacks to export: {why or 'this run was recorded without them.'}")
    with progress(f"writing {path}"), replacing(path) as file:
        write_speedscope(capture, window, file)


def verdict_in_markdown(job: JobProfile) -> str:
    return render_markdown(summarize(job))


def export_markdown(job: JobProfile, path: Path) -> None:
    with replacing(path) as file:
        file.write(verdict_in_markdown(job).encode())


def export_parquet(capture: Capture, window: Stretch, folder: Path) -> None:
    """The frames of `looptrace.load()`, a file each."""
    run, shown = Run(capture), selection.window(capture, *window)
    earliest, latest = pl.min_horizontal("^.*_start$"), pl.max_horizontal("^.*_end$")
    is_new = not folder.exists()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise LooptraceError(f"cannot make the folder {folder}: {error.strerror}") from None
    with progress(f"writing {folder}"):
        frames = {
            "samples": Run(replace(capture, samples=shown.samples)).samples,
            "spans": run.spans[shown.spans["span"]],
            "batches": run.batches.filter(latest >= window[0], earliest <= window[1]),
            "lanes": run.lanes,
            "stacks": run.stacks.filter(pl.col("time").is_between(*window)),
        }
        try:
            with contextlib.ExitStack() as drafts:  # no file takes its place unless all were written
                for name, frame in frames.items():
                    _write_parquet(frame, drafts.enter_context(replacing(folder / f"{name}.parquet")))
        except BaseException:
            with contextlib.suppress(OSError):
                if is_new:
                    folder.rmdir()
            raise


def _write_parquet(frame: pl.DataFrame, file: IO[bytes]) -> None:
    """By way of memory, since Polars turns a full disk into an error of its own that names no file."""
    frame.write_parquet(content := io.BytesIO())
    file.write(content.getbuffer())
    file.flush()

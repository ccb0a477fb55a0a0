"""Builds all of a run's outputs from its capture."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from looptrace.analysis import summarize
from looptrace.errors import LooptraceError
from looptrace.format import REPORT_FILE, SUMMARY_FILE, TRACE_FILE
from looptrace.model import read_run
from looptrace.report.chrome import write_trace
from looptrace.report.terminal import print_summary


def publish(run: Path, terminal: IO[str]) -> dict[str, Any]:
    capture = read_run(run)
    summary = summarize(capture)
    with replacing(capture.folder / SUMMARY_FILE) as file:
        file.write(json.dumps(summary, indent=1, allow_nan=False).encode() + b"\n")
    with replacing(capture.folder / TRACE_FILE) as file:
        write_trace(capture, file)
    print_summary(summary, capture.folder / REPORT_FILE, terminal)
    return summary


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Write beside `path` and swap, so that a failure leaves the earlier output whole."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with draft.open("wb") as file:
            yield file
        draft.replace(path)
    except OSError as error:
        raise LooptraceError(f"cannot write {path}: {error.strerror or error}") from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()

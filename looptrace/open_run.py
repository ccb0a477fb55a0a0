"""`looptrace.load()`."""

import os
import warnings
from pathlib import Path

from looptrace.launch.folder import latest_run
from looptrace.read import read_run
from looptrace.report.progress import progress
from looptrace.report.run import Run


def load(run: str | os.PathLike[str] | None = None) -> Run:
    """Read a run from its folder, or from any file in it; by default the latest. Needs neither torch nor DALI."""
    with progress("reading the capture"):
        capture = read_run(latest_run() if run is None else Path(os.path.expanduser(os.fsdecode(run))))
    for problem in capture.problems:
        warnings.warn(f"looptrace: {problem}", stacklevel=2)
    return Run(capture)

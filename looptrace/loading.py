"""`looptrace.load()`."""

import os
from pathlib import Path

from looptrace.launch.folder import latest_run
from looptrace.report.outputs import read
from looptrace.report.run import Run


def load(run: str | os.PathLike[str] | None = None) -> Run:
    """Read a run from its folder, or from any file in it; by default the latest. Needs neither torch nor DALI."""
    return Run(read(latest_run() if run is None else Path(run).expanduser()))

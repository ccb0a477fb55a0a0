"""Where a run's files are.

A job with several launchers has one part for each, in folders named part-*. Each part is a run of its own.
"""

import contextlib
import os
from pathlib import Path

from looptrace.format import CAPTURE_FOLDER

PART_PREFIX = "part-"
STAGING_POINTER = "recording-at"


def parts(run: Path) -> list[Path]:
    found = [path for path in run.glob(PART_PREFIX + "*") if (path / CAPTURE_FOLDER).is_dir()]
    return sorted(found, key=lambda path: (len(path.name), path.name))


def launcher_folders(run: Path) -> list[Path]:
    """A run's parts, and the run itself if it has records of its own."""
    return [run] * (run / CAPTURE_FOLDER).is_dir() + parts(run)


def records(run: Path) -> Path:
    """The folder that holds a run's capture files. While it is recorded, that may be on a local disk."""
    with contextlib.suppress(OSError):
        staged = Path(os.fsdecode((run / CAPTURE_FOLDER / STAGING_POINTER).read_bytes()))
        if staged.is_absolute() and staged.is_dir():
            return staged
    return run / CAPTURE_FOLDER

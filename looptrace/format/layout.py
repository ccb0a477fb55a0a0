"""Where a run's files are.

A job with several launchers has one part for each, in folders named part-*. Each part is a run of its own.
"""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

from looptrace.errors import LooptraceError
from looptrace.format import CAPTURE_FOLDER, CAPTURE_SUFFIX, PROFILE_FILE

PART_PREFIX = "part-"
STAGING_POINTER = "recording-at"

_LONGEST_PATH = 4096


def parts(run: Path) -> list[Path]:
    found = [path for path in run.glob(PART_PREFIX + "*") if _is_a_launchers(path)]
    return sorted(found, key=lambda path: (len(path.name), path.name))


def launcher_folders(run: Path) -> list[Path]:
    """A run's parts, and the run itself if it has records of its own."""
    return [run] * _is_a_launchers(run) + parts(run)


def _is_a_launchers(folder: Path) -> bool:
    """Its profile is enough for a verdict, so its records may have been left on its node."""
    return (folder / CAPTURE_FOLDER).is_dir() or (folder / PROFILE_FILE).is_file()


def records(run: Path) -> Path:
    """The folder that holds a run's capture files. While it is recorded, that may be on a local disk."""
    pointer = run / CAPTURE_FOLDER / STAGING_POINTER
    with contextlib.suppress(OSError):
        if pointer.is_file() and pointer.stat().st_size <= _LONGEST_PATH:
            staged = Path(os.fsdecode(pointer.read_bytes()))
            if staged.is_absolute() and staged.is_dir():
                return staged
    return run / CAPTURE_FOLDER


def capture_files(run: Path) -> list[Path]:
    """Not the hidden files that macOS and rsync leave beside them."""
    return sorted(records(run).glob("[!.]*" + CAPTURE_SUFFIX))


def make_unused(folders: Iterable[Path]) -> Path:
    """Make the first of these that does not exist, whatever other processes are making meanwhile."""
    for folder in folders:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(FileExistsError):
            folder.mkdir()
            break
    return folder


def run_folder(path: Path) -> Path:
    """The run that `path` names: its folder, or anything inside it, or a link to either."""
    try:
        path.stat()
        start = path if path.is_dir() else path.parent
        for folder in (start, *start.resolve().parents, *path.resolve().parents):
            if any(capture_files(each) or (each / PROFILE_FILE).is_file() for each in launcher_folders(folder)):
                return folder
            if (folder / CAPTURE_FOLDER / STAGING_POINTER).exists():
                raise LooptraceError(f"{path} has only just begun, on another machine. Try again in a few seconds.")
            if (folder / CAPTURE_FOLDER).is_dir():
                os.listdir(folder / CAPTURE_FOLDER)  # a search hides that it is forbidden
                break
        inside = max(start.glob(f"*/{CAPTURE_FOLDER}"), default=None)
    except FileNotFoundError:
        raise LooptraceError(f"there is no run at {path}: no such file or folder") from None
    except OSError as error:
        raise LooptraceError(f"cannot read a run at {path}: {error.strerror}") from None
    hint = f" Name one of those inside it, such as {inside.parent}." if inside else ""
    raise LooptraceError(f"{path} is not a looptrace run: it has no {CAPTURE_FOLDER}/ folder with records.{hint}")

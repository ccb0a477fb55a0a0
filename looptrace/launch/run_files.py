"""Which files in a folder are a run's own. Only those are ever moved or deleted."""

import contextlib
import fcntl
import re
import time
from pathlib import Path

from looptrace.format import CAPTURE_FOLDER, CAPTURE_SUFFIX, CONTROL_FILE, MAGIC, OUTPUTS, PROFILE_FILE, layout
from looptrace.launch.staging import remove_scratch

REPORTER_MARK = ".reported"

_SILENCE_S = 30.0  # after which a launcher on another machine is taken to be dead
_WINDOW = r"(-rank[\d-]+)?(-[\d.e+-]+s-[\d.e+-]+s)?"
# The names that `looptrace export` chooses, each with how such a file begins.
_EXPORTS = {
    rf"(export|merged){_WINDOW}\.json": b'{"displayTimeUnit":"ms","otherData":{"command"',
    rf"speedscope{_WINDOW}\.json": b'{"$schema":"https://www.speedscope.app',
    r"verdict\.md": b"### ",
    rf"parquet{_WINDOW}/(samples|spans|batches|lanes|stacks)\.parquet": b"PAR1",
}
_DRAFT = re.compile(r"\.(summary\.json|report\.html|trace\.json|profile\.msgpack)\.\d+")


def own_files(folder: Path) -> list[Path]:
    """Of one launcher, or of the top of a job with parts. The control file, which marks a run, comes last."""
    if not holds_run(folder):
        return []
    capture = folder / CAPTURE_FOLDER
    files = [*(folder / name for name in (*OUTPUTS, PROFILE_FILE)), *folder.glob(REPORTER_MARK + "*")]
    for file in (*folder.glob("*"), *folder.glob("parquet*/*")):
        name = file.relative_to(folder).as_posix()
        starts = (start for pattern, start in _EXPORTS.items() if re.fullmatch(pattern, name))
        if _DRAFT.fullmatch(name) or any(_starts_with(file, start) for start in starts):
            files.append(file)
    if _starts_with(capture / CONTROL_FILE, MAGIC):
        files += (file for file in capture.glob("*" + CAPTURE_SUFFIX) if _starts_with(file, MAGIC))
        files += (capture / name for name in ("stacks", layout.STAGING_POINTER, CONTROL_FILE))
    return [file for file in files if file.is_file()]


def move_run(folder: Path, target: Path | None) -> None:
    """Move a folder's own files to `target`, or with None delete them. Other launchers may be doing the same."""
    if files := own_files(folder):
        remove_scratch(folder / CAPTURE_FOLDER)
    for file in files:
        with contextlib.suppress(FileNotFoundError):
            if target is None:
                file.unlink()
            else:
                (moved := target / file.relative_to(folder)).parent.mkdir(parents=True, exist_ok=True)
                file.rename(moved)
    for emptied in {file.parent for file in files} - {folder}:
        remove_if_empty(emptied)


def remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()


def control_files(run: Path) -> list[Path]:
    controls = (folder / CAPTURE_FOLDER / CONTROL_FILE for folder in layout.launcher_folders(run))
    return [control for control in controls if _starts_with(control, MAGIC)]


def holds_run(folder: Path) -> bool:
    return bool(control_files(folder))


def is_recording(folder: Path) -> bool:
    """Shared storage may hide another machine's lock, so a launcher that records elsewhere also shows signs of life."""
    capture = folder / CAPTURE_FOLDER
    with contextlib.suppress(OSError):
        is_elsewhere = layout.records(folder) == capture
        if is_elsewhere and time.time() - (capture / layout.STAGING_POINTER).stat().st_mtime < _SILENCE_S:
            return True
    try:
        with open(capture / CONTROL_FILE, "rb") as control:
            return not try_lock(control.fileno(), fcntl.LOCK_SH)
    except OSError:
        return False


def try_lock(descriptor: int, mode: int = fcntl.LOCK_EX) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:  # a file system without locks
        pass
    return True


def _starts_with(path: Path, start: bytes) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(len(start)) == start
    except OSError:
        return False

"""Run folders: choosing one, claiming it, and finding the latest."""

import contextlib
import errno
import fcntl
import hashlib
import itertools
import os
import re
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from looptrace import layout
from looptrace.capture.control import Control
from looptrace.capture.writer import unique_stem
from looptrace.errors import LooptraceError
from looptrace.format import CAPTURE_FOLDER, CAPTURE_SUFFIX, CONTROL_FILE, MAGIC, OUTPUTS, SCRATCH_FOLDER, STACKS_FILE
from looptrace.launch.siblings import job_id
from looptrace.launch.staging import LOCAL_VARIABLE, gather, remove_scratch, stage

RUNS = Path("looptrace-runs")
_REPORTER_MARK = ".reported"
_CHOOSE_ANOTHER = " Choose another folder."
_SILENCE_S = 30.0  # after which a launcher on another machine is taken to be dead
_LEAST_ROOM = 16384  # for the launcher's own first records


class NoRoom(LooptraceError):
    """The disk is full. Unlike a mistyped folder, that is no reason to keep the job from running."""


class InUse(LooptraceError):
    """Another job is recording into the folder."""


def claim(
    path: str | os.PathLike[str] | None,
    label: str,
    options: dict[str, Any],
    part: str | None,
    say: Callable[[str], None],
) -> "RunFolder":
    """The folder that was asked for, or else another: a job may have queued for hours to get here.

    Only a lone job outside a scheduler is refused a mistyped folder, since its user is there to type it again.
    """
    try:
        return RunFolder(path, label, options, part)
    except NoRoom:
        raise
    except LooptraceError as error:
        if not (isinstance(error, InUse) or part or job_id()):
            raise
        refusal, is_in_use = str(error).removesuffix(_CHOOSE_ANOTHER), isinstance(error, InUse)
    spare = part and layout.PART_PREFIX + unique_stem()
    last_resort = Path(tempfile.gettempdir(), f"looptrace-{_plain(label)}-{unique_stem()}")
    for other in (*[path] * (is_in_use and bool(part)), None, last_resort):
        with contextlib.suppress(LooptraceError):
            folder = RunFolder(other, label, options, spare)
            say(f"{refusal} Recording into {folder.path} instead.")
            return folder
    raise NoRoom(f"{refusal} No other folder can be written, so nothing is traced.")


class RunFolder:
    """A folder made ready for a new run, and locked against a second one until `release`.

    Given a `part`, it is that folder inside the job's, which other launchers share.
    """

    def __init__(
        self, path: str | os.PathLike[str] | None, label: str, options: dict[str, Any], part: str | None = None
    ) -> None:
        if path is None and part and (job := job_id()):
            path = RUNS / f"{_plain(label)}-{job}"
        try:
            self.whole = _joined(Path(path).expanduser()) if path is not None and part else None
            self.path = choose_empty(self.whole / part if self.whole and part else path, label)
            home = self.path.resolve() / CAPTURE_FOLDER
            home.mkdir(exist_ok=True)
            _check_room(home)
            self._lock = open(home / CONTROL_FILE, "xb", buffering=0)  # noqa: SIM115
            _try_lock(self._lock.fileno())
            self._lock.write(content := Control.initial_content(options))
            self.capture = stage(home)
            if self.capture != home:
                (self.capture / CONTROL_FILE).write_bytes(content)
            (self.capture / SCRATCH_FOLDER).mkdir(exist_ok=True)
            self.control = Control(str(self.capture))
        except OSError as error:
            where = (os.environ.get(LOCAL_VARIABLE) and error.filename) or path or RUNS
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise NoRoom(f"cannot write to {where} ({error.strerror}), so nothing is traced.") from None
            fault = InUse if error.errno == errno.EEXIST else LooptraceError  # two launchers took one name at once
            raise fault(f"cannot write a run to {where}: {error.strerror}.{_CHOOSE_ANOTHER}") from None
        self.resolved = home.parent
        remember(self.whole or self.path)

    def release(self) -> None:
        gather(self.resolved, self.capture)
        with contextlib.suppress(OSError):
            fcntl.flock(self._lock, fcntl.LOCK_UN)  # closing is not enough: forked workers share the lock
        self._lock.close()

    def discard(self) -> None:
        """Undo the claim, for a job that never started."""
        self.release()
        with contextlib.suppress(OSError):
            _remove_run(self.path)
            self.path.rmdir()


def _check_room(capture: Path) -> None:
    """By trying, since quotas and limits do not show in the free space."""
    trial = capture / ".room"
    try:
        trial.write_bytes(bytes(_LEAST_ROOM))
    except OSError:
        trial.unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            capture.rmdir()  # or the next run would take the folder for somebody else's
        raise
    trial.unlink()


def is_last_to_end(whole: Path) -> bool:
    """Call after releasing a part. Of launchers that end together, the first to ask gets True."""
    if any(map(_is_recording, parts := layout.launcher_folders(whole))):
        return False
    try:
        (whole / f"{_REPORTER_MARK}-{len(parts)}").touch(exist_ok=False)  # a part that began late reports again
    except FileExistsError:
        return False
    except OSError:  # writing the report will say what is wrong
        pass
    return True


def choose_empty(path: str | os.PathLike[str] | None, label: str) -> Path:
    return _numbered(label) if path is None else _emptied(Path(path).expanduser())


def _plain(label: str) -> str:
    return re.sub(r"[^\w.-]+", "-", label).strip("-.")[:60] or "run"


def _numbered(label: str) -> Path:
    label = _plain(label)
    RUNS.mkdir(exist_ok=True)
    taken = (re.fullmatch(rf"{re.escape(label)}-(\d+)", name) for name in os.listdir(RUNS))
    for number in itertools.count(max((int(match[1]) for match in taken if match), default=0) + 1):
        path = RUNS / f"{label}-{number:04}"
        with contextlib.suppress(FileExistsError):
            path.mkdir()
            break
    return path


def _emptied(path: Path) -> Path:
    """Make `path` an empty folder, or clear an earlier run's own files out of it."""
    _make_or_check(path)
    if any(map(_is_recording, layout.launcher_folders(path))):
        raise InUse(f"another job is still recording into {path}.{_CHOOSE_ANOTHER}")
    for part in layout.parts(path):
        _remove_run(part)
        with contextlib.suppress(OSError):
            part.rmdir()
    _remove_run(path)
    return path


def _joined(path: Path) -> Path:
    """Make `path` ready to hold parts, as other launchers may be doing too."""
    _make_or_check(path)
    if not _is_recording(path):  # it is under Lightning, whose first process starts the other ranks later
        _remove_run(path)
    return path


def _make_or_check(path: Path) -> None:
    if path.exists() and not path.is_dir():
        raise LooptraceError(f"{path} is a file, not a folder.{_CHOOSE_ANOTHER}")
    path.mkdir(parents=True, exist_ok=True)
    was_ours = _holds_run(path)
    strangers = [entry for entry in path.iterdir() if not _is_a_part(entry)]
    if strangers and not (was_ours or _holds_run(path)):
        raise LooptraceError(
            f"{path} is not empty and is not a looptrace run (it holds {strangers[0].name}).{_CHOOSE_ANOTHER}"
        )


def _is_a_part(path: Path) -> bool:
    """One that another launcher is still making may be empty."""
    is_named_so = path.name.startswith(layout.PART_PREFIX) and path.is_dir()
    return is_named_so and (not any(path.iterdir()) or (path / CAPTURE_FOLDER).is_dir())


def _is_recording(run: Path) -> bool:
    """Shared storage may hide another machine's lock, so a launcher that records elsewhere also shows signs of life."""
    with contextlib.suppress(OSError):
        is_elsewhere = layout.records(run) == run / CAPTURE_FOLDER
        if is_elsewhere and time.time() - (run / CAPTURE_FOLDER / layout.STAGING_POINTER).stat().st_mtime < _SILENCE_S:
            return True
    try:
        with open(run / CAPTURE_FOLDER / CONTROL_FILE, "rb") as control:
            return not _try_lock(control.fileno(), fcntl.LOCK_SH)
    except OSError:
        return False


def _control_files(path: Path) -> list[Path]:
    controls = (run / CAPTURE_FOLDER / CONTROL_FILE for run in layout.launcher_folders(path))
    return list(filter(_starts_with_magic, controls))


def _holds_run(path: Path) -> bool:
    return bool(_control_files(path))


def _starts_with_magic(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(len(MAGIC)) == MAGIC
    except OSError:
        return False


def _remove_run(path: Path) -> None:
    """Remove what looptrace wrote, and nothing else."""
    if not _holds_run(path):
        return
    capture = path / CAPTURE_FOLDER
    written = [*(path / name for name in OUTPUTS), *path.glob(_REPORTER_MARK + "*")]
    if _starts_with_magic(capture / CONTROL_FILE):
        remove_scratch(capture)
        written += filter(_starts_with_magic, capture.glob("*" + CAPTURE_SUFFIX))
        written += (capture / name for name in (STACKS_FILE, layout.STAGING_POINTER, CONTROL_FILE))
    for file in written:
        file.unlink(missing_ok=True)
    with contextlib.suppress(OSError):
        capture.rmdir()


def _try_lock(descriptor: int, mode: int = fcntl.LOCK_EX) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:  # a file system without locks
        pass
    return True


def _pointer() -> Path:
    """The file that names the last run started from this working directory, wherever it went."""
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(cache, "looptrace", "latest", hashlib.sha256(os.getcwdb()).hexdigest()[:32])


def remember(path: Path) -> None:
    with contextlib.suppress(OSError):
        _pointer().parent.mkdir(parents=True, exist_ok=True)
        _pointer().write_bytes(os.fsencode(path))


def latest_run() -> Path:
    candidates = list(RUNS.glob("*"))
    with contextlib.suppress(OSError):
        candidates.append(Path(os.fsdecode(_pointer().read_bytes())))
    runs = list(filter(_holds_run, candidates))
    if not runs:
        raise LooptraceError("no run has been recorded from this folder. Name one, or try `looptrace run train.py`.")
    return max(runs, key=lambda run: max(control.stat().st_mtime_ns for control in _control_files(run)))

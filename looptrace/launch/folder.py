"""Run folders: choosing one, claiming it, and finding the latest."""

import contextlib
import fcntl
import hashlib
import itertools
import os
import re
from pathlib import Path
from typing import Any

from looptrace.capture.control import Control
from looptrace.errors import LooptraceError
from looptrace.format import CAPTURE_FOLDER, CAPTURE_SUFFIX, CONTROL_FILE, MAGIC, OUTPUTS

RUNS = Path("looptrace-runs")


class RunFolder:
    """A folder made ready for a new run, and locked against a second one until `release`."""

    def __init__(self, path: str | os.PathLike[str] | None, label: str, options: dict[str, Any]) -> None:
        try:
            self.path = _numbered(label) if path is None else _emptied(Path(path).expanduser())
            self.capture = self.path.resolve() / CAPTURE_FOLDER
            self.capture.mkdir(exist_ok=True)
            self._lock = open(self.capture / CONTROL_FILE, "xb", buffering=0)  # noqa: SIM115
            _try_lock(self._lock.fileno())
            self._lock.write(Control.initial_content(options))
            self.control = Control(str(self.capture))
        except OSError as error:
            where = RUNS if path is None else path
            raise LooptraceError(f"cannot write a run to {where}: {error.strerror}. Choose another folder.") from None
        _remember(self.path)

    def release(self) -> None:
        with contextlib.suppress(OSError):
            fcntl.flock(self._lock, fcntl.LOCK_UN)  # closing is not enough: forked workers share the lock
        self._lock.close()

    def discard(self) -> None:
        """Undo the claim, for a job that never started."""
        self.release()
        with contextlib.suppress(OSError):
            _remove_run(self.path)
            self.capture.rmdir()
            self.path.rmdir()


def _numbered(label: str) -> Path:
    label = re.sub(r"[^\w.-]+", "-", label).strip("-.")[:60] or "run"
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
    if path.exists() and not path.is_dir():
        raise LooptraceError(f"{path} is a file, not a folder. Choose a new or empty folder.")
    path.mkdir(parents=True, exist_ok=True)
    if _holds_run(path):
        with open(path / CAPTURE_FOLDER / CONTROL_FILE, "r+b") as control:
            if not _try_lock(control.fileno()):
                raise LooptraceError(f"another job is still recording into {path}. Choose another folder.")
        _remove_run(path)
    elif stranger := next(path.iterdir(), None):
        raise LooptraceError(
            f"{path} is not empty and is not a looptrace run (it holds {stranger.name}). Choose a new or empty folder."
        )
    return path


def _holds_run(path: Path) -> bool:
    return _starts_with_magic(path / CAPTURE_FOLDER / CONTROL_FILE)


def _starts_with_magic(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(len(MAGIC)) == MAGIC
    except OSError:
        return False


def _remove_run(path: Path) -> None:
    capture = path / CAPTURE_FOLDER
    recorded = filter(_starts_with_magic, capture.glob("*" + CAPTURE_SUFFIX))
    for file in (*recorded, *(path / name for name in OUTPUTS), capture / CONTROL_FILE):
        file.unlink(missing_ok=True)


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:  # a file system without locks
        pass
    return True


def _pointer() -> Path:
    """The file that names the last run started from this working directory, wherever it went."""
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(cache, "looptrace", "latest", hashlib.sha256(os.getcwdb()).hexdigest()[:32])


def _remember(path: Path) -> None:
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
    return max(runs, key=lambda run: (run / CAPTURE_FOLDER / CONTROL_FILE).stat().st_mtime_ns)

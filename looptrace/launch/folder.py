"""Run folders: choosing one, claiming it, and finding the latest."""

import contextlib
import errno
import fcntl
import hashlib
import itertools
import os
import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from looptrace.errors import LooptraceError
from looptrace.format import CAPTURE_FOLDER, CONTROL_FILE, SCRATCH_FOLDER, Shared, layout
from looptrace.launch import earlier_run, room
from looptrace.launch.run_files import (
    REPORTER_MARK,
    control_files,
    holds_run,
    is_recording,
    move_run,
    own_files,
    remove_if_empty,
    try_lock,
)
from looptrace.launch.siblings import job_id
from looptrace.launch.staging import LOCAL_VARIABLE, gather, stage
from looptrace.record.control import Control, options_of
from looptrace.record.writer import unique_stem

RUNS = Path("looptrace-runs")
DELETED = "the records in {} were deleted while the job ran, so there is no report. The job was not affected."
EARLIER_RUN_KEPT = "no batch was delivered, so the earlier run stays in {}. This one is in {}."
_CHOOSE_ANOTHER = " Choose another folder."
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
        options = {"launchers": 1, **options, "job": job_id()}
        self.whole: Path | None = None
        self.raised: str | None = None
        """Under `trace()`, the type of the error that ended the block."""
        is_claimed = False
        try:
            if path is None and part and options["job"]:
                self.path = _part_of_a_new_run(f"{_plain(label)}-{options['job']}", part)
            elif path is not None and part:
                self.path = _joined(Path(path).expanduser(), part, options)
            else:
                self.path = choose_empty(path, label)
            self.whole = self.path.parent if part and (path is not None or options["job"]) else None
            self.capture = home = self.path.resolve() / CAPTURE_FOLDER
            self.resolved, self._top = home.parent, (self.whole or self.path).resolve()
            home.mkdir(parents=True, exist_ok=True)
            self._lock = open(home / CONTROL_FILE, "xb", buffering=0)  # noqa: SIM115
            is_claimed = try_lock(self._lock.fileno())
            self._prepare(home, {**options, "top": str(self._top)})
        except OSError as error:
            if is_claimed:
                self.discard()
            where = (os.environ.get(LOCAL_VARIABLE) and error.filename) or path or RUNS
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise NoRoom(f"cannot write to {where} ({error.strerror}), so nothing is traced.") from None
            fault = InUse if error.errno == errno.EEXIST else LooptraceError  # two launchers took one name at once
            raise fault(f"cannot write a run to {where}: {error.strerror}.{_CHOOSE_ANOTHER}") from None
        remember(self.whole or self.path)

    def _prepare(self, home: Path, options: dict[str, Any]) -> None:
        self._lock.write(content := Control.initial_content(options))
        _check_room(home)
        self.capture = stage(home)
        if self.capture != home:
            (self.capture / CONTROL_FILE).write_bytes(content)
        (self.capture / SCRATCH_FOLDER).mkdir(exist_ok=True)
        self.control = Control(str(self.capture))
        self.control.words[Shared.HASH_KEY] = int.from_bytes(os.urandom(8), "little", signed=True)
        for folder in {home, self.capture}:
            room.fit_budget(self.control.budget, folder, options["launchers"], is_shared_storage=folder != self.capture)
        if self.control.budget.size < room.LEAST_BUDGET:
            raise OSError(errno.ENOSPC, "The job may need the little space that is left")

    def release(self, meanwhile: Callable[[], object] | None = None) -> None:
        """`meanwhile` is called once the records are in place, while other launchers still take this part for busy."""
        if hasattr(self, "control"):  # whose file may be on a local disk, and about to go
            with contextlib.suppress(OSError):
                os.pwrite(self._lock.fileno(), self.control.first_batch.to_bytes(8, "little"), 8 * Shared.FIRST_BATCH)
        gather(self.resolved, self.capture)
        if meanwhile:
            meanwhile()
        with contextlib.suppress(OSError):
            fcntl.flock(self._lock, fcntl.LOCK_UN)  # closing is not enough: forked workers share the lock
        self._lock.close()

    def settle(self, has_succeeded: bool) -> Path | None:
        """Call after `release`. Returns the run to report on, or None if another launcher of the job is to do so.

        That is another folder than was asked for if the job had no batch, and an earlier run has kept its place.
        """
        run = self.whole or self.path
        if self.whole and not is_last_to_end(self._top):
            return None
        with contextlib.suppress(OSError):
            if self.control.first_batch:
                earlier_run.discard(self._top)
            elif (moved := earlier_run.keep_the_better(self._top, has_succeeded)) != self._top:
                self.resolved = moved / self.resolved.relative_to(self._top)
                remember(run := run / moved.name)
        return run

    def discard(self) -> None:
        """Undo the claim, for a job that never started."""
        self.release()
        with contextlib.suppress(OSError):
            move_run(self.resolved, None)
            (self.resolved / CAPTURE_FOLDER / CONTROL_FILE).unlink(missing_ok=True)  # a full disk leaves it empty
            remove_if_empty(self.resolved / CAPTURE_FOLDER)
            earlier_run.restore(self._top)
            self.resolved.rmdir()


def _check_room(capture: Path) -> None:
    """By trying, since quotas and limits do not show in the free space."""
    trial = capture / ".room"
    try:
        trial.write_bytes(bytes(_LEAST_ROOM))
    finally:
        trial.unlink(missing_ok=True)


def is_last_to_end(whole: Path) -> bool:
    """Call after releasing a part. Of launchers that end together, the first to ask gets True."""
    if any(map(is_recording, parts := layout.launcher_folders(whole))):
        return False
    try:
        (whole / f"{REPORTER_MARK}-{len(parts)}").touch(exist_ok=False)  # a part that began late reports again
    except FileExistsError:
        return False
    except OSError:  # writing the report will say what is wrong
        pass
    return True


def choose_empty(path: str | os.PathLike[str] | None, label: str) -> Path:
    """Any run that `path` holds is set aside, and is not yet deleted."""
    return new_numbered(label) if path is None else _emptied(Path(path).expanduser())


def _plain(label: str) -> str:
    return re.sub(r"[^\w.-]+", "-", label).strip("-.")[:60] or "run"


def new_numbered(label: str) -> Path:
    label = _plain(label)
    RUNS.mkdir(exist_ok=True)
    taken = (re.fullmatch(rf"{re.escape(label)}-(\d+)", name) for name in os.listdir(RUNS))
    numbers = itertools.count(max((int(match[1]) for match in taken if match), default=0) + 1)
    return layout.make_unused(RUNS / f"{label}-{number:04}" for number in numbers)


def _part_of_a_new_run(name: str, part: str) -> Path:
    """A job's launchers cannot confer. Each takes the first folder that lacks its part, and so they take the same."""
    names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
    return layout.make_unused(RUNS / each / part for each in names)


def _emptied(path: Path) -> Path:
    _make_or_check(path)
    if any(map(is_recording, layout.launcher_folders(path))):
        raise InUse(f"another job is still recording into {path}.{_CHOOSE_ANOTHER}")
    earlier_run.set_aside(path, [path, *layout.parts(path)])
    return path


def _joined(whole: Path, part: str, options: dict[str, Any]) -> Path:
    """Make `whole` ready to hold this part, as other launchers may be doing for theirs."""
    _make_or_check(whole)
    if is_recording(own := whole / part):
        raise InUse(f"another job is still recording into {own}.{_CHOOSE_ANOTHER}")
    # Under Lightning, the first process records at the top, and starts the other ranks later.
    earlier = [] if is_recording(whole) or not own_files(whole) else [whole]
    if earlier or part == f"{layout.PART_PREFIX}0":  # a larger job leaves parts that no launcher of this one replaces
        earlier += (other for other in layout.parts(whole) if other != own and _is_another_jobs(other, options))
    earlier_run.set_aside(whole, [*earlier, own])
    return own


def _is_another_jobs(part: Path, options: dict[str, Any]) -> bool:
    theirs = options_of(part / CAPTURE_FOLDER)
    return (
        bool(theirs) and any(theirs.get(key) != options[key] for key in ("job", "launchers")) and not is_recording(part)
    )


def _make_or_check(path: Path) -> None:
    if path.exists() and not path.is_dir():
        raise LooptraceError(f"{path} is a file, not a folder.{_CHOOSE_ANOTHER}")
    path.mkdir(parents=True, exist_ok=True)
    was_ours = holds_run(path)
    strangers = [entry for entry in path.iterdir() if not _is_a_part(entry)]
    if strangers and not (was_ours or (path / earlier_run.ASIDE).is_dir() or holds_run(path)):
        raise LooptraceError(
            f"{path} is not empty and is not a looptrace run (it holds {strangers[0].name}).{_CHOOSE_ANOTHER}"
        )


def _is_a_part(path: Path) -> bool:
    """One that another launcher is still making may be empty."""
    is_named_so = path.name.startswith(layout.PART_PREFIX) and path.is_dir()
    return is_named_so and (not any(path.iterdir()) or (path / CAPTURE_FOLDER).is_dir())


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
    runs = list(filter(holds_run, candidates))
    if not runs:
        raise LooptraceError("no run has been recorded from this folder. Name one, or try `looptrace run train.py`.")
    return max(runs, key=lambda run: max(control.stat().st_mtime_ns for control in control_files(run)))

"""Keeps the run that a folder already holds until the new one has proved worth more.

The earlier run waits in `looptrace-set-aside/`, where it is a whole run of its own. It is deleted once the new job has
a batch. If that job ends without one, the earlier run moves back, and the new one goes to `no-batch-N/`.
"""

import contextlib
import itertools
import json
from collections.abc import Iterable
from pathlib import Path

from looptrace.format import CAPTURE_FOLDER, SUMMARY_FILE, layout
from looptrace.launch.run_files import holds_run, move_run, own_files, remove_if_empty
from looptrace.record.control import has_delivered
from looptrace.record.writer import unique_stem

ASIDE, NO_BATCH_PREFIX = "looptrace-set-aside", "no-batch-"


def set_aside(run: Path, folders: Iterable[Path]) -> None:
    """`folders` are the run itself or parts of it. The run's own outputs are known by its parts, so it comes first."""
    spare = None
    for folder in filter(own_files, folders):
        target = run / ASIDE / folder.relative_to(run)
        if own_files(target):  # the job that set that one aside was killed before it had a batch
            spare = spare or _new_no_batch_folder(run)
            target = spare / folder.relative_to(run)
        _move(folder, target, run)


def discard(run: Path) -> None:
    """Renaming it first makes this one launcher's work, however many the job has."""
    doomed = [folder for folder in run.glob(NO_BATCH_PREFIX + "*") if holds_run(folder)]
    with contextlib.suppress(OSError):
        doomed.append((run / ASIDE).rename(run / f"{ASIDE}-{unique_stem()}"))
    for earlier in doomed:
        for folder in (earlier, *layout.parts(earlier)):
            _move(folder, None, earlier)
        remove_if_empty(earlier)


def keep_the_better(run: Path, has_succeeded: bool) -> Path:
    """Call when every launcher has ended and this one had no batch. Returns where the new run now is."""
    if not holds_run(run / ASIDE):
        return run
    with contextlib.suppress(OSError, ValueError, LookupError):
        summary = json.loads((run / ASIDE / SUMMARY_FILE).read_bytes())
        had_batch = any(loader["batches"] for loader in summary["loaders"])
        if not had_batch and (has_succeeded or summary["exit_status"]):
            discard(run)
            return run
    unkept = _new_no_batch_folder(run)
    for folder in (run, *layout.parts(run)):
        if not has_delivered(folder / CAPTURE_FOLDER):
            _move(folder, unkept / folder.relative_to(run), run)
    restore(run)
    return unkept


def restore(run: Path) -> None:
    aside = run / ASIDE
    for folder in (aside, *layout.parts(aside)):
        if not own_files(target := run / folder.relative_to(aside)):
            _move(folder, target, aside)
    remove_if_empty(aside)


def _move(folder: Path, target: Path | None, run: Path) -> None:
    move_run(folder, target)
    if folder != run:
        remove_if_empty(folder)


def _new_no_batch_folder(run: Path) -> Path:
    return layout.make_unused(run / f"{NO_BATCH_PREFIX}{number}" for number in itertools.count(1))

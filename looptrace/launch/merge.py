"""Brings the runs that a job's nodes wrote separately into one folder, as its parts."""

import os
import shutil
from pathlib import Path

from msgspec import structs

from looptrace.errors import LooptraceError
from looptrace.format import CAPTURE_FOLDER, CONTROL_FILE, MAGIC, PROFILE_FILE, layout
from looptrace.launch import earlier_run
from looptrace.launch.folder import choose_empty, remember
from looptrace.launch.run_files import move_run, remove_if_empty
from looptrace.profile.launch import earlier_jobs
from looptrace.reduce.run import profile_parts
from looptrace.reduce.shares import Reduced


def merge(runs: list[Path], output: Path | None) -> Path:
    folders = [folder for run in runs for folder in layout.launcher_folders(layout.run_folder(run))]
    folders = list({folder.resolve(): folder for folder in folders}.values())
    if output is not None and any(folder.resolve().is_relative_to(output.resolve()) for folder in folders):
        raise LooptraceError(f"{output} holds one of the runs to merge. Choose a new folder.")
    _check_one_job(folders)
    try:
        merged = choose_empty(output, "merged")
        try:
            _gather(folders, merged)
        except BaseException:
            for part in layout.parts(merged):
                move_run(part, None)
                remove_if_empty(part)
            earlier_run.restore(merged)
            raise
        earlier_run.discard(merged)
    except OSError as error:
        raise LooptraceError(f"cannot write the merged run: {error.strerror}. Choose another folder with -o.") from None
    remember(merged)
    return merged


def _gather(folders: list[Path], merged: Path) -> None:
    for number, folder in enumerate(folders):
        capture = merged / f"{layout.PART_PREFIX}{number}" / CAPTURE_FOLDER
        capture.mkdir(parents=True, exist_ok=True)
        (capture / CONTROL_FILE).write_bytes(MAGIC)  # marks the folder as ours
        for file in filter(Path.is_file, layout.capture_files(folder)):
            _link_or_copy(file, capture / file.name)
        if (folder / PROFILE_FILE).is_file():
            _link_or_copy(folder / PROFILE_FILE, capture.parent / PROFILE_FILE)


def _check_one_job(folders: list[Path]) -> None:
    parts = profile_parts(folders).items()
    launches = [structs.replace(x.profile.launch, name=str(folder)) for folder, x in parts if isinstance(x, Reduced)]
    if launches and (earlier := earlier_jobs(launches)):
        raise LooptraceError(
            f"{earlier[0].name} had ended before another of these runs began, so they are not one job. "
            "To set two jobs side by side, use `looptrace compare`."
        )


def _link_or_copy(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)  # With its date, by which the profile is known to hold.

"""Gets a run's profile: each launcher's saved one where that still holds, and otherwise a new one from its records."""

from dataclasses import dataclass
from pathlib import Path

from looptrace.errors import LooptraceError
from looptrace.format import layout
from looptrace.profile import store
from looptrace.profile.job import JobProfile, LaunchProfile, merge
from looptrace.read import Capture, Recording
from looptrace.read.launches import Unreadable
from looptrace.read.recording import open_launches
from looptrace.reduce.shares import Reduced, reduce_launches


@dataclass
class ProfiledRun:
    folder: Path
    job: JobProfile
    capture: Capture | None = None
    """If the run has one rank and was reduced just now: the tables that were read for that."""

    def recording_of(self, parts: list[LaunchProfile]) -> Recording:
        """These launchers' records alone, on the whole job's clock."""
        names = {part.launch.name for part in parts}
        launches, problems = open_launches(
            self.folder, [x for x in layout.launcher_folders(self.folder) if x.name in names]
        )
        return Recording(self.folder, launches, self.job.cluster, problems)


def profile_run(path: Path) -> ProfiledRun:
    run = layout.run_folder(path)
    found = profile_parts(layout.launcher_folders(run))
    parts = [each for each in found.values() if isinstance(each, Reduced)]
    problems = [problem for each in found.values() if isinstance(each, Unreadable) for problem in each.args]
    if not parts:
        raise LooptraceError(f"{run} holds no readable capture file. {problems[0]}")
    capture = parts[0].capture if list(found) == [run] else None
    return ProfiledRun(run, merge([part.profile for part in parts], problems), capture)


def profile_parts(folders: list[Path]) -> dict[Path, Reduced | Unreadable]:
    """Each launcher's profile, by its folder. New ones are saved there."""
    found: dict[Path, Reduced | Unreadable] = {x: Reduced(saved) for x in folders if (saved := store.load(x))}
    stamps = {folder: store.records_stamp(folder) for folder in folders if folder not in found}
    for folder, reduced in zip(stamps, reduce_launches(list(stamps)), strict=True):
        if isinstance(reduced, Reduced):
            # It always goes through its saved form, so that a second report cannot differ from the first.
            content, launch = store.encoded(reduced.profile), reduced.profile.launch
            reduced = reduced._replace(profile=store.decoded(content, folder.name))
            if launch.ended is not None or launch.is_excerpt:  # A live job writes on without touching its files' dates.
                store.save(folder, content, stamps[folder])
        found[folder] = reduced
    return {folder: found[folder] for folder in folders}

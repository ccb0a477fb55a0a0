"""Gets a run's profile: each launcher's saved one where that still holds, and otherwise a new one from its records."""

from dataclasses import dataclass
from pathlib import Path

from looptrace.errors import LooptraceError
from looptrace.format import layout
from looptrace.profile import store
from looptrace.profile.job import JobProfile, LaunchProfile, merge
from looptrace.profile.launch import Cluster
from looptrace.read import Capture, Recording
from looptrace.read.launches import Unreadable, open_launch
from looptrace.read.recording import open_launches
from looptrace.reduce.rank import MOST_RECORDS, profile_launch, profile_rank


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


def profile_run(path: Path, most_records: int = MOST_RECORDS) -> ProfiledRun:
    run = layout.run_folder(path)
    parts, problems, capture = [], list[str](), None
    for folder in layout.launcher_folders(run):
        try:
            part, capture = profile_part(folder, most_records)
            parts.append(part)
        except Unreadable as why:
            problems += why.args
    if not parts:
        raise LooptraceError(f"{run} holds no readable capture file. {problems[0]}")
    return ProfiledRun(
        run, merge(parts, problems), capture if capture and capture.folder == run and len(parts) == 1 else None
    )


def profile_part(folder: Path, most_records: int = MOST_RECORDS) -> tuple[LaunchProfile, Capture | None]:
    """One launcher's. Its ranks are read one at a time, so the memory that this takes does not grow with them."""
    if saved := store.load(folder):
        return saved, None
    stamp, launch = store.records_stamp(folder), open_launch(folder)
    recording, ranks, capture = Recording(folder, [launch], Cluster([launch.facts]), []), [], None
    for rank in recording.ranks:
        capture = recording.read([rank], most_records)
        ranks.append(profile_rank(recording, capture))
    # It always goes through its saved form, so that a second report cannot differ from the first.
    content = store.encoded(profile_launch(recording, ranks))
    if (
        launch.facts.ended is not None or launch.facts.is_excerpt
    ):  # A live job writes on without touching its files' dates.
        store.save(folder, content, stamp)
    return store.decoded(content), capture if len(ranks) == 1 else None

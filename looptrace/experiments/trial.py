"""One run of a job in an experiment, as it turned out."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from looptrace.experiments.same_data.records import Check, read_checks
from looptrace.plugins import Settings
from looptrace.profile.job import JobProfile
from looptrace.reduce.run import profile_run
from looptrace.summary.schema import Json

Plan = dict[str, Settings]
"""Changed settings, by the loader's name."""


@dataclass(frozen=True)
class Trial:
    settings: Settings
    folder: Path
    loaders: list[Json]
    error: str | None
    """Why it failed. This goes into files, so it never quotes the job's output."""
    was_stopped: bool = False
    has_crashed: bool = False

    def ranks(self, name: str | None) -> list[Json]:
        return [loader for loader in self.loaders if loader["name"] == name and loader["samples_per_second"]]

    @property
    def hazards(self) -> set[str]:
        return {f["id"] for loader in self.loaders for f in loader["findings"] if f["changes_data"]}

    @cached_property
    def checks(self) -> dict[str, Check]:
        return read_checks(self.folder)

    @cached_property
    def job(self) -> JobProfile:
        return profile_run(self.folder).job

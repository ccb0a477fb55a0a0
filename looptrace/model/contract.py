"""What only a loader's library knows. Each subclass of `LoaderTrace`, in libraries/, fills it in."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple

import polars as pl

from looptrace.model.graph import Role, Setting, Settings, Stage, Work

Topics = Iterator[tuple[str, str]]


class Records(NamedTuple):
    """A stage's cost: the spans in which it worked on batches, or else one figure for every batch."""

    role: Role
    work: pl.DataFrame | Work
    """Spans have epoch, batch, cpu, blocked and queued, in nanoseconds, and perhaps process_cpu."""
    is_assumed: bool = False
    """The run did not have this stage, so its figure is a typical one."""


class LoaderContract(ABC):
    essential_probes: ClassVar[set[str]]
    """As `probe-failed` notes name them."""
    phrases: ClassVar[dict[str, str]]
    """The words and advice that are particular to the library."""
    settings: Settings

    @abstractmethod
    def own_stages(self, settings: Settings, spread: bool) -> list[Stage]:
        """With `spread`, as if the data had been rewritten so that every worker can load any of it."""

    @abstractmethod
    def tunable(self, settings: Settings) -> list[Setting]:
        """The settings that have an effect, given these. The number of workers comes first."""

    @abstractmethod
    def own_records(self) -> dict[str, Records]:
        """By stage. Those named "spawn", "start-up" and "shut-down" are paid by each worker, and "prepare" and
        "draw" in each epoch."""

    @abstractmethod
    def untraced_batches(self) -> int:
        """How many of those delivered have no record of being loaded."""

    @abstractmethod
    def explain(self) -> Topics:
        """How this loader works, from measurement."""

    def topics_for(self, cause: str) -> set[str]:
        """Those of `explain` that a reader of this verdict will want at once."""
        return set()

    def as_the_user_writes(self, settings: Settings) -> tuple[Settings, str]:
        """The arguments that give these settings, and where they go."""
        return self.spelled(settings), f"In the {self.phrases['loader']}"

    def spelled(self, settings: Settings) -> Settings:
        spellings = {setting.name: setting.spelled for setting in self.tunable(self.completed(settings))}
        return {spellings.get(name) or name: value for name, value in settings.items()}

    def completed(self, changes: Settings) -> Settings:
        """All the settings, after these changes and any that they imply."""
        return {**self.settings, **changes}

    def caveats(self, settings: Settings) -> list[str]:
        """What a prediction for these settings assumes of the library."""
        return []

    def details(self) -> dict[str, Any]:
        """The library's own fields in summary.json."""
        return {}

    def notes(self) -> list[str]:
        """What a reader must know about how much of this loader was seen."""
        return []

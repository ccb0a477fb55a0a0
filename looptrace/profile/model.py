"""How a loader is built: its stages under any settings, the settings worth trying, and its library's words."""

from functools import cached_property
from typing import NamedTuple

from msgspec import Struct

from looptrace.plugins import Setting, Settings
from looptrace.profile.graph import Cut, Stage, loading_stage
from looptrace.profile.phrases import PHRASES


class Edit(NamedTuple):
    """Arguments for the user to type into one call."""

    arguments: Settings
    where: str
    """As in "In the DataLoader"."""
    place: tuple[str, int] | None = None
    """The file and line of that call, if it is not the loader's own."""


class LoaderModel(Struct, kw_only=True, dict=True):
    """Each library's `model.py` has a subclass named `Model`, whose fields are what its reader measured.

    This class itself stands for a loader of a kind that no installed library knows.
    """

    settings: Settings
    """As they were in the run."""
    prefetched: int = 0
    """How many batches a thread of the program keeps ready for the loop, or zero if there is no such thread."""
    gil_held: float | None = None
    """For a loader whose workers can be threads: the share of its Python's CPU time that stacks showed to keep other
    threads out. None if they did not show it."""
    steps_gil_wait: float = 0.0
    """If its graph has `STEPS_GIL`: the share of the steps' recorded time that belongs to that stage."""
    sending_state: tuple[Cut, ...] = ()
    """If its workers send their state with each batch: the part of the hand-off that goes to that."""

    def own_stages(self, settings: Settings, spread: bool) -> list[Stage]:
        """With `spread`, as if the data had been rewritten so that every worker can load any of it."""
        return [Stage("load", "loading")]

    def tunable(self, settings: Settings) -> list[Setting]:
        """The settings that have an effect, given these. The number of workers comes first."""
        return []

    def completed(self, changes: Settings) -> Settings:
        """All the settings, after these changes and any that they imply."""
        return {**self.settings, **changes}

    @property
    def phrases(self) -> dict[str, str]:
        return PHRASES

    @property
    def may_repeat_data(self) -> bool:
        """Whether further workers might each yield the same samples."""
        return False

    def assumptions(self, settings: Settings) -> list[str]:
        """What a prediction for these settings assumes of the library."""
        return []

    def topics_for(self, cause: str) -> set[str]:
        """The topics in "how it works" that a reader of this verdict will want at once."""
        return set()

    def as_the_user_writes(self, settings: Settings) -> tuple[Settings, str]:
        """The arguments that give these settings, and where they go."""
        return self.spelled(settings), f"In the {self.phrases['loader']}"

    def edits(self, settings: Settings) -> list[Edit]:
        """A loader whose settings are arguments of several calls has an edit for each."""
        return [Edit(*self.as_the_user_writes(settings))]

    def stages(self, settings: Settings, spread: bool = False) -> list[Stage]:
        thread = [Stage("relay", "overhead", "prefetcher", buffer=self.prefetched)] if self.prefetched else []
        return [*self.own_stages(settings, spread), *thread]

    def spelling(self, name: str) -> str:
        """A setting's name as the user's script has it. Every sentence that names a setting should use this."""
        with_workers = self.completed({} if self.worker_count else {self.worker_setting: 1})
        return next((x.spelling for x in self.tunable(with_workers) if x.name == name), None) or name

    @property
    def spelled_workers(self) -> str:
        return self.spelling(self.worker_setting)

    def spelled(self, settings: Settings) -> Settings:
        return {self.spelling(name): value for name, value in settings.items()}

    def setting(self, role: str, settings: Settings | None = None) -> Setting | None:
        return next((setting for setting in self.tunable(settings or self.settings) if setting.role == role), None)

    def keeps_workers(self, settings: Settings | None = None) -> bool:
        """Whether the process that loads outlives an epoch."""
        stage = loading_stage(self.stages(settings) if settings else self.graph)
        return not (stage and stage.restarts_each_epoch)

    @cached_property
    def graph(self) -> list[Stage]:
        """The stages under the recorded settings."""
        return self.stages(self.settings)

    @cached_property
    def worker_setting(self) -> str:
        return next((setting.name for setting in self.tunable(self.settings)), "workers")

    @cached_property
    def persistence(self) -> Setting | None:
        """The setting that would keep workers from one epoch to the next, if it had workers."""
        return self.setting("persistence", self.completed({self.worker_setting: 1}))

    @cached_property
    def worker_count(self) -> int:
        """How many workers were asked for and had a source to serve."""
        has_work = (stage := loading_stage(self.graph)) and stage.runs_on in ("processes", "threads")
        return int(self.settings[self.worker_setting] or 0) if has_work else 0

    @cached_property
    def deals_batches(self) -> bool:
        """Whether each batch is given to one worker in particular."""
        return any(stage.routing != "shared" for stage in self.graph)

    @property
    def holds_the_gil(self) -> bool | None:
        return None if self.gil_held is None else self.gil_held > 0.5

    def has_role(self, role: str) -> bool:
        return any(stage.role == role for stage in self.graph)

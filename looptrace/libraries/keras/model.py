"""How Keras loads a PyDataset: its stages and settings, and the words for it."""

from looptrace.libraries.keras import MAX_QUEUE_SIZE, USE_MULTIPROCESSING, WORKERS, has_pool
from looptrace.plugins import Setting, Settings
from looptrace.profile.graph import STEPS_GIL, Stage
from looptrace.profile.model import Edit, LoaderModel

_DEEPEST = 64
_BESIDE_THE_QUEUE = 2  # one batch that waits to be put in it, and the one that the loop has taken out and awaits

_PHRASES = {
    "library": "Keras",
    "loader": "PyDataset",
    "init": "unpickling the dataset",
    "fork": "the fork start method",
    "raise": "Give the PyDataset more workers.",
    "no workers": "With no workers, loading and the step take turns in one thread",
    "larger batches": "Make each batch that __getitem__ returns larger",
    "use processes": "Set use_multiprocessing=True",
    "rebuilt": "Keras stops its workers after each epoch, which takes 0.1 s or more.",
    "send less": "Send fewer bytes, which go through a pipe: return uint8 and convert it in the model. Or use threads.",
    "setup": "Do less in the dataset's on_epoch_begin and on_epoch_end.",
    "profile the step": "profile the step with your backend's profiler",
}


class Model(LoaderModel):
    title: str = "PyDataset"
    gil: float = 1.0
    start_method: str | None = None
    passes_settings_at: tuple[str, int] | None = None
    """Where to type the settings, if the class's constructor does not take them."""
    calls_super: bool = True
    prefetched_alone: int = 0
    """How many batches tf.data keeps ready if the dataset has no workers. It is zero on the other backends."""

    @property
    def phrases(self) -> dict[str, str]:
        threads = {"worker": "thread"} if _pool(self.settings) == "threads" else {}
        return super().phrases | _PHRASES | threads

    def stages(self, settings: Settings, spread: bool = False) -> list[Stage]:
        if pool := _pool(settings):
            return [*self._in_a_pool(settings, pool), *[STEPS_GIL] * (pool == "threads"), Stage("loop", "overhead")]
        thread = [Stage("relay", "overhead", "prefetcher", buffer=self.prefetched_alone), STEPS_GIL]
        return [Stage("load", "loading"), *thread * bool(self.prefetched_alone), Stage("loop", "overhead")]

    def _in_a_pool(self, settings: Settings, pool: str) -> list[Stage]:
        depth = min(settings[MAX_QUEUE_SIZE.name] or _DEEPEST, _DEEPEST) + _BESIDE_THE_QUEUE
        load = Stage(
            "load",
            "loading",
            "threads" if pool == "threads" else "processes",
            width=settings[WORKERS.name],
            buffer=depth,
            restarts_each_epoch=True,
            refills_first=True,
            gil=self.gil * (pool == "threads"),
        )
        passing = [Stage("send", "transfer", "pool"), Stage("receive", "transfer", "threads")]
        return [load, *passing * (pool == "processes")]

    def tunable(self, settings: Settings) -> list[Setting]:
        is_new = _pool(settings) == "threads" and not _pool(self.settings)
        risk = "Several threads then call __getitem__ at once, so it must be safe for that." if is_new else None
        return [WORKERS._replace(risk=risk), USE_MULTIPROCESSING, *[MAX_QUEUE_SIZE] * bool(_pool(settings))]

    def edits(self, settings: Settings) -> list[Edit]:
        if not self.passes_settings_at:
            return [Edit(settings, f"In the call to {self.title}")]
        where = "In the call to super().__init__" if self.calls_super else "In a new call to super().__init__"
        return [Edit(settings, where, self.passes_settings_at)]

    def topics_for(self, cause: str) -> set[str]:
        return {"Epochs"} if cause == "worker-startup" else set()

    def assumptions(self, settings: Settings) -> list[str]:
        if _pool(settings) == "processes" != _pool(self.settings):
            method = self.start_method or "fork"
            return [f"Processes start by {method} and pass batches on at a typical cost: this run had none to measure."]
        return []


def _pool(settings: Settings) -> str | None:
    if not has_pool(settings[WORKERS.name], settings[USE_MULTIPROCESSING.name]):
        return None
    return "processes" if settings[USE_MULTIPROCESSING.name] else "threads"

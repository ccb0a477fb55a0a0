"""A watched source is a DataLoader with no workers, as far as costs go, and would need code to be given any.

A function that a pool's threads call has those as its workers.
"""

from looptrace.libraries.pytorch import model as dataloader
from looptrace.plugins import WIDTHS, Setting, Settings
from looptrace.profile.graph import STEPS_GIL, Stage

_DEEPEST = 64
_PHRASES = {
    "library": "Python",
    "dataset": "loader",
    "more": "Moving it to workers",
    "no workers": "Loading and the step take turns in one thread",
    "raise": "Call it from the __iter__ of an IterableDataset, and give that to DataLoader(dataset, batch_size=None, "
    "num_workers=...). Return CPU tensors from it, and move them to the GPU in the loop.",
}
_IN_A_POOL = {
    "worker": "thread",
    "more": "More threads",
    "raise": "Give the pool that calls it more than {count} threads.",
    "use processes": "Call it from a pool of processes",
}


class Model(dataloader.Model):
    ahead: int = 0
    """For a pool, the most batches that it was seen to have begun before the loop took them."""

    @property
    def phrases(self) -> dict[str, str]:
        return super().phrases | _PHRASES | (_IN_A_POOL if self.has_threads else {})

    def stages(self, settings: Settings, spread: bool = False) -> list[Stage]:
        if not self.has_threads:
            return super().stages(settings, spread)
        width = max(1, settings["num_workers"])
        ahead = max(width, min(_DEEPEST, self.ahead * width // self.settings["num_workers"]))
        return [Stage("load", "loading", "threads", width, ahead, gil=self.gil), STEPS_GIL, Stage("loop", "overhead")]

    def tunable(self, settings: Settings) -> list[Setting]:
        if self.has_threads:
            return [Setting("num_workers", "workers", WIDTHS, spelling="threads", needs_code=True)]
        risk = "Each worker has its own copy of its state, so each needs its own seed, or its own part of the data."
        return [super().tunable(settings)[0]._replace(risk=risk, needs_code=True)]

    def assumptions(self, settings: Settings) -> list[str]:
        return [] if self.has_threads else super().assumptions(settings)

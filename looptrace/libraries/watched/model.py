"""A watched source is a DataLoader with no workers, as far as costs go, and would need code to be given any."""

from looptrace.libraries.pytorch import model as dataloader
from looptrace.plugins import Setting, Settings

_PHRASES = {
    "library": "Python",
    "dataset": "loader",
    "more": "Moving it to workers",
    "no workers": "Loading and the step take turns in one thread",
    "raise": "Call it from the __iter__ of an IterableDataset, and give that to DataLoader(dataset, batch_size=None, "
    "num_workers=...). Return CPU tensors from it, and move them to the GPU in the loop.",
}


class Model(dataloader.Model):
    @property
    def phrases(self) -> dict[str, str]:
        return super().phrases | _PHRASES

    def tunable(self, settings: Settings) -> list[Setting]:
        risk = "Each worker has its own copy of its state, so each needs its own seed, or its own part of the data."
        return [super().tunable(settings)[0]._replace(risk=risk, needs_code=True)]

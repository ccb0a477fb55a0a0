"""`--check-data` for a PyDataset. Children load batches by their indices."""

from typing import Any

from looptrace.probes.data_check.checking import check
from looptrace.probes.data_check.children import Records
from looptrace.probes.data_check.passes import by_index
from looptrace.probes.data_check.randomness import Randomness
from looptrace.probes.loop import Loader
from looptrace.record.recorder import Recorder

_OF_AN_ENDLESS_DATASET = 512


def check_dataset(recorder: Recorder, loader: Loader, dataset: Any) -> None:
    check(recorder, loader, {"samples": lambda: _batches(dataset)})


def _batches(dataset: Any) -> Records:
    randomness = Randomness(dataset)
    randomness.seed("the job")
    dataset.on_epoch_begin()
    count = dataset.num_batches
    indices = range(_OF_AN_ENDLESS_DATASET if count is None else count)
    yield from by_index(lambda keys: dataset[keys[0]], indices, 1, randomness)

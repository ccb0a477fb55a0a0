from collections import UserDict, namedtuple
from dataclasses import make_dataclass

import numpy as np
import pytest

from looptrace.format import UNKNOWN
from looptrace.probes.batch_sizes import rows_if_a_batch, samples_in

ROWS, IDS, LABELS = np.zeros((32, 8)), np.zeros((32, 8), np.int64), np.zeros(32, np.int64)
PICTURE = np.zeros((3, 16, 16))
BATCHES = {
    "an array": ROWS,
    "a pair": (ROWS, LABELS),
    "a pair in a list": [ROWS, LABELS],
    "four like columns": (ROWS,) * 4,
    "four unlike columns in a list": [ROWS, IDS, ROWS[:, :3], LABELS],
    "four columns of tokens in a list": [IDS] * 4,
    "a dict that begins with a name": {"split": "train", "x": ROWS},
    "a dict that begins with a statistic": {"mean": np.zeros(3), "x": ROWS, "y": LABELS},
    "a tokenizer's encoding": UserDict(input_ids=IDS),
    "a named tuple": namedtuple("Batch", "a b c d e")(*[ROWS] * 5),
    "a dataclass": make_dataclass("Batch", ["x", "y"])(ROWS, LABELS),
    "nested": ({"image": ROWS, "depth": ROWS}, LABELS),
    "lists of pictures and targets": ([PICTURE] * 32, [{"boxes": ROWS[:2]}] * 32),
    "a list of pictures": [PICTURE] * 32,
    "a list of texts": ["text"] * 32,
    "a list of pairs": [(PICTURE, 1)] * 32,
}


@pytest.mark.parametrize("shape", BATCHES)
def test_a_batch_of_any_shape_has_its_rows_counted(shape):
    assert samples_in(BATCHES[shape]) == 32


@pytest.mark.parametrize("sample", [PICTURE, {"x": ROWS}, (PICTURE, 1), "text", 7])
@pytest.mark.parametrize("count", [4, 5])
def test_a_short_list_of_samples_is_not_taken_for_columns(sample, count):
    assert samples_in([sample] * count) == count


@pytest.mark.parametrize("item", [ROWS, (ROWS, LABELS), {"x": ROWS, "names": ["a"] * 32}, np.stack([PICTURE] * 32)])
def test_an_unbatched_loaders_item_may_be_a_batch(item):
    assert rows_if_a_batch(item) == 32


@pytest.mark.parametrize(
    "item", [7, "text", PICTURE, (PICTURE, 1), (ROWS, 1), LABELS, (PICTURE, PICTURE[0]), {"a": LABELS, "b": LABELS}]
)
def test_or_one_sample(item):
    assert rows_if_a_batch(item) == UNKNOWN

"""The C++ shortcuts write what the Python that they stand for would have written."""

import json
import sys
from collections import Counter
from pathlib import Path

import polars as pl
import pytest
from running import execute

from looptrace.read import read_run

pytestmark = pytest.mark.needs("g++", "torch", "torchdata")

SCRIPT = Path(__file__).with_name("loaders.py")
CASES = ["plain", "unbatched", "text keys", "subset", "stream", "raising", "nested", "transformed", "thread", "nodes"]
CASES += ["workers", "persistent", "any order", "tensors", "large", "raising worker"]


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    """For the C++ and then the Python: the folder of its runs, and what each loop saw."""
    folders = [tmp_path_factory.mktemp(name) for name in ("native", "python")]
    done = [
        execute([sys.executable, SCRIPT, *flag], at) for at, flag in zip(folders, ([], ["--no-native"]), strict=True)
    ]
    assert [each.status for each in done] == [0, 0], done[0].stderr + done[1].stderr
    return [(folder, json.loads(each.stdout)) for folder, each in zip(folders, done, strict=True)]


def all_but_times(run, has_steady_sizes):
    capture, kind = read_run(run), pl.col("kind")
    value = pl.when(kind.is_in(["dispatch", *["serialize", "send", "receive"] * has_steady_sizes])).then("value")
    spans = capture.spans.filter(
        ~kind.is_in(["spawn", "put", "take"]), pl.col("batch").is_not_null() | (kind != "receive")
    )
    columns = "kind", "name", "loader", "source", "worker_id", "epoch", "batch", "count", "outcome"
    topics = ("dataset", "tensors", "thinned", "raised", "ready", "batch", "retained", "probe-failed")
    notes = (note for process in capture.processes for note in process.notes if note["topic"] in topics)
    return (
        Counter(spans.select(*columns, value, pl.col("collate_start").is_null()).rows()),
        Counter(capture.samples.select("index", "dataset_index", "key", "unfinished", pl.col("end").is_null()).rows()),
        Counter((note["topic"], note.get("epoch"), note.get("fetches")) for note in notes),
    )


@pytest.mark.parametrize("case", CASES)
def test_the_loop_and_the_records_are_the_same(both, case):
    (native, native_saw), (python, python_saw) = both
    assert native_saw[case] == python_saw[case]
    # A tensor's message names its shared memory, and an error's has its traceback.
    ours, expected = (all_but_times(at / case, case not in ("tensors", "raising worker")) for at in (native, python))
    assert ours == expected
    assert ours[0] and not any(topic == "probe-failed" for topic, *_ in ours[2])


@pytest.mark.parametrize("case", ["plain", "workers"])
def test_waits_and_steps_cover_each_epoch_with_no_gap(both, case):
    for folder, _ in both:
        spans = (
            read_run(folder / case).spans.filter(pl.col("kind").is_in(["wait", "step"]), epoch=1).sort("start", "end")
        )
        assert spans.height == 2 * 42 + 1 and spans["start"][1:].equals(spans["end"][:-1], check_names=False)


@pytest.mark.parametrize("case", ["plain", "unbatched", "subset", "stream", "workers"])
def test_collation_begins_after_a_fetchs_last_sample(both, case):
    for folder, _ in both:
        capture = read_run(folder / case)
        loaded = capture.samples.group_by(span="fetch").agg(loaded=pl.col("end").max())
        fetches = capture.spans.filter(kind="fetch", outcome="done").join(loaded, on="span")
        in_order = fetches["collate_start"].is_between(fetches["loaded"], fetches["end"])
        assert fetches.height >= 2 * 42 and in_order.all(ignore_nulls=False)


def test_ordinary_batches_run_no_python_of_ours(both):
    (_, native_saw), (_, python_saw) = both
    assert max(native_saw["calls"][0]) < 100 and min(python_saw["calls"][0]) > 1000, "new segments take a few calls"

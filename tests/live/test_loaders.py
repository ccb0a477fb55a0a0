import polars as pl
import pytest
from running import traced, untraced
from versions import with_in_order

pytestmark = pytest.mark.needs("torch")


@pytest.fixture(scope="module", params=[[], ["--no-native"]], ids=["C++ event writer", "Python event writer"])
def run(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("loaders")
    return traced("loaders.py", "-o", "--help", cwd=folder, flags=request.param, check=False)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return untraced("loaders.py", "-o", "--help", cwd=tmp_path_factory.mktemp("untraced"), check=False)


def test_the_program_cannot_tell(run, plain):
    assert plain.status == 7, plain.stderr
    assert run.said == plain.said
    assert (run.stdout, run.status) == (plain.stdout, plain.status)


def test_no_probe_failed(run):
    assert run.capture.problems == []


def test_a_signal_handlers_exception_always_reaches_the_program(run):
    assert run.said["rung"] == 300


@pytest.mark.parametrize("title", ["Random", "RandomHere"])
def test_each_epoch_has_each_sample_once(run, title):
    samples = run.samples(title)
    for epoch in (0, 1):
        assert sorted(samples.filter(epoch=epoch)["index"]) == list(range(10))
        assert samples.filter(epoch=epoch)["batch"].to_list() == [0] * 4 + [1] * 4 + [2] * 2
    assert (run.summary_of(title)["samples"], run.summary_of(title)["batches"]) == (20, 6)


def test_subsets_are_seen_per_sample_with_both_indices(run):
    samples = run.samples("Subset of Subset of Inner")
    assert samples.select("index", "dataset_index").rows() == [(0, 1), (1, 9), (2, 5)]
    assert (samples["end"] > samples["start"]).all()


def test_a_concatenation_is_seen_per_sample(run):
    assert run.samples("ConcatDataset of Numbers").drop_nulls("end")["index"].to_list() == [0, 1, 2, 3, 4]


def test_a_batched_dataset_has_indices_but_only_a_batchs_time(run):
    samples = run.samples("Batched")
    assert sorted(samples["index"]) == list(range(10))
    assert samples["start"].null_count() == 10
    assert run.delivered("Batched")["size"].to_list() == [4, 4, 2]


def test_without_a_batch_size_each_item_is_a_batch(run):
    assert run.samples("Unbatched").select("batch", "index").rows() == [(0, 0), (1, 1), (2, 2)]
    assert run.summary_of("Unbatched")["samples"] == 3


def test_a_streams_batches_are_numbered_as_the_loop_got_them(run):
    for epoch in (0, 1):
        batches = run.delivered("Stream").filter(epoch=epoch).select("batch", "worker_id", "size")
        assert batches.rows() == [(0, 0, 2), (1, 1, 2), (2, 0, 2), (3, 1, 1), (4, 0, 2), (5, 0, 1)]
    assert run.samples("Stream")["index"].to_list() == [None] * 20
    assert run.summary_of("StreamUnbatched")["samples"] == run.samples("StreamUnbatched").height == 10


def test_a_dropped_last_batch_is_not_counted(run):
    assert run.summary_of("StreamHere")["samples"] == 6


def test_keys_that_are_not_integers_are_kept_as_text(run):
    assert run.samples("Keyed")["key"].to_list() == ["a/b.jpg", "(1, x)", "#93fe72", "<Key>"]


def test_serialisation_is_timed_on_the_feeder_thread_with_its_bytes(run):
    spans = run.spans("Large", "serialize")
    assert run.capture.lanes["role"].gather(spans["lane"]).to_list() == ["feeder"] * 2
    assert spans["value"].is_between(104_000, 106_000).all()
    assert run.spans("Large", "send").height == 2


def test_persistent_workers_follow_the_epochs_even_after_one_is_abandoned(run):
    assert len(run.capture.workers_of(run.loader("Persistent"))) == 2
    assert run.delivered("Persistent")["epoch"].to_list() == [0] + [1] * 6 + [2] * 6
    for epoch in (1, 2):
        assert run.samples("Persistent").filter(epoch=epoch)["index"].to_list() == list(range(12))
    assert run.delivered("Persistent").select((pl.col("serialize_start") < pl.col("receive_end")).all()).item()


@with_in_order
def test_out_of_order_delivery_names_the_batch_that_came(run):
    assert run.said["first_unordered"] == [2, 3]
    assert run.delivered("SlowFirst").sort("wait_end")["batch"].to_list() == [1, 0, 2]


def test_prefetched_batches_are_not_counted_after_a_break(run):
    assert run.said["left_running"] == 0
    assert run.summary_of("Broken")["samples"] == 6
    assert run.spans("Broken", "dispatch").height == 7
    assert run.spans("Broken", "shutdown").height == 1


def test_loaders_that_run_at_once_are_named_by_dataset_and_line(run):
    for title in ("Left", "Right"):
        assert run.loader(title).name.startswith(f"{title} (loaders.py:")
        assert run.summary_of(title)["samples"] == 10


def test_a_loader_rebuilt_for_each_epoch_counts_as_one(run):
    assert run.delivered("Rebuilt")["epoch"].to_list() == [0, 0, 1, 1, 2, 2]


@pytest.mark.parametrize("title", ["FaultyHere", "FaultyThere"])
def test_a_loop_may_go_on_after_a_bad_sample(run, title):
    assert run.samples(title).filter("unfinished")["index"].to_list() == [5]
    assert run.delivered(title).select("batch", "size").rows() == [(0, 4), (2, 2)]


def test_errors_are_noted_by_type_alone(run):
    notes = [
        note for note in run.capture.processes[run.loader("FaultyHere").process].notes if note["topic"] == "raised"
    ]
    assert ("KeyError", None) in {(note["type"], note["exhausted"]) for note in notes}
    assert not any(b"no such record" in path.read_bytes() for path in (run.folder / "capture").iterdir())


def test_pinning_is_timed_on_the_thread_that_does_it(tmp_path):
    run = traced("pinning.py", cwd=tmp_path)
    for title, role in (("Threaded", "pin-memory"), ("Inline", "loop")):
        pins = run.spans(title, "pin").sort("batch")
        assert pins.select("batch", "tid").rows() == list(enumerate(run.said[title]))
        assert set(run.capture.lanes["role"].gather(pins["lane"])) == {role}
    assert set(run.spans("Threaded", "receive")["tid"]) == set(run.said["Threaded"])

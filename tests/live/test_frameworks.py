import os

import psutil
import pytest
from running import SCRIPTS, traced


def place(script, remark):
    (number,) = (n for n, line in enumerate((SCRIPTS / script).read_text().splitlines(), 1) if line.endswith(remark))
    return f"{script}:{number}"


def counts(run):
    return sorted((entry["rank"], entry["name"], entry["samples"]) for entry in run.summary["loaders"])


def assert_wants_more_workers(entry):
    """Unless the tests beside this one have filled the cores, which it must then say."""
    if entry["cause"] != "too-few-workers":
        assert entry["cause"] == "cpu-saturated" and entry["findings"][0]["evidence"]["other_cores"] > 0.5


@pytest.mark.needs("lightning")
class TestLightning:
    TRAIN = f"Training ({place('with_lightning.py', '# the train loader')}, train)"
    VAL = f"Validation ({place('with_lightning.py', '# the val loader')}, val)"

    def test_loaders_rebuilt_in_each_epoch_count_as_one(self, tmp_path):
        run = traced("with_lightning.py", 1, cwd=tmp_path)
        train, unsized, val = counts(run)
        assert (train, val) == ((0, self.TRAIN, 3 * 32), (0, self.VAL, 4 + 3 * 8))  # with the sanity check
        assert unsized[2] == 5 * 4  # not the batch that Lightning read ahead
        assert_wants_more_workers(run.summary_of("Training"))

    def test_the_processes_that_it_starts_are_ranks(self, tmp_path):
        run = traced("with_lightning.py", 2, cwd=tmp_path)
        each = [(self.TRAIN, 3 * 16), (self.VAL, 4 + 3 * 4)]
        assert counts(run) == [(rank, *loader) for rank in (0, 1) for loader in each]


@pytest.mark.needs("transformers", "accelerate", "datasets")
class TestHuggingFace:
    @pytest.fixture(scope="class")
    @classmethod
    def run(cls, tmp_path_factory):
        return traced("with_hugging_face.py", cwd=tmp_path_factory.mktemp("hugging-face"))

    def test_trainer(self, run):
        train, evaluation = (entry for entry in run.summary["loaders"] if entry["name"].startswith("Dataset "))
        assert train["name"].endswith(", train)") and evaluation["name"].endswith(", eval)")
        assert (train["samples"], evaluation["samples"]) == (2 * 42, 2 * 6)
        assert train["cause"] == "consumer-bound"

    def test_accelerate_keeps_the_users_line_and_its_read_ahead_is_not_counted(self, run):
        entry = run.summary_of("Prepared")
        assert entry["name"] == "Prepared (" + place("with_hugging_face.py", "# the user's loader") + ")"
        assert entry["samples"] == run.said["Prepared"] == 52

    def test_a_stream_with_one_shard_leaves_a_worker_idle(self, run):
        entry = run.summary_of("IterableDataset")
        assert entry["samples"] == run.said["IterableDataset"] == 60
        assert entry["cause"] == "idle-workers"


@pytest.mark.needs("webdataset", "torchdata")
class TestStreams:
    @pytest.fixture(scope="class")
    @classmethod
    def run(cls, tmp_path_factory):
        folder = tmp_path_factory.mktemp("streams")
        yield traced("with_streams.py", cwd=folder)
        os.close(os.open(folder / "fifo", os.O_WRONLY | os.O_NONBLOCK))  # lets the helper go

    def test_batches_that_the_dataset_made_are_counted_in_samples(self, run):
        assert run.delivered("WebDataset")["size"].to_list() == run.said["WebDataset"]
        assert run.summary_of("WebDataset")["samples"] == 60
        assert_wants_more_workers(run.summary_of("WebDataset"))
        assert run.delivered("Sliced")["size"].to_list() == [4, 4, 2]

    @pytest.mark.parametrize("title", ["Slow", "Here", "Resumed"])
    def test_stateful_dataloader(self, run, title):
        samples = run.samples(title).join(run.delivered(title), on=["epoch", "batch"], how="semi")
        expected = [(epoch, *pair) for epoch, pairs in enumerate(run.said[title]) for pair in pairs]
        assert sorted(samples.select("epoch", "index", "pid").rows()) == expected
        assert run.summary_of(title)["samples"] == len(expected)

    def test_stateful_dataloaders_verdict(self, run):
        assert_wants_more_workers(run.summary_of("Slow"))

    def test_helpers_that_load_nothing_leave_no_file_and_are_not_waited_for(self, run):
        helpers = [run.said["lingering"], run.said["importing"]]
        assert psutil.pid_exists(helpers[0])
        assert not any(list((run.folder / "capture").glob(f"*-{pid}-*")) for pid in helpers)
        assert not run.capture.lanes["pid"].is_in(helpers).any()

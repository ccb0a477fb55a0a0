import polars as pl
import pytest
from running import SCRIPTS, traced, untraced
from versions import CODE_KNOWS_ITS_CLASS

from looptrace.read.inside import time_inside


def first_samples_transforms(run, title):
    sample = run.samples(title).row(0, named=True)
    spans = run.spans(title, "transform")
    return spans.filter(pl.col("start").is_between(sample["start"], sample["end"]))["name"].to_list()


@pytest.mark.needs("torchvision")
class TestTransforms:
    @pytest.fixture(scope="class")
    @classmethod
    def run(cls, tmp_path_factory):
        return traced("transforming.py", cwd=tmp_path_factory.mktemp("transforms"))

    def test_results_tracebacks_pickles_scripting_and_compiling_are_as_untraced(self, run, tmp_path):
        assert run.said == untraced("transforming.py", cwd=tmp_path).said

    @pytest.mark.parametrize(
        ("title", "names"),
        [
            ("Old", "Compose RandomCrop RandomApply ColorJitter Sleepy ToTensor halve"),
            ("New", "Compose PILToTensor Compose RandomHorizontalFlip Invert halve"),
            ("Bare", "ToTensor"),
            pytest.param("Albumented", "Compose RandomCrop OneOf Blur", marks=pytest.mark.needs("albumentations")),
            pytest.param("Dataset", "ScaleIntensity Compose RandFlip halve", marks=pytest.mark.needs("monai")),
        ],
    )
    def test_each_is_timed_once_in_each_sample(self, run, title, names):
        assert first_samples_transforms(run, title) == names.split()
        assert run.spans(title, "transform")["batch"].to_list() == [n // 2 for n in range(4) for _ in names.split()]

    def test_the_time_goes_to_the_innermost_and_the_rest_to_loading(self, run):
        costs = time_inside(run.capture, run.loader("Old"), "transform")
        assert costs.row(0, named=True)["name"] == "Sleepy"
        assert "loading" in costs["name"]
        fetches = run.spans("Old", "fetch")
        assert costs["own"].sum() == (fetches["collate_start"] - fetches["start"]).sum()

    def test_a_long_run_is_thinned_by_whole_batches_and_says_so(self, run):
        per_batch = run.spans("Many", "transform").group_by("batch").len()
        assert set(per_batch["len"]) == {20 * 5}
        assert 100 < per_batch.height < 200
        assert "only some batches" in run.notes

    def test_the_one_that_raised_is_marked(self, run):
        assert run.spans("Refusing", "transform").filter(outcome="raised")["name"].to_list() == ["Compose", "refuse"]


@pytest.mark.needs("torch")
def test_threads_inside_a_sample_get_lanes(tmp_path):
    run = traced("helping.py", cwd=tmp_path)
    for title, kind, names in (
        ("Threaded", "thread", {"read_part", "Reader"}),
        ("Pooled", "thread_task", {"read_part"}),
    ):
        seen = [(number, tid) for number, batch in enumerate(run.said[title]) for tids in batch for tid in tids]
        spans = run.spans(title, kind)
        assert sorted(spans.select("batch", "tid").rows()) == sorted(seen)
        assert set(spans["name"]) == names
    assert run.capture.lanes.filter(name="part reader").height == 16
    assert run.capture.spans.filter(kind="thread").height == 32  # not the pool's, nor the one outside any sample


@pytest.mark.needs("torch")
class TestDetail:
    @pytest.fixture(scope="class")
    @classmethod
    def run(cls, tmp_path_factory):
        return traced("helping.py", "detail", cwd=tmp_path_factory.mktemp("detail"), flags=["--detail"])

    @pytest.mark.parametrize("title", ["Costly", "Unbatched"])
    def test_the_costliest_function_is_named_with_its_line(self, run, title):
        line = (SCRIPTS / "helping.py").read_text().splitlines().index("def costly():") + 1
        costs = time_inside(run.capture, run.loader(title), "call")
        assert costs.select("name", "site").row(0) == ("costly", f"{SCRIPTS / 'helping.py'}:{line}")

    def test_calls_lie_inside_a_few_marked_samples_of_each_worker(self, run):
        calls = run.spans("Costly", "call").filter(name="Costly.__getitem__" if CODE_KNOWS_ITS_CLASS else "__getitem__")
        assert sorted(calls["worker_id"]) == [0, 0, 1, 1]
        assert sorted(calls["batch"]) == run.delivered("Costly").filter("detailed")["batch"].to_list()
        for call in calls.iter_rows(named=True):
            sample = run.samples("Costly").filter(batch=call["batch"]).row(-1, named=True)
            assert sample["start"] <= call["start"] < call["end"] <= sample["end"]

    def test_the_programs_own_profiler_is_left_alone(self, run):
        assert run.said["left_on"] == [None, None] and run.said["kept"]
        assert all(map(all, run.said["Costly"]))
        assert "another profiler is running" in run.notes


@pytest.mark.needs("nvidia.dali")
def test_detail_reaches_dalis_workers(tmp_path):
    run = traced("costly_source.py", cwd=tmp_path, flags=["--detail"])
    assert time_inside(run.capture, run.loader("read"), "call")["name"].to_list()[0] == "time.sleep"
    assert set(run.spans("read", "call").filter(name="read")["worker_id"]) == {0}

"""Each stack is tied to its stage, its sample and the user's own line."""

import polars as pl
import pytest
from sampling import at, commonest, sampled

import looptrace
from looptrace.packages import package_of
from looptrace.read.stack_stages import staged


@pytest.fixture(scope="module", params=["fork", "spawn", "none"])
def run(request, tmp_path_factory):
    return sampled("stages.py", request.param, cwd=tmp_path_factory.mktemp(request.param))


@pytest.mark.needs("torch")
class TestDataLoader:
    def test_each_line_is_in_its_stage(self, run):
        stacks, loader = staged(run.capture), run.loader("Data")
        stages = {"rare": "sample", "helper": "sample", "collate": "collate", "sampler": "sampler", "step": "step"}
        stages |= {"init": "startup"} if loader.settings["num_workers"] else {}
        for mark, stage in stages.items():
            rows = at(stacks, "stages.py", mark)
            assert (commonest(rows, "stage"), commonest(rows, "loader")) == (stage, loader.id), mark
        setup = at(stacks, "stages.py", "setup")
        assert (commonest(setup, "stage"), commonest(setup, "loader"), commonest(setup, "span")) == ("setup", None, -1)

    def test_a_slow_sample_has_its_own_stacks(self, run):
        rare = at(staged(run.capture), "stages.py", "rare")
        assert commonest(rare, "slow")
        assert run.capture.samples["index"][commonest(rare, "sample")] == 17
        assert run.capture.spans["kind"][commonest(rare, "span")] == "fetch"

    def test_the_library_call_beneath_a_line_is_named(self, run):
        inside = commonest(at(staged(run.capture), "stages.py", "delegates"), "inside")
        assert inside in ("concurrent: Future.result", "concurrent: result")

    def test_looptraces_own_frames_are_not_shown(self, run):
        assert not run.capture.frames["file"].str.contains("looptrace/(capture|probes)/").any()
        assert run.capture.frames.select((pl.col("depth") == pl.int_range(pl.len()).over("stack")).all()).item()

    def test_no_source_text_or_values_are_recorded(self, run):
        recorded = b"".join(path.read_bytes() for path in run.folder.glob("capture/*.ltc"))
        assert b"must stay out" not in recorded and b"time.sleep" not in recorded

    def test_the_public_frame(self, run):
        loaded = looptrace.load(run.folder)
        rare = at(loaded.stacks, "stages.py", "rare").drop_nulls("sample").row(0, named=True)
        assert rare["loader"] == run.loader("Data").name and loaded.samples["index"][rare["sample"]] == 17
        assert rare["frames"][-1] == {name: rare[name] for name in ("file", "line", "function")}


@pytest.mark.needs("torchvision")
def test_a_librarys_dataset_is_not_charged_to_the_users_loop(tmp_path):
    samples = staged(sampled("library_only.py", cwd=tmp_path).capture).filter(stage="sample")
    assert commonest(samples, "file").endswith("torchvision/datasets/fakedata.py")
    assert not samples["is_own"].any()


@pytest.mark.needs("nvidia.dali")
def test_dalis_sources_are_samples_wherever_they_run(tmp_path):
    capture = sampled("sources.py", cwd=tmp_path).capture
    for mark, role in (("far", "worker"), ("near", "main")):
        rows = at(staged(capture), "sources.py", mark)
        assert (commonest(rows, "stage"), capture.processes[commonest(rows, "process")].role) == ("sample", role)


@pytest.mark.parametrize(
    ("file", "package"),
    [
        ("/home/me/lib/data.py", None),
        ("/tmp/ipykernel_12/345.py", None),
        ("<ipython-input-3-ab>", None),
        ("/env/lib/python3.11/site-packages/pandas/core/frame.py", "pandas"),
        ("/usr/lib/python3/dist-packages/six.py", "six"),
        ("/env/lib/python3.11/site-packages/nvidia/dali/pipeline.py", "nvidia.dali"),
        ("/usr/lib64/python3.12/json/decoder.py", "json"),
        ("<frozen importlib._bootstrap>", "importlib"),
        ("<string>", "generated code"),
    ],
)
def test_whose_code_a_file_is(file, package):
    assert package_of(file) == package

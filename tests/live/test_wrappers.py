import pytest
from running import SCRIPTS, traced, untraced

from looptrace.reduce.run import profile_run

pytestmark = pytest.mark.needs("monai", "timm", "nvidia.dali")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return traced("wrappers.py", cwd=tmp_path_factory.mktemp("wrappers"))


def test_the_program_cannot_tell(run, tmp_path):
    plain = untraced("wrappers.py", cwd=tmp_path)
    assert run.said == plain.said and "looptrace/" not in run.stderr


def test_workers_that_are_threads_are_traced(run):
    loader, samples = run.summary_of("Slow"), run.samples("Slow")
    assert (loader["cause"], loader["samples"]) == ("too-few-workers", 96)
    assert samples["index"].sort().to_list() == list(range(96)) and samples["tid"].n_unique() == 2
    assert set(samples["worker_id"]) == {0, 1}


def test_a_helpers_loaders_are_named_by_the_scripts_lines_and_their_purpose(run):
    photos = {loader["name"]: loader["samples"] for loader in run.summary["loaders"] if "Photos" in loader["name"]}
    assert photos == {"Photos (wrappers.py:53, train)": 192, "Photos (wrappers.py:54, val)": 192}


def test_joined_datasets_are_named_by_their_parts(run):
    assert run.samples("ConcatDataset of Slow and range")["start"].count() == 100
    assert run.summary_of("StackDataset of Slow and range")["samples"] == 96


def test_a_dataloader_that_feeds_a_pipeline_is_blamed_for_its_own_part(run):
    loader, pipeline = run.summary_of("Served"), run.summary_of("DALI pipeline")
    assert (loader["samples"], pipeline["samples"]) == (96, 96)
    assert loader["cause"] == "too-few-workers" and pipeline["wait_fraction"] < loader["wait_fraction"]
    assert loader["wait_fraction"] + pipeline["wait_fraction"] <= 1.05


def test_a_reader_in_dynamic_mode_is_a_loader(run):
    loader = run.summary_of("DALI's File reader")
    assert (loader["samples"], len(loader["epochs"])) == (24, 2)


@pytest.mark.needs("ultralytics")
def test_ultralytics_endless_loaders_give_their_own_batches_in_passes(tmp_path):
    env = {"YOLO_CONFIG_DIR": str(tmp_path)}
    run = traced("yolo.py", cwd=tmp_path, env=env)
    assert run.said == untraced("yolo.py", cwd=tmp_path, env=env).said
    found = {loader["name"]: (loader["samples"], loader["batches"]) for loader in run.summary["loaders"]}
    assert found == {"Boxes (yolo.py:20)": (96, 24), "Boxes (yolo.py:21)": (96, 12)}
    requests = [loader.facts["request"] for loader in run.capture.loaders]
    assert [(x["function"], x["argument"], x["asked"]) for x in requests] == [
        ("build_dataloader", "workers", 2),
        ("build_dataloader", "workers", 1),
    ]


@pytest.mark.needs("ultralytics")
def test_ultralytics_trainer_overrides_workers_on_a_cpu_and_the_advised_callback_undoes_that(tmp_path):
    run = traced("yolo_trainer.py", cwd=tmp_path, env={"YOLO_CONFIG_DIR": str(tmp_path)}, flags=["--no-report"])
    loaders = sorted(profile_run(run.folder).job.loaders, key=lambda loader: loader.place)
    assert [loader.settings["num_workers"] for loader in loaders] == [0, 1]
    assert "although you passed workers=1" in loaders[0].phrases["overridden"]
    assert loaders[0].phrases["raise"].partition(": ")[2] in (SCRIPTS / "yolo_trainer.py").read_text()
    assert not loaders[1].phrases["overridden"]

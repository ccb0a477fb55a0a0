"""The same jobs run on a stand-in device, or under `make test-gpu` on a real one."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from running import SCRIPTS, looptrace, succeeded

KEPT = os.environ.get("LOOPTRACE_TEST_GPU")
DEVICE = "real" if KEPT else "stand-in"
TRAIN = Path(__file__).with_name("train.py")
CAUSES = {
    "LoadingBound": "too-few-workers",
    "DeviceBound": "consumer-bound",
    "HiddenByTheQueue": "consumer-bound",
    "PartlyHidden": "too-few-workers",
    "Prefetched": "too-few-workers",
}

pytestmark = pytest.mark.needs("torch")
only_real = pytest.mark.skipif(not KEPT, reason="needs a GPU: make test-gpu")
only_stand_in = pytest.mark.skipif(bool(KEPT), reason="needs a device that can be told to fail")


def folder_for(name, factory):
    (folder := Path(KEPT, name) if KEPT else factory.mktemp(name)).mkdir(parents=True, exist_ok=True)
    return folder


def trained(folder, *scenarios, **options):
    return succeeded(looptrace("run", "-o", "run", TRAIN, DEVICE, *scenarios, cwd=folder, **options))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return trained(folder_for("scenarios", tmp_path_factory), *CAUSES, "capture")


@pytest.mark.parametrize("name", CAUSES)
def test_the_devices_wait_is_that_of_its_kernels_times(run, name):
    assert run.summary_of(name)["device_wait_fraction"] == pytest.approx(run.said[name]["idle"], abs=0.05)


@pytest.mark.parametrize("name", CAUSES)
def test_the_verdict_goes_by_the_device(run, name):
    loader = run.summary_of(name)
    assert loader["cause"] == CAUSES[name] and loader["self_check"]["warning"] is None


@pytest.mark.parametrize("name", ["LoadingBound", "PartlyHidden", "Prefetched"])
def test_no_gain_is_promised_beyond_a_device_that_is_always_busy(run, name):
    loader = run.summary_of(name)
    assert 1 < max(each["gain"] for each in loader["suggestions"]) < 1.3 / (1 - loader["device_wait_fraction"])


def test_a_loader_that_prefetches_leaves_the_steps_of_the_others_whole(run):
    steps = run.capture.spans.filter(kind="step")
    assert (steps["end"] > steps["start"]).mean() > 0.9


def test_a_wait_that_the_queue_hides_costs_nothing(run):
    loader = run.summary_of("HiddenByTheQueue")
    assert loader["wait_fraction"] > 0.4 > 0.2 > loader["device_wait_fraction"]
    assert "the GPU sat idle" in " ".join(run.stderr.split())


def test_the_device_has_a_lane(run):
    [lane] = run.capture.lanes.filter(role="device").to_dicts()
    steps = [event for event in run.events("device_step") if event["tid"] == lane["tid"]]
    assert lane["name"].startswith("GPU ") and len(steps) > 250


def test_a_graph_is_captured_undisturbed(run):
    assert run.summary_of("Captured")["batches"] >= 13


@only_stand_in
def test_the_job_is_never_synchronised_and_no_context_is_started(run):
    assert run.said["faults"] == [] and run.said["events"] < 60
    assert "forked process" not in run.stderr


@only_stand_in
def test_if_the_device_fails_the_job_goes_on_and_the_verdict_says_whose_wait_it_is(tmp_path):
    run = looptrace("run", "-o", "run", TRAIN, DEVICE, "break", "PartlyHidden", cwd=tmp_path)
    loader = run.summary_of("PartlyHidden")
    assert (run.status, loader["batches"], loader["device_wait_fraction"]) == (0, 60, None)
    assert "cannot see how busy the GPU was" in loader["verdict"] and "CUDA error" in run.notes


@only_stand_in
@pytest.mark.needs("gcc")
def test_nvml_is_read_for_the_jobs_own_device_by_its_uuid(tmp_path):
    subprocess.run(["gcc", "-shared", "-fPIC", SCRIPTS / "nvml.c", "-o", tmp_path / "libnvidia-ml.so.1"], check=True)
    run = trained(tmp_path, "capture", env={"LD_LIBRARY_PATH": str(tmp_path), "CUDA_VISIBLE_DEVICES": "1,2"})
    assert run.capture.readings.filter(gauge="gpu_busy").select("name", "value").rows() == [("GPU 0", 30)]


@only_real
def test_the_predicted_curve_is_that_of_a_sweep(tmp_path_factory):
    folder = folder_for("sweep", tmp_path_factory)
    sweep = ["sweep", "-o", "run", "--repeats", "1", "--set", "num_workers=1,2,4,8", TRAIN, DEVICE, "LoadingBound"]
    succeeded(looptrace(*sweep, cwd=folder))
    [table] = json.loads((folder / "run" / "sweep.json").read_text())["loaders"]
    for row in table["rows"]:
        assert row["predicted"]["samples_per_second"] == pytest.approx(row["samples_per_second"], rel=0.15)


@only_real
@pytest.mark.needs("nvidia.dali", "PIL")
def test_more_threads_are_seen_to_help_the_mixed_decoder(tmp_path_factory):
    folder = folder_for("dali", tmp_path_factory)
    [loader] = succeeded(looptrace("run", "-o", "run", TRAIN.with_name("dali_train.py"), cwd=folder)).summary["loaders"]
    assert loader["cause"] == "dali-operators" and loader["suggestions"][0]["settings"]["num_threads"] > 1

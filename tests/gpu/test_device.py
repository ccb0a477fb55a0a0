"""Real torch, traced by `looptrace run`, above the stand-in for a GPU. The job fails if the stand-in saw a fault."""

import subprocess
import sys
from pathlib import Path

import pytest
from recordings import idle_share
from running import SCRIPTS, execute, looptrace, succeeded
from scenarios import PROFILED, SCENARIOS

TRAIN = Path(__file__).with_name("train.py")
NAMES = ("LoadingBound", "DeviceBound", "HiddenByTheQueue", "Prefetched", "SideStream", "OwnStream", "Graphed")
SHORT = {"BATCHES": "48"}

pytestmark = pytest.mark.needs("torch")


def trained(folder, *words, env=None):
    return succeeded(looptrace("run", "-o", "run", TRAIN, "stand-in", *words, cwd=folder, env=SHORT | (env or {})))


@pytest.fixture(scope="module")
def run(tmp_path_factory, alone):
    with alone():
        return trained(tmp_path_factory.mktemp("scenarios"), *(f"{name}:profiled" for name in NAMES))


@pytest.mark.parametrize("name", NAMES)
def test_the_devices_wait_is_that_of_its_kernels_times(run, name):
    truth = idle_share(run.said[f"{name}:profiled"])
    assert run.summary_of(name + PROFILED)["device_wait_fraction"] == pytest.approx(truth, abs=0.05)


@pytest.mark.parametrize("name", NAMES)
def test_the_verdict_goes_by_the_device(run, name):
    loader = run.summary_of(name + PROFILED)
    assert loader["cause"] == SCENARIOS[name].cause and loader["self_check"]["warning"] is None


@pytest.mark.parametrize("name", ["LoadingBound", "Prefetched", "SideStream"])
def test_no_gain_is_promised_beyond_a_device_that_is_always_busy(run, name):
    loader = run.summary_of(name + PROFILED)
    assert 1 < max(each["gain"] for each in loader["suggestions"]) < 1.3 / (1 - loader["device_wait_fraction"])


def test_a_loader_that_prefetches_leaves_the_steps_of_the_others_whole(run):
    steps = run.capture.spans.filter(kind="step")
    assert (steps["end"] > steps["start"]).mean() > 0.9


def test_a_wait_that_the_queue_hides_costs_nothing(run):
    loader = run.summary_of("HiddenByTheQueue" + PROFILED)
    assert loader["wait_fraction"] > 0.4 > 0.2 > loader["device_wait_fraction"]
    assert "the GPU sat idle" in " ".join(run.stderr.split())


def test_the_device_has_a_lane(run):
    [lane] = run.capture.lanes.filter(role="device").to_dicts()
    steps = [event for event in run.events("device_step") if event["tid"] == lane["tid"]]
    assert lane["name"] == "GPU (cuda:1)" and len(steps) > 300


def test_events_are_used_again_and_never_destroyed_in_a_worker(run):
    own = 2 * (48 + 8)  # which the two jobs with streams make for themselves
    assert run.said["end"]["events"] - own < 80 and "forked process" not in run.stderr


@pytest.fixture(scope="module")
def with_nvml(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nvml")
    subprocess.run(["gcc", "-shared", "-fPIC", SCRIPTS / "nvml.c", "-o", folder / "libnvidia-ml.so.1"], check=True)
    variables = {"LD_LIBRARY_PATH": str(folder), "CUDA_VISIBLE_DEVICES": "1,2"}
    return trained(folder, "rmm", "capture", "Compiled", "NeverSynchronises", env=variables)


@pytest.mark.needs("gcc")
def test_graphs_are_captured_undisturbed_however_they_are_begun(with_nvml):
    captured = with_nvml.said["capture"]
    assert captured["captures"] >= 3 and with_nvml.summary_of("Captured")["batches"] > 4 * captured["captures"]
    assert with_nvml.summary_of("Compiled")["device_wait_fraction"] > 0.2  # the timing goes on afterwards


@pytest.mark.needs("gcc")
def test_nvml_is_read_for_the_jobs_own_device_though_its_allocator_counts_nothing(with_nvml):
    assert with_nvml.capture.readings.filter(gauge="gpu_busy").select("name", "value").rows() == [("GPU 0", 30)]


@pytest.mark.needs("gcc")
def test_the_waits_that_were_still_queued_as_the_loop_ended_are_read_as_the_job_does(with_nvml):
    assert with_nvml.spans("NeverSynchronises", "device_wait").height == 48 + 1


def test_they_are_read_as_a_block_ends_too(tmp_path):
    job = f"import looptrace, runpy, sys\nsys.path.append({str(TRAIN.parent)!r})\n"
    job += f"with looptrace.trace('run'): runpy.run_path({str(TRAIN)!r}, run_name='__main__')"
    run = succeeded(execute([sys.executable, "-c", job, "stand-in", "NeverSynchronises"], tmp_path, SHORT))
    assert run.spans("NeverSynchronises", "device_wait").height == 48 + 1


def test_if_the_device_fails_the_job_goes_on_and_the_verdict_says_whose_wait_it_is(tmp_path):
    run = looptrace("run", "-o", "run", TRAIN, "stand-in", "break", "Prefetched", cwd=tmp_path, env=SHORT)
    loader = run.summary_of("Prefetched")
    assert (run.status, loader["batches"], loader["device_wait_fraction"]) == (0, 48, None)
    assert "cannot see how busy the GPU was" in loader["verdict"] and "CUDA error" in run.notes


@pytest.mark.needs("torchdata")
def test_a_pin_memory_node_is_a_stage_of_its_own(tmp_path, alone):
    with alone():
        run = succeeded(looptrace("run", "-o", "run", TRAIN.with_name("nodes_train.py"), cwd=tmp_path))
    assert run.said["Large"] == run.said["list"] == [list(range(first, first + 4)) for first in range(0, 240, 4)]
    slow, quick = sorted(run.summary["loaders"], key=lambda loader: loader["id"])
    assert run.capture.spans.filter(kind="pin", loader=slow["id"])["batch"].to_list() == list(range(60))
    assert (slow["cause"], quick["cause"]) == ("transfer", "too-few-workers")
    assert "Pin less" in slow["changes"][0]["text"] and slow["self_check"]["warning"] is None

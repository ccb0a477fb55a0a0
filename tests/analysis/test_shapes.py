"""Real loops of the shapes that training has: threads that prefetch, several loaders, restarts and streams."""

import json
import sys

import pytest
from commands import SCRIPTS, looptrace, trace
from profiles import job_of

pytestmark = pytest.mark.needs("torch")

SHAPES = ("prefetching", "validation_inside", "buffers", "new_iterators", "once_an_epoch", "small_things")


@pytest.fixture(scope="module")
def run(tmp_path_factory, alone):
    folder = tmp_path_factory.mktemp("shapes")
    with alone():
        done, loaders = trace(folder, "shapes.py", *SHAPES, "helper_threads")
    assert done.returncode == 0, done.stderr
    return folder / "run", done.stdout, loaders


@pytest.fixture
def loaders(run):
    return run[2]


def ids(loader):
    return [finding["id"] for finding in loader["findings"]]


def summary_of(folder):
    return json.loads((folder / "summary.json").read_text())


def predicted(folder, name, setting):
    done = looptrace("predict", folder, "--loader", name, "--set", setting, "--json")
    return json.loads(done.stdout)["predictions"][0]


@pytest.mark.parametrize("name", ["Hidden", "HiddenByFutures"])
def test_the_wait_is_the_loops_and_not_its_prefetching_threads(run, loaders, name):
    assert (loaders[name]["cause"], loaders[name]["samples"]) == ("consumer-bound", 80)
    assert loaders[name]["wait_fraction"] < 0.15
    assert predicted(run[0], f"{name} (", "num_workers=3")["gain"] < 1.15


@pytest.mark.parametrize("name", ["Outrun", "TrainedOnInAThread"])
def test_a_thread_that_falls_behind_or_that_trains_still_waits(loaders, name):
    assert (loaders[name]["cause"], loaders[name]["samples"]) == ("too-few-workers", 80)
    assert 0.5 < loaders[name]["wait_fraction"] < 0.95


def test_validation_inside_an_epoch_is_no_part_of_its_steps(run, loaders):
    training, validation = loaders["Training"], loaders["Validation"]
    assert (training["cause"], validation["cause"]) == ("consumer-bound", "too-few-workers")
    assert training["findings"][0]["evidence"]["step_seconds"] < 0.05
    job = summary_of(run[0])["job"]
    assert job["parts"]["validation"] == pytest.approx(validation["seconds"])
    assert sum(job["parts"].values()) == pytest.approx(job["seconds"])


def test_zipped_loaders_are_raised_together(tmp_path):
    _, loaders = trace(tmp_path, "shapes.py", "zipped")
    assert loaders["Left"]["cause"] == loaders["Right"]["cause"] == "too-few-workers"
    assert "together" in loaders["Left"]["verdict"]
    assert list(loaders["Left"]["suggestions"][0]["together"]) == [loaders["Right"]["name"]]
    assert predicted(tmp_path / "run", "Left", "num_workers=4")["gain"] < 1.2


def test_a_buffer_that_fills_is_told_from_a_slow_opening(loaders):
    assert loaders["Shuffled"]["cause"] == loaders["ShuffledAndLeftEarly"]["cause"] == "buffer-fill"
    assert 140 < loaders["Shuffled"]["findings"][0]["evidence"]["buffered_samples"] < 400
    assert "buffer-fill" not in ids(loaders["OpensSlowly"])


def test_a_new_iterator_for_each_step_wastes_loading_and_its_time_is_counted(run, loaders):
    assert "wasted-loading" in ids(loaders["Restarted"])
    assert loaders["Restarted"]["seconds"] == pytest.approx(float(run[1].split()[0]), rel=0.25)
    assert [name for name, loader in loaders.items() if "wasted-loading" in ids(loader)] == ["Restarted"]


def test_persistent_workers_are_not_advised_for_a_loader_that_is_rebuilt(loaders):
    rebuilt = loaders["Subset of Rebuilt"]
    assert rebuilt["cause"] == "worker-startup" and "built anew" in rebuilt["findings"][0]["advice"]
    assert not any("persistent_workers" in suggestion["settings"] for suggestion in rebuilt["suggestions"])


def test_a_cost_that_comes_once_an_epoch_has_its_true_owner(loaders):
    assert loaders["Weighted"]["cause"] == "slow-sampler"
    assert "once in each epoch" in loaders["Weighted"]["findings"][0]["message"]
    assert loaders["HoldsMuch"]["cause"] == "epoch-setup" and "slow-sampler" not in ids(loaders["HoldsMuch"])


def test_small_loaders_raise_the_right_alarms_and_no_others(loaders):
    assert loaders["BatchedWithACache"]["cause"] == "too-few-workers"
    assert "per-item-overhead" in ids(loaders["TensorDataset"])
    assert "per-item-overhead" not in ids(loaders["OneBatch"])
    assert "memory-growth" not in ids(loaders["Pictures"])


def test_helper_threads_belong_to_the_sample_that_started_them(run):
    [loader] = (each for each in job_of(run[0]).loaders if each.name.startswith("Threaded"))
    work = loader.costs.stages["load"].usual
    assert work.helpers > 0.2 * work.cpu


@pytest.mark.parametrize(("shape", "is_slow"), [("scanning", True), ("slow_model", False)])
def test_a_slow_start_is_the_datas_only_if_its_code_ran(tmp_path, shape, is_slow):
    _, loaders = trace(tmp_path, "shapes.py", shape)
    [loader], job = loaders.values(), summary_of(tmp_path / "run")["job"]
    assert ("slow-start" in ids(loader)) == is_slow == (job["lost_seconds"] > 3)
    assert job["parts"]["start-up"] > 5


def test_a_phase_past_the_budget_is_found(tmp_path):
    looptrace("run", "-o", tmp_path / "run", "--budget", "1MB", SCRIPTS / "shapes.py", "slows_past_the_budget")
    summary = summary_of(tmp_path / "run")
    last = summary["phases"][-1]
    assert last["start"] >= summary["totals_only_after"] and last["cause"] == "too-few-workers"
    assert (
        "slow-phase" in ids(summary["loaders"][0])
        and "fast enough" not in summary["loaders"][0]["findings"][0]["advice"]
    )
    assert sum(summary["job"]["parts"].values()) == pytest.approx(summary["seconds"])


@pytest.mark.needs("nvidia.dali")
def test_a_pipeline_that_is_fed_by_hand_loads_in_the_training_thread(tmp_path):
    trace(tmp_path, "shapes.py", "fed_by_hand")
    loaders = sorted(summary_of(tmp_path / "run")["loaders"], key=lambda loader: loader["id"])
    assert [(loader["cause"], loader["findings"][0]["evidence"]["source"]) for loader in loaders] == [
        ("serial-source", how) for how in ("feed_input", "run", "iter_setup")
    ]
    assert summary_of(tmp_path / "run")["job"]["lost_seconds"] > sum(loader["seconds"] for loader in loaders) / 4
    assert not any("prefetch_queue_depth" in each["settings"] for loader in loaders for each in loader["suggestions"])


@pytest.mark.needs("accelerate")
def test_streams_under_accelerate(tmp_path):
    torchrun = sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"
    done = looptrace("run", "-o", tmp_path / "run", "--", *torchrun, SCRIPTS / "shapes.py", "accelerated")
    assert done.returncode == 0, done.stderr
    loaders = {(x["name"].partition(" (")[0], x["rank"]): x for x in summary_of(tmp_path / "run")["loaders"]}
    assert loaders["Dispatched", 1]["cause"] == "waiting-for-peer"
    assert "dispatch_batches" in loaders["Dispatched", 1]["verdict"] and "slow-rank" in ids(loaders["Dispatched", 0])
    assert {key[0] for key, loader in loaders.items() if "wasted-loading" in ids(loader)} == {"Discarded"}

import os

import pytest
from constructed import Job, Run, in_step, run_of, steady, varying
from profiles import summarized

from looptrace.format import Gauge
from looptrace.simulate.search import WORTHWHILE


def rare(slow, usual):
    return lambda index: slow if index % 90 == 45 else usual


CAUSES = {
    "a slow step": ("consumer-bound", {"cpu": 1, "step": steady(20)}),
    "start-up paid once": ("consumer-bound", {"step": steady(10), "start_up": 2000, "epochs": 3, "persistent": True}),
    "stragglers that the step hides": ("consumer-bound", {"blocked": rare(60, 1), "step": steady(30), "workers": 4}),
    "full cores that the step hides": (
        "consumer-bound",
        {"cpu": 9, "workers": 8, "cores": 2, "step": steady(20), "batches": 200},
    ),
    "latency": ("too-few-workers", {"blocked": varying(5)}),
    "no workers": ("too-few-workers", {"workers": 0, "cpu": 2}),
    "no workers, and little to gain from a free core": (
        "too-few-workers",
        {"workers": 0, "cpu": 0.5, "step": steady(0.03), "batches": 400, "batch_size": 8, "cores": 2},
    ),
    "cores to spare": ("too-few-workers", {"workers": 4, "cpu": 5}),
    "more workers than cores": ("cpu-saturated", {"workers": 6, "cores": 2, "cpu": 3}),
    "as many workers as cores": ("cpu-saturated", {"workers": 4, "cores": 4, "cpu": 8}),
    "pinned workers": ("cpu-restricted", {"workers": 4, "worker_cores": 1, "cpu": 3}),
    "a quota": ("cpu-restricted", {"workers": 4, "quota": 1.5, "cpu": 3}),
    "one disk": ("shared-resource", {"workers": 4, "blocked": steady(3), "served_at_once": 1}),
    "new workers each epoch": ("worker-startup", {"epochs": 4, "batches": 10, "start_up": 400, "cpu": 1}),
    "a file opened lazily": (
        "worker-startup",
        {"epochs": 4, "batches": 20, "blocked": lambda n: 300 if n in (0, 4) else 1},
    ),
    "rare slow samples": ("stragglers", {"workers": 4, "blocked": rare(200, 0.5), "step": steady(4), "batches": 120}),
    "heavy batches": ("transfer", {"receive": 12, "cpu": 0.2}),
    "a mining sampler": ("slow-sampler", {"sampler": 15, "cpu": 0.2}),
    "bursts of steps": (
        "shallow-prefetch",
        {"prefetch": 1, "blocked": steady(5), "step": lambda n: 1 + 130 * (n % 16 == 15)},
    ),
    "three batches": ("unknown", {"batches": 3, "cpu": 5}),
}


@pytest.mark.parametrize(("cause", "costs"), CAUSES.values(), ids=CAUSES)
def test_the_planted_cause_is_named(tmp_path, cause, costs):
    [loader] = run_of(tmp_path, **costs).loaders()
    assert [loader["cause"], *(finding["id"] for finding in loader["findings"][:1])] == [cause, cause]
    assert loader["findings"][0]["advice"]
    if cause != "unknown":
        now = loader["settings"]["num_workers"]
        best = max((p["steady_gain"] for p in loader["curves"][0]["points"] if p["value"] > now), default=1)
        assert ("will not help" in loader["verdict"]) == (best < WORTHWHILE)
    gains = [suggestion["gain"] for suggestion in loader["suggestions"] if suggestion["is_setting"]]
    assert all(gain <= 1.05 * gains[0] for gain in gains)


def test_more_workers_are_said_to_help_even_if_none_would_do_as_well(tmp_path):
    [loader] = run_of(tmp_path, blocked=steady(6), start_up=1400, epochs=3).loaders()
    gains = {point["value"]: point["gain"] for point in loader["curves"][0]["points"]}
    assert gains[0] > gains[8] > WORTHWHILE
    assert "would help" in loader["verdict"]


@pytest.mark.parametrize("workers", [2, 3, 4, 8])
@pytest.mark.parametrize("spread", [0.005, 0.1, 0.5, 1.2])
def test_independent_latency_is_no_queue(tmp_path, workers, spread):
    for seed in range(5):
        run = run_of(tmp_path / str(seed), workers=workers, batches=120, blocked=varying(5, spread, seed), cpu=0.3)
        assert run.measured().shared_resource is None


@pytest.mark.parametrize(("workers", "places"), [(2, 1), (4, 1), (4, 2), (6, 2), (8, 3)])
@pytest.mark.parametrize("spread", [0.005, 0.1, 0.5])
def test_a_queue_is_found_with_its_capacity(tmp_path, workers, places, spread):
    costs = {"workers": workers, "served_at_once": places, "batches": 160, "cpu": 0.1}
    runs = [run_of(tmp_path / str(seed), blocked=varying(4, spread, seed), **costs) for seed in range(4)]
    found = [resource.capacity for run in runs if (resource := run.measured().shared_resource)]
    assert found == pytest.approx([places] * len(runs), rel=0.5)


def test_data_that_gets_slower_along_the_epoch_is_no_queue(tmp_path):
    jitter = varying(1, 0.1)
    run = run_of(tmp_path, workers=4, batches=120, blocked=lambda index: (2 + index / 60) * jitter(index))
    assert run.measured().shared_resource is None


def test_restriction_says_who_did_it(tmp_path):
    narrowed = run_of(tmp_path / "a", workers=4, worker_cores=1, cpu=3).findings()["cpu-restricted"]
    given = run_of(tmp_path / "b", workers=4, quota=1.5, cpu=3).findings()["cpu-restricted"]
    assert narrowed["evidence"]["narrowed_by_job"] and "narrowed" in narrowed["message"]
    assert not given["evidence"]["narrowed_by_job"] and "quota" in given["message"]


def test_the_samplers_lead_is_measured(tmp_path):
    [loader] = run_of(tmp_path, workers=3, prefetch=4, cpu=1).loaders()
    topics = {part["topic"]: part["text"] for part in loader["how_it_works"]}
    assert "12 batches ahead" in topics["Sampler"] and "12 steps stale" in topics["Sampler"]
    assert "0, 1, 2, 0, 1, 2" in topics["Batches"]


@pytest.mark.parametrize("tied", [True, False])
def test_a_slow_rank_is_blamed_only_if_it_holds_up_the_others(tmp_path, tied):
    jobs = in_step(Job(step=steady(5)), Job(rank=1, blocked=steady(10), step=steady(5)), tied=tied)
    fast, slow = Run(tmp_path, *jobs).loaders()
    assert (fast["cause"], slow["cause"]) == ("waiting-for-peer" if tied else "consumer-bound", "too-few-workers")
    assert ("slow-rank" in [finding["id"] for finding in slow["findings"]]) == tied


@pytest.mark.parametrize(("percent", "cause"), [(99, "consumer-bound"), (50, "too-few-workers")])
def test_a_wait_on_the_host_costs_nothing_while_the_gpu_is_full(tmp_path, percent, cause):
    run = run_of(tmp_path, blocked=steady(10))
    run.jobs[0].main.note(
        "dataset", loader="", epoch=0, uses_cuda=True, scalars={}, lengths={}, stores={}, generators={}
    )
    run.launcher.reading(0, 0, Gauge.GPU_BUSY, percent)
    [loader] = run.loaders()
    assert loader["cause"] == cause
    assert max(point["gain"] for point in loader["curves"][0]["points"]) == pytest.approx(100 / percent)
    assert "upper bound" in loader["how_it_works"][-1]["text"]


def test_a_remedy_that_is_no_setting_is_priced_too(tmp_path):
    [loader] = run_of(tmp_path, workers=4, worker_cores=1, cpu=3, batches=200).loaders()
    [suggestion] = loader["suggestions"]
    assert (suggestion["label"], suggestion["settings"]) == ("all 8 cores", {})
    assert suggestion["gain"] == pytest.approx(4, rel=0.1)


def test_a_worker_whose_file_is_damaged_is_not_called_idle(tmp_path):
    path = run_of(tmp_path, workers=8, batches=96, blocked=steady(10), cores=32).save() / "capture" / "host-1003-0.ltc"
    os.truncate(path, path.stat().st_size // 2)
    [loader] = summarized(tmp_path)["loaders"]
    assert (loader["cause"], loader["samples"]) == ("unknown", 96 * 4) and "damaged" in loader["verdict"]


@pytest.mark.parametrize(
    ("batches", "cores"), [(5, 8), (32, 2)], ids=["many cores", "one core that workers would fill"]
)
def test_a_loader_with_no_workers_is_not_said_to_have_restarted_any(tmp_path, batches, cores):
    job = Job(workers=0, cpu=0.5, step=steady(0.03), epochs=20, batches=batches, batch_size=8, cores=cores).act()
    job.main.note("rebuilt", loader=job._key)
    [loader] = Run(tmp_path, job).loaders()
    cause = loader["findings"][0]
    assert cause["id"] == "worker-startup" and "such short epochs" in loader["verdict"]
    assert "loads its own data" in cause["message"] and "built anew" in cause["advice"]

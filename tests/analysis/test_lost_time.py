"""Costs that are paid once, drained loaders and a page cache that runs out, in runs whose costs are known."""

import itertools

import numpy as np
import pytest
from constructed import Job, Run, run_of, steady
from pytest import approx

from looptrace.format import Gauge


def slow_at(calls, milliseconds=4000, usual=1):
    """The samples that are loaded in these places, counting over the whole run, take long."""
    counter = itertools.count()
    return lambda index: milliseconds if next(counter) in calls else usual


@pytest.mark.parametrize(("workers", "calls"), [(0, {0}), (1, {0}), (2, {0, 1}), (2, {0})])
def test_a_first_sample_that_is_slow_once_is_no_part_of_a_samples_cost(tmp_path, workers, calls):
    run = run_of(tmp_path, workers=workers, blocked=slow_at(calls, usual=0.1), step=steady(20))
    [loader] = run.loaders()
    assert [finding["id"] for finding in loader["findings"]] == ["consumer-bound", "slow-start"]
    assert loader["findings"][1]["cost_seconds"] == approx(4, rel=0.02)
    assert abs(loader["self_check"]["error"]) < 0.02
    assert run.summary()["job"]["lost_seconds"] == approx(4, rel=0.03)
    assert run.measured().seconds_per_sample == approx(1e-4, rel=0.05)
    assert run.measured().costs.stages["load"].work.max() < 1e-3


@pytest.mark.parametrize("calls", [{0, 80, 160}, {100}], ids=["each shard", "in the middle"])
def test_a_slow_sample_that_recurs_or_is_not_the_first_is_no_slow_start(tmp_path, calls):
    assert run_of(tmp_path, workers=0, blocked=slow_at(calls), step=steady(20)).measured().first_use is None


def test_workers_that_are_added_would_repeat_it_in_every_epoch(tmp_path):
    run = run_of(tmp_path, workers=0, epochs=3, blocked=slow_at({0}, usual=5), step=steady(20))
    # 4 s, and 180 batches of 40 ms. With workers a batch takes 20 ms.
    assert run.predicted(num_workers=2)["gain"] == approx(11.2 / (12 + 3.6), rel=0.03)
    assert run.predicted(num_workers=2, persistent_workers=True)["gain"] == approx(11.2 / (4 + 3.6), rel=0.06)


@pytest.mark.parametrize(
    ("calls", "told"), [({0, 1}, "slow-start"), ({0, 1, 240, 241, 480, 481}, "worker-startup")], ids=["once", "always"]
)
def test_what_every_epochs_workers_repeat_is_their_start_up(tmp_path, calls, told):
    [loader] = run_of(tmp_path, epochs=3, blocked=slow_at(calls), step=steady(20)).loaders()
    assert {"slow-start", "worker-startup"} & {finding["id"] for finding in loader["findings"]} == {told}
    assert abs(loader["self_check"]["error"]) < 0.02


@pytest.mark.parametrize(
    ("is_skipped", "count", "says"),
    [
        (lambda number: number // 100 % 2 == 0, 200, "runs through the loader twice"),
        (lambda number: number < 100, 100, "runs through the loader once"),
        (lambda number: number < 150, 150, "To resume"),
        (lambda number: number < 380, 380, "To resume"),
        (lambda number: 120 <= number < 180, 60, "leave them out in the sampler"),
    ],
    ids=["before each epoch", "once", "resuming", "resuming late", "inside an epoch"],
)
def test_batches_with_no_step_are_priced_and_only_resuming_is_called_that(tmp_path, is_skipped, count, says):
    counter = itertools.count()
    step = lambda _: 0.001 if is_skipped(next(counter)) else 20  # noqa: E731
    findings = run_of(tmp_path, workers=0, epochs=4, batches=100, cpu=5, step=step).findings()
    text = findings["wasted-loading"]["message"] + findings["wasted-loading"]["advice"]
    assert says in text and ("resume" in text) == (says == "To resume")
    assert findings["wasted-loading"]["cost_seconds"] == approx(count * 0.02, rel=0.03)
    assert "slow-phase" not in findings


def reaching_the_disk(folder, cached=1, on_disk=20, room=64e9, is_mapped=False, **machine):
    """800 samples of 1 MB, of which the last 300 come from the disk, beside a step of 10 ms for every 4."""
    job = Job(batches=200, blocked=lambda index: cached if index < 500 else on_disk, step=steady(10)).act()
    run = Run(folder / "run", job, **machine)
    samples = Run(folder / "twin", job).trace().timed_samples
    for worker_id, worker in enumerate(job.worker_files):
        own = samples.filter(worker_id=worker_id)
        for time in np.arange(5, run.end + 50, 50):
            done = own["index"].filter(own["end"] < time * 1e6)
            run.launcher.reading(time, worker.pid, Gauge.THREADS, 1)
            run.launcher.reading(time, worker.pid, Gauge.DISK_READ, 1e6 * (done >= 500).sum())
            run.launcher.reading(time, worker.pid, Gauge.READ, 0 if is_mapped else 1e6 * len(done))
    run.launcher.reading(5, 0, Gauge.MEMORY_AVAILABLE, room)
    return run.findings().get("slow-phase")


@pytest.mark.parametrize(("cached", "needed"), [(1, 400e6), (12, 167e6)], ids=["kept up before", "never kept up"])
def test_a_loader_that_slows_as_its_reads_reach_the_disk(tmp_path, cached, needed):
    finding = reaching_the_disk(tmp_path, cached)
    assert "when reads began to reach the disk" in finding["message"]
    assert finding["evidence"]["needed_bytes_per_second"] == approx(needed, rel=0.1)
    assert finding["evidence"]["disk_bytes_per_second"] == approx(100e6, rel=0.1)
    assert finding["cost_seconds"] == approx(3 - 300e6 / needed, rel=0.15)


@pytest.mark.parametrize(
    ("facts", "fits", "says"),
    [
        ({"room": 5e8, "memory_limit": 2e9}, False, "under the job's limit of 2 GB"),
        ({"room": 8e9}, True, "which fits"),
        ({"room": 1e9}, None, ""),
        ({"room": 8e9, "is_mapped": True}, None, ""),
    ],
)
def test_whether_the_data_fits_is_said_only_where_it_is_clear(tmp_path, facts, fits, says):
    finding = reaching_the_disk(tmp_path, **facts)
    assert finding["evidence"]["fits_in_page_cache"] is fits and says in finding["message"]
    assert ("page cache" in finding["message"]) == (fits is not None)


def test_a_disk_that_keeps_up_is_not_blamed(tmp_path):
    assert reaching_the_disk(tmp_path, on_disk=3) is None

"""Jobs on a GPU, acted out with known costs."""

import dataclasses

import polars as pl
import pytest
from constructed import Job, Run, in_step, run_of, steady
from profiles import job_of
from running import traced
from versions import with_pools

from looptrace.format import Gauge
from looptrace.summary.job import summarize
from looptrace.summary.predictions import predictions

READS_ITS_LOSS = {"workers": 0, "blocked": steady(17.5), "device": 100, "tail": 12, "step": steady(5)}
RUNS_AHEAD = {"workers": 1, "blocked": steady(15), "device": 20, "step": steady(2), "batches": 200}


def uses_a_gpu(run, **percent):
    for job in run.jobs:
        job.main.note("device", tid=job.main.pid, index=0, uuid=f"rank-{job.rank}")
    for number, (uuid, busy) in enumerate(percent.items()):
        run.launcher.note("gpu", number=number, uuid=f"GPU-{uuid.replace('_', '-')}", is_visible=True)
        run.launcher.reading(0, 0, Gauge.GPU_BUSY, busy, tid=number + 1)
    return run


def test_the_part_of_a_wait_that_the_device_works_through_is_not_lost(tmp_path):
    [loader] = run_of(tmp_path, **READS_ITS_LOSS).loaders()
    assert loader["wait_fraction"] == pytest.approx(70 / 158, abs=0.01)
    assert loader["device_wait_fraction"] == pytest.approx(58 / 158, abs=0.01)


@pytest.mark.parametrize("costs", [READS_ITS_LOSS, RUNS_AHEAD, {**RUNS_AHEAD, "workers": 4}])
@pytest.mark.parametrize("workers", [0, 2, 8])
def test_predictions_know_of_the_devices_queue(tmp_path, costs, workers):
    prediction = run_of(tmp_path / "traced", **costs).predicted(num_workers=workers)
    truth = run_of(tmp_path / "rerun", **{**costs, "workers": workers}).measured().rate
    assert prediction["samples_per_second"] == pytest.approx(truth, rel=0.04)


def test_a_faster_step_is_faster_on_the_device(tmp_path):
    run = run_of(tmp_path, **{**READS_ITS_LOSS, "workers": 8})
    assert run.predicted({"step": 2})["gain"] == pytest.approx(2, rel=0.05)
    assert run.predicted(step_ms=25)["gain"] == pytest.approx(4, rel=0.07)


def test_a_step_that_spins_is_not_short_of_cores(tmp_path):
    [loader] = run_of(tmp_path, workers=2, cpu=9, cores=2, device=40, tail=1).loaders()
    assert loader["cause"] == "consumer-bound"


@pytest.mark.parametrize("tail", [None, 3])
def test_ranks_meet_on_their_devices_and_nvml_is_not_believed(tmp_path, tail):
    def job(rank, workers):
        return Job(rank=rank, workers=workers, blocked=steady(20 * rank), device=20, tail=tail, batches=120)

    run = uses_a_gpu(Run(tmp_path / "traced", *in_step(job(0, 1), job(1, 1))), rank_0=100, rank_1=25)
    assert [loader["cause"] for loader in run.loaders()] == ["waiting-for-peer", "too-few-workers"]
    truth = Run(tmp_path / "rerun", *in_step(job(0, 4), job(1, 4))).measured().rate
    assert run.predicted(num_workers=4)["samples_per_second"] == pytest.approx(truth, rel=0.06)


def test_a_neighbours_busy_gpu_caps_nothing(tmp_path):
    [loader] = uses_a_gpu(run_of(tmp_path, blocked=steady(10)), rank_0=10, neighbour=100).loaders()
    assert loader["cause"] == "too-few-workers" and loader["suggestions"][0]["gain"] > 3
    assert loader["device_wait_fraction"] is None and "uses the Python loop's wait" in loader["verdict"]


@pytest.mark.needs("nvidia.dali")
@with_pools
def test_more_threads_help_a_mixed_decoder(tmp_path):
    """A stand-in: a real run's decoder on the CPU, relabelled."""
    run = traced("decoding.py", cwd=tmp_path).folder
    stage = pl.when(pl.col("name").str.starts_with("decoders")).then(pl.lit("mixed")).otherwise("stage")
    mixed = job_of(run, lambda capture: dataclasses.replace(capture, spans=capture.spans.with_columns(stage=stage)))
    [prediction] = predictions(mixed, {"num_threads": 8, "cores": 16}, {})["predictions"]
    assert prediction["loading_gain"] > 2
    assert "device='mixed'" not in summarize(mixed)["loaders"][0]["findings"][0]["advice"]

"""The cores and memory that a rank really has, and which ranks a run holds."""

import io

import pytest
from constructed import Job, Run, in_step, run_of, steady
from hypothesis import given
from hypothesis import strategies as st
from profiles import summarized

from looptrace import words
from looptrace.format import Gauge
from looptrace.report.terminal import print_summary


def rising(run, gauge, cores, pid=0):
    for time in (0, run.end):
        run.launcher.reading(time, pid, gauge, cores * time * 1e6)
        run.launcher.reading(time, pid, Gauge.THREADS, 1)
    return run


def test_tasks_with_cores_of_their_own_do_not_share_them(tmp_path):
    for job in in_step(*(Job(rank=rank, cpu=5, cores=16, batches=200) for rank in range(4)), tied=False):
        own = [*range(16 * job.rank, 16 * job.rank + 16)]
        Run(tmp_path / f"part-{job.rank}", job, cores=64, allowed_cores=own).save()
    for loader in summarized(tmp_path)["loaders"]:
        gains = {point["value"]: point["gain"] for point in loader["curves"][0]["points"]}
        assert loader["cause"] == "too-few-workers" and gains[12] > 5


def test_a_quota_is_used_up_by_all_that_are_under_it(tmp_path):
    run = Run(tmp_path, Job(workers=4, cpu=5, cores=32, hogs=60, batches=200).act(), cores=256, allowed_cores=None)
    run.launcher.notes[0]["machine"]["cpu_quota"] = 32
    run.launcher.readings.clear()
    rising(rising(run, Gauge.MACHINE_BUSY, 32), Gauge.QUOTA_USED, 32)
    assert run.measured().cores.free < 1
    assert "quota" in run.findings()["cpu-restricted"]["message"]


def test_throttling_does_not_erase_blocked_time(tmp_path):
    costs = {"blocked": steady(10), "quota": 2, "batches": 200}
    run = rising(run_of(tmp_path / "traced", **costs), Gauge.THROTTLED, 3)
    truth = run_of(tmp_path / "rerun", **costs, workers=4).measured().rate
    assert run.predicted(num_workers=4)["samples_per_second"] == pytest.approx(truth, rel=0.05)


def test_part_of_a_node_is_told_what_uses_it_and_to_ask_for_more(tmp_path):
    [loader] = Run(tmp_path, Job(workers=16, cpu=5, cores=8, batches=300).act(), cores=256).loaders()
    cause, labels = loader["findings"][0], [suggestion["label"] for suggestion in loader["suggestions"]]
    assert cause["id"] == "cpu-restricted" and "Of 8 cores, loading uses" in cause["message"]
    assert "Ask the scheduler" in cause["advice"] and "16 cores" in labels and "256" not in " ".join(labels)


def test_nearly_all_of_many_cores_is_full(tmp_path):
    run = rising(run_of(tmp_path, cores=128, cpu=5), Gauge.MACHINE_BUSY, 126)
    assert run.measured().cores.are_full


def test_a_hyperthread_is_worth_less_than_a_core(tmp_path):
    job = Job(workers=8, cores=16, cpu=5, batches=400).act()
    cores, threads = (Run(tmp_path / str(n), job, physical_cores=n).predicted(num_workers=16)["gain"] for n in (16, 8))
    assert cores > 1.8 and 1.1 < threads < 1.3


def test_ranks_under_one_memory_limit_are_offered_what_fits_them_all(tmp_path):
    jobs = in_step(*(Job(rank=rank, blocked=steady(10), private=2e9, memory=36e9, cores=32) for rank in range(4)))
    run = Run(tmp_path, *jobs)
    for file in (file for job in jobs for file in job.worker_files):
        run.launcher.reading(file.born, file.pid, Gauge.PRIVATE, 2e9)
    for loader in run.loaders():
        assert [suggestion["settings"] for suggestion in loader["suggestions"]] == [{"num_workers": 4}]
        assert (
            "for the 4 ranks" in loader["findings"][0]["advice"]
            and "Ask the scheduler" in loader["findings"][0]["advice"]
        )


def test_a_worker_too_large_to_walk_is_sized_by_its_page_faults(tmp_path):
    run = run_of(tmp_path, blocked=steady(10))
    run.launcher.readings.clear()
    for file in run.jobs[0].worker_files:
        run.launcher.reading(file.born, file.pid, Gauge.RESIDENT, 50e9)
        run.launcher.reading(file.born, file.pid, Gauge.MINOR_FAULTS, 250_000)
    assert run.predicted(num_workers=3)["extra_memory_bytes"] == pytest.approx(1e9, rel=0.05)


@pytest.mark.parametrize(
    ("costs", "workers"), [({"blocked": steady(10)}, 4), ({"cpu": 5, "workers": 6, "cores": 2}, 1)]
)
def test_a_sandbox_that_shows_only_cpu_time_gets_predictions(tmp_path, costs, workers):
    run = run_of(tmp_path / "traced", **costs, batches=200)
    for file in run.jobs[0].files.values():
        file.notes[0]["has_schedstat"] = False
    rising(run, Gauge.CPU, 0.01, run.jobs[0].main.pid).launcher.reading(0, 0, Gauge.MACHINE_BUSY, 0)
    prediction = run.predicted(num_workers=workers)
    truth = run_of(tmp_path / "rerun", **{**costs, "workers": workers}, batches=200).measured().rate
    assert prediction["samples_per_second"] == pytest.approx(truth, rel=0.1)
    assert "only CPU time" in " ".join(prediction["assumptions"])


def test_workers_that_would_be_spawned_are_priced_with_their_imports(tmp_path):
    costs = {"workers": 0, "blocked": steady(5), "epochs": 3}
    forked, spawned = (
        run_of(tmp_path / m, **costs, start_method=m).predicted(num_workers=4) for m in ("fork", "spawn")
    )
    assert forked["gain"] > 3 and spawned["gain"] < 1 and "start by spawn" in " ".join(spawned["assumptions"])


@pytest.mark.parametrize(
    ("command", "remedy"),
    [
        ("srun -n 16 python train.py", "srun -n 16 looptrace run -- python train.py"),
        ("torchrun --nnodes 2 train.py", "looptrace run -o /shared/run -- torchrun --nnodes 2 train.py"),
    ],
)
def test_missing_ranks_are_counted_with_the_command_that_gets_them(tmp_path, command, remedy):
    run = Run(tmp_path, *in_step(Job(), Job(rank=1)))
    run.launcher.notes[0]["command"] = command.split()
    run.jobs[0].main.note("rank", rank=0, world_size=16)
    summary = summarized(run.save())
    assert summary["job"]["ranks"] == {"traced": 2, "expected": 16}
    assert "Only 2 of 16 ranks" in summary["notes"][0] and remedy in summary["notes"][0]


def test_ranks_that_behave_alike_are_told_once_and_the_odd_one_first(tmp_path):
    jobs = in_step(*(Job(rank=rank, blocked=steady(10 * (rank == 5)), step=steady(5), cores=64) for rank in range(12)))
    print_summary(Run(tmp_path, *jobs).summary(), "report.html", terminal := io.StringIO())
    odd, alike = (line for line in terminal.getvalue().splitlines() if line.startswith("Items"))
    assert " in rank 5" in odd and "ranks 0-4, 6-11" in alike


@given(st.sets(st.integers(0, 40), min_size=1))
def test_a_list_of_ranks_loses_none(ranks):
    runs = (run.split("-") for run in words.ranks(list(ranks)).partition(" ")[2].split(", "))
    assert {rank for run in runs for rank in range(int(run[0]), int(run[-1]) + 1)} == ranks

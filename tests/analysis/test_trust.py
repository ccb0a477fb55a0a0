"""What is not said of runs that failed, were crowded out, or ran on a device that cannot be seen."""

import re

import pytest
from constructed import Job, Run, in_step, ns, run_of, steady

from looptrace.experiments.comparison import compare_runs, regressions
from looptrace.format import Kind, Outcome


def hung(folder, seconds, in_a_sample=True):
    """Two busy workers, and then a wait for a batch that never came."""
    job = Job(blocked=steady(10)).act()
    job.main.events.pop()  # the wait that found the end of the data
    run, since = Run(folder, job), job._engine.now
    run.end = since + 1000 * seconds
    job.main.event(Kind.WAIT, since, run.end, 0, 60, outcome=Outcome.RAISED)
    if in_a_sample:
        worker = job.worker_files[0]
        block = worker.block([since], [200, 201], 0)
        worker.event(Kind.FETCH, since, 0, 0, 60, outcome=Outcome.OPEN, value=block)
    return run


@pytest.mark.parametrize(("in_a_sample", "cause"), [(True, "worker-stalled"), (False, "loop-stalled")])
def test_a_hang_is_lost_time_and_leads_the_report(tmp_path, in_a_sample, cause):
    summary = hung(tmp_path, 30, in_a_sample).summary()
    [loader] = summary["loaders"]
    assert summary["job"]["verdict"].startswith("The job hung") and 30 < summary["job"]["lost_seconds"] < 32
    assert loader["cause"] == cause and loader["seconds"] > 30 and loader["wait_fraction"] > 0.99
    assert loader["suggestions"] == loader["curves"] == [] and summary["job"]["advice"] is None
    assert ("sample 200" in loader["verdict"]) == in_a_sample


def test_a_job_that_is_interrupted_in_an_ordinary_wait_has_not_hung(tmp_path):
    summary = hung(tmp_path, 0.03).summary()
    assert summary["loaders"][0]["cause"] == "too-few-workers" and summary["flaws"] == []


def test_a_worker_that_was_killed_gets_no_advice_to_add_more(tmp_path):
    run = hung(tmp_path, 0.03)
    run.jobs[0].main.note("worker-exit", pid=run.jobs[0].worker_files[0].pid, status=-9, time=ns(run.end))
    summary = run.summary()
    assert summary["job"]["verdict"].startswith("A worker died") and summary["loaders"][0]["suggestions"] == []
    assert "will help" not in summary["loaders"][0]["verdict"]


@pytest.mark.parametrize("library", ["JAX", "XLA", "MPS", "XPU", "CUDA"])
def test_a_device_that_cannot_be_seen_gets_no_promise(tmp_path, library):
    run = run_of(tmp_path, workers=1, blocked=steady(8))
    run.jobs[0].main.note("accelerator", library=library)
    summary, predicted = run.summary(), run.predicted(num_workers=4)
    [loader] = summary["loaders"]
    assert summary["job"]["lost_seconds"] is None and summary["job"]["advice"] is None and loader["curves"] == []
    assert loader["suggestions"][0]["loading_gain"] > 3 and {each["gain"] for each in loader["suggestions"]} == {None}
    assert "will speed up loading" in loader["verdict"] and "cannot see how busy" in loader["verdict"]
    assert predicted["gain"] is None and "batches would come up to x" in predicted["unavailable"]


@pytest.mark.parametrize("workers", [0, 1, 2])
def test_cores_that_other_programs_hold_are_the_cause_and_promise_nothing(tmp_path, workers):
    run = run_of(tmp_path, workers=workers, cpu=5, cores=2, hogs=4)
    [loader] = run.loaders()
    assert loader["cause"] == "cpu-saturated" and "will not help: other programs hold" in loader["verdict"]
    assert [each for each in loader["suggestions"] if each["is_setting"] and each["gain"] > 1.05] == []
    assert run.predicted(num_workers=8)["gain"] < 1.05


def test_workers_that_wait_for_storage_still_help_beside_other_programs(tmp_path):
    [loader] = run_of(tmp_path, workers=1, cpu=0.05, blocked=steady(10), cores=2, hogs=4).loaders()
    assert loader["cause"] == "too-few-workers" and loader["suggestions"][0]["gain"] > 2


def test_the_jobs_other_ranks_are_not_other_programs(tmp_path):
    jobs = in_step(*(Job(rank=rank, workers=2, cpu=5, cores=2) for rank in range(2)))
    assert all("other programs" not in loader["verdict"] for loader in Run(tmp_path, *jobs).loaders())


def test_a_stragglers_figures_are_those_of_real_fetches(tmp_path):
    def blocked(index):
        return 297 if index % 100 == 37 else 3 if index % 28 == 0 else 1

    message = run_of(tmp_path, workers=4, batches=250, blocked=blocked, step=steady(4)).findings()["stragglers"][
        "message"
    ]
    assert re.match(r"4% of the batches took 30\d ms( to 30\d ms)?, where most take 4\.0 ms", message)


def ended(folder, batches=60, **ending):
    run = run_of(folder, blocked=steady(5), batches=batches)
    summary = run.summary()
    return summary | ending


@pytest.mark.parametrize(
    ("second", "why"),
    [
        ({"batches": 6}, "delivered only 24 samples in the second run, against 240"),
        ({"batches": 6, "stopped": True}, "delivered only 24 samples"),
        ({"flaws": ["the job was killed by SIGKILL"]}, "in the second run, the job was killed"),
    ],
)
def test_the_gate_fails_on_a_run_that_it_cannot_trust(tmp_path, second, why):
    sound, other = ended(tmp_path / "a"), ended(tmp_path / "b", **second)
    assert regressions(compare_runs(sound, sound), 0.5) == []
    assert why in " ".join(regressions(compare_runs(sound, other), 0.5))
    assert "the first run" in " ".join(regressions(compare_runs(other, sound), 0.5))

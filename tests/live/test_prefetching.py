"""The wait is the training loop's own, whatever carries batches to it."""

import pytest
from running import traced

WAYS = ["Queue", "BoundMethods", "PolledQueue", "SimpleQueue", "Pipe", "Semaphores", "PolledList", "Transforming"]
WAYS += ["TwoStages", "Future", "AwaitedFuture", "ThreadPool", "Asyncio", "Logging", "Reporting"]


@pytest.fixture(scope="module")
def run(tmp_path_factory, alone):
    with alone():
        return traced("prefetching.py", cwd=tmp_path_factory.mktemp("prefetching"))


@pytest.mark.parametrize("pace", ["slow", "fast"])
@pytest.mark.parametrize("way", WAYS)
def test_the_summary_and_the_metrics_give_the_wait_that_the_loop_measured(run, way, pace):
    loader, told = run.summary_of(f"{way}_{pace}"), run.said[f"{way}_{pace}"]
    assert (loader["batches"], loader["samples"]) == (40, 160)
    assert [loader["wait_fraction"], told["metrics"]] == pytest.approx([told["truth"]] * 2, abs=0.25)


def test_a_rate_that_may_be_the_threads_is_said_to_be(run):
    doubted = {note.split()[0] for note in run.summary["notes"] if "the rate is the thread's" in note}
    assert "SimpleQueue_fast" in doubted and not {"Queue_fast", "SimpleQueue_slow", "Logging_fast"} & doubted


def test_a_thread_that_is_left_waiting_as_the_job_ends_is_no_hang(tmp_path):
    summary = traced("queued.py", "left-waiting", cwd=tmp_path).summary
    assert summary["flaws"] == [] and "hung" not in summary["job"]["verdict"]
    assert "worker-stalled" not in [finding["id"] for finding in summary["loaders"][0]["findings"]]


def test_batches_that_were_ready_when_the_job_was_stopped_do_not_raise_its_rate(tmp_path):
    [loader] = traced("queued.py", "endless", cwd=tmp_path, flags=["--stop-after", "40batches"]).summary["loaders"]
    assert loader["samples_per_second"] < 1.2 * 16 / 0.05


def test_the_loop_keeps_its_steps_if_it_once_asked_the_loader_itself(tmp_path):
    assert traced("queued.py", "peeks", cwd=tmp_path).capture.spans.filter(kind="step").height >= 25


def test_a_queue_that_is_cleared_by_hand_passes_on_the_batches_that_follow(tmp_path):
    waits = traced("queued.py", "clears", cwd=tmp_path).capture.spans.filter(kind="wait", outcome="done")
    assert waits["batch"].max() >= 45

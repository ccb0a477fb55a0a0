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

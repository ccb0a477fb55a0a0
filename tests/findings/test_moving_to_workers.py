"""What a sample costs when it moves between the loop's own thread and a worker."""

import pytest
from hand_built import case, cost, rank

from looptrace.simulate.changes import Change


def gain(one, workers):
    judged = case(one)
    return judged.simulator.gain(judged.loader, {"train": Change.of({"num_workers": workers})})


@pytest.mark.parametrize(("useful", "in_a_worker"), [(1.0, 80), (0.1, 44)])
def test_a_worker_takes_over_helpers_work_but_not_their_spinning(useful, in_a_worker):
    stages = {"load": cost("loading", cpu=40, helpers=40)}
    one = rank(workers=0, blocked=0, cpu=40, stages=stages, helpers_useful_share=useful)
    assert gain(one, 2) == pytest.approx(45 / (in_a_worker / 2), rel=0.02)


def test_only_workers_collate_into_shared_memory():
    model = {"sharing": 0.01}
    assert gain(rank(workers=0, blocked=0, cpu=40, model=model), 1) == pytest.approx(45 / 50, rel=0.02)
    assert gain(rank(workers=1, blocked=0, cpu=50, model=model), 0) == pytest.approx(50 / 45, rel=0.02)
    assert gain(rank(workers=1, blocked=0, cpu=50, model=model), 2) == pytest.approx(2, rel=0.02)


@pytest.mark.parametrize(("workers", "pace"), [(1, 40), (2, 20), (4, 22), (8, 22)])
def test_samples_cost_more_only_where_workers_outnumber_the_cores(workers, pace):
    one = rank(workers=2, blocked=0, cpu=40, cores=2, batches=384, step=1, time_slicing_cost=0.1)
    assert gain(one, workers) == pytest.approx(20 / pace, rel=0.02)


@pytest.mark.parametrize("workers", [2, 3, 4])
def test_new_workers_have_a_streams_bursts_together(workers):
    stream = {"is_stream": True, "model": {"is_stream": True, "shards_itself": True}, "works_in_bursts": True}
    one = rank(1, blocked=[400] + [0] * 7, step=0.01, batches=192, **stream)
    assert gain(one, workers) == pytest.approx(workers, rel=0.02)

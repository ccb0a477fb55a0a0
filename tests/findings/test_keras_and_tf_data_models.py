"""What the simulation makes of a PyDataset and of a tf.data pipeline, on profiles whose truth is arithmetic."""

from hand_built import case, cost, rank, verdict
from pytest import approx

from looptrace.profile.graph import STEPS_GIL
from looptrace.profile.waits import RUNNING
from looptrace.simulate.changes import Change


def pydataset(workers, gil, cores=16, **times):
    settings = {"workers": workers, "use_multiprocessing": False, "max_queue_size": 10}
    return rank(
        workers if workers > 1 else 0, kind="keras", settings=settings, model={"gil": gil}, cores=cores, **times
    )


def pipeline(width, gil=None, cores=16, **times):
    """One map, fused with its batch of 8."""
    link = {"name": "map", "place": ("train.py", 7), "per_batch": 8, "width": width, "most_width": 99, "gil": gil}
    model = {"links": [link | {"is_fused": bool(width), "share": 1.0}], "pool_threads": 4, "gil_held": gil}
    stages = {"map 0": cost("loading", times.get("cpu", 0), times.get("blocked", 40))}
    settings = {"num_parallel_calls": max(1, width), "prefetch": 0}
    return rank(width, kind="tensorflow", settings=settings, model=model, stages=stages, cores=cores, **times)


def gain(one, **settings):
    judged = case(one)
    return judged.trusted.gain(judged.loader, {"train": Change.of(settings)}, steady=True)


def test_threads_that_hold_the_gil_become_processes_by_a_setting():
    # 4 threads each run Python for 40 ms a batch, one at a time. As processes they would give one every 10 ms or less.
    held = pydataset(4, 1.0, blocked=120, cpu=40, stages={"load": cost("loading", cpu=40)}, gil_waited=1.0)
    judged = verdict(held)
    assert judged.findings[0].id == "gil-bound" and "will not help" in judged.sentence
    assert judged.suggestions[0].changes["use_multiprocessing"] and all(x.is_setting for x in judged.suggestions)
    assert gain(held, workers=8) == approx(1, abs=0.1) and gain(held, use_multiprocessing=True) == approx(3.9, abs=0.2)


def test_threads_that_keep_the_gil_from_the_step_are_the_cause_though_the_loop_hardly_waits():
    # A step of 5 ms lasts 45, since it queues behind a batch's 40 ms of Python. Two processes give one every 20 ms.
    stages = {"load": cost("loading", cpu=40), STEPS_GIL.name: cost("loading", cpu=40)}
    starved = pydataset(2, 1.0, cpu=40, step=45, waits={RUNNING: 0}, stages=stages, gil_waited=1.0)
    starved.loaders[0].model_fields["steps_gil_wait"] = 40 / 45
    starved.loops[0].work[:] /= 9
    cause = verdict(starved).findings[0]
    assert cause.id == "gil-bound" and "89% of the step's time" in cause.message
    assert gain(starved, use_multiprocessing=True) == approx(45 / 20, rel=0.05)


def test_a_dataset_with_no_workers_gets_the_kind_that_its_code_needs():
    for gil, needs_processes in ((1.0, True), (0.0, False)):
        judged = verdict(pydataset(1, gil, blocked=0, cpu=40))
        best = judged.suggestions[0].changes
        assert judged.findings[0].id == "too-few-workers" and best["workers"] >= 6
        assert best.get("use_multiprocessing", False) is needs_processes


def test_threads_that_partly_hold_the_gil_gain_no_more_than_the_cores_allow():
    # A batch takes 40 ms of CPU time, so 2 cores give one every 20 ms at best, against 45 ms with no workers.
    assert 1.9 < gain(pydataset(1, 0.3, cores=2, blocked=0, cpu=40), workers=8) <= 45 / 20


def test_parallel_calls_divide_a_maps_time_and_may_need_a_larger_pool():
    slow = pipeline(1)
    assert [gain(slow, num_parallel_calls=n) for n in (2, 4)] == approx([2, 4], rel=0.03)
    edits = [slow.loaders[0].model.edits({"num_parallel_calls": n}) for n in (4, 8)]
    assert [[(x.arguments, x.place) for x in each] for each in edits] == [
        [({"num_parallel_calls": 4}, ("train.py", 7))],
        [({"num_parallel_calls": 8}, ("train.py", 7)), ({"threading.private_threadpool_size": 8}, ("train.py", 7))],
    ]


def test_a_prefetch_lets_loading_overlap_with_the_step():
    assert gain(pipeline(0, blocked=20, step=20), prefetch=2) == approx(2, rel=0.03)


def test_one_thread_that_was_seen_to_hold_the_gil_is_the_cause():
    held, released = (verdict(pipeline(1, gil, blocked=0, cpu=40)) for gil in (1.0, 0.05))
    assert held.findings[0].id == "gil-bound" and not any(each.is_setting for each in held.suggestions)
    assert released.findings[0].id == "too-few-workers" and released.suggestions[0].changes["num_parallel_calls"] >= 6

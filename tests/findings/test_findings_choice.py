"""How the cause is chosen where the simulation is absent or wrong, and what is told beside it."""

import pytest
from hand_built import case, cost, findings, rank, verdict
from pytest import approx

from looptrace.profile import waits as w
from looptrace.profile.evidence import Gap, Order, SharedResource, Time


def test_a_simulation_that_misses_the_measured_rate_predicts_nothing():
    # The costs say a batch every 10 ms, and the loop got one every 20.
    mismeasured = {"stages": {"load": cost("loading", blocked=20)}}
    untrusted = case(rank(**mismeasured))
    assert untrusted.trusted is None
    assert untrusted.simulator.miss(untrusted.loader) == approx(1, rel=0.03)
    judged = verdict(rank(**mismeasured))
    assert (judged.findings[0].id, judged.findings[0].cost_seconds) == ("too-few-workers", approx(96 * 0.015))
    assert judged.sentence.startswith("It appears that")
    assert judged.suggestions == []


@pytest.mark.parametrize(
    ("cause", "fields"),
    [
        ("too-few-workers", {}),
        ("consumer-bound", {"workers": 8}),
        ("cpu-saturated", {"blocked": 0, "cpu": 40, "cores": 2}),
        ("cpu-restricted", {"blocked": 0, "cpu": 40, "core_use": {"allowed": 2}}),
        ("shared-resource", {"shared_resource": SharedResource(capacity=1, alone=0.0025, crowded=0.005, sign="")}),
        ("gil-bound", {"gil_waited": 0.9, "model": {"has_threads": True}}),
        ("buffer-fill", {"read_ahead": 10}),
        ("idle-workers", {"model": {"is_stream": True, "shards": 1}}),
        ("slow-sampler", {"waits": {w.SAMPLER: 15}}),
        ("worker-startup", {"waits": {w.START_UP: 15}, "epochs": 4}),
        ("epoch-setup", {"waits": {w.SET_UP: 15}, "epochs": 4}),
        ("transfer", {"waits": {w.PINNING: 15}, "blocked": 2}),
        ("too-few-workers", {"waits": {w.HAND_OFF: 8, w.LOADING_BLOCKED: 7}}),  # The workers are flat out.
    ],
)
def test_without_a_simulation_the_largest_wait_and_its_evidence_decide(cause, fields):
    judged = verdict(rank(costs=None, **fields))
    assert (judged.findings[0].id, judged.suggestions) == (cause, [])


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"batches": 6}, "only 6 batches reached the loop"),
        ({"waits": {w.UNEXPLAINED: 15}, "blocked": 2}, "nothing that was recorded explains"),
        ({"waits": {w.LOADING_BLOCKED: 15}, "blocked": 2}, "its workers are often idle"),
        ({"unreached_workers": 2, "costs": None}, "were not traced"),
        ({"cores_gap": Gap("CPU time was not seen", ""), "costs": None}, "CPU time was not seen"),
        ({"unrecorded": Gap("a worker's records are missing", "")}, "a worker's records are missing"),
        ({"paused": 0.96}, "the job stood still for 50%"),
    ],
)
def test_no_cause_is_named_on_too_little_evidence(fields, reason):
    judged = verdict(rank(**fields))
    assert (judged.findings[0].id, judged.suggestions) == ("unknown", [])
    assert reason in judged.sentence


def test_hazards_are_told_of_a_job_that_was_paused_but_not_of_one_whose_records_are_missing():
    order = Order(epochs=3, distinct_orders=1, compared=64, distinct_samples=64)
    assert [each.id for each in findings(rank(order=order, paused=0.96))] == ["unknown", "repeated-order"]
    assert [each.id for each in findings(rank(order=order, unrecorded=Gap("", "")))] == ["unknown"]


def test_a_lesser_cause_is_told_if_it_is_a_large_part_of_the_time():
    def also_sampling(ms):
        """With no workers, the sampler, 30 ms of loading and a step of 5 take turns."""
        waits, stages = {w.LOADING_BLOCKED: 30, w.SAMPLER: ms}, {"sampler": cost("sampler", cpu=ms)}
        return rank(workers=0, blocked=30, waits=waits, stages=stages, sampling=Time(96, 96 * ms / 1e3))

    cause, lesser = findings(also_sampling(10))
    assert (cause.id, lesser.id, lesser.kind) == ("too-few-workers", "slow-sampler", "cause")
    assert lesser.cost_seconds == approx(96 * 0.01)
    assert [each.id for each in findings(also_sampling(2))] == ["too-few-workers"]


def test_a_wait_is_not_blamed_for_time_that_another_limit_would_take_up():
    # The loop waits longest for the sampler, but the workers give a batch only every 20 ms anyway.
    one = rank(waits={w.SAMPLER: 8, w.LOADING_BLOCKED: 7}, stages={"sampler": cost("sampler", cpu=8)})
    assert findings(one)[0].id == "too-few-workers"

"""Ranks that meet in every step, and so hold each other up."""

from hand_built import case, findings, found, rank, verdict
from pytest import approx

from looptrace.profile.evidence import EmptySteps
from looptrace.simulate.changes import Change


def slow():
    """It gets a batch every 20 ms, and its step takes 5."""
    return rank(workers=2, blocked=40, step=5, number=1, core_use={"ranks": 2})


def held_up(number=0):
    """It never waits for data, but its step of 5 ms lasts 20, until the slow rank ends its own."""
    return rank(workers=2, blocked=4, step=20, number=number, core_use={"ranks": 2})


def test_waiting_for_peer():
    judged = verdict(held_up(), slow())
    (cause,) = judged.findings
    assert (cause.id, cause.kind) == ("waiting-for-peer", "cause")
    assert cause.evidence == {"slow_rank": 1, "seconds": approx(96 * 0.015)}
    assert cause.advice == "Fix rank 1's loader first."
    assert judged.suggestions == []


def test_slow_rank():
    cause, finding = findings(slow(), held_up(0), held_up(2))
    assert (cause.id, finding.id, finding.kind) == ("too-few-workers", "slow-rank", "cost")
    assert (finding.evidence, finding.cost_seconds) == ({"rank": 1, "held_up": [0, 2]}, approx(96 * 0.015))
    assert "Fix this loader first" in finding.advice


def test_ranks_that_leave_their_steps_at_different_times_hold_nobody_up():
    def apart():
        return rank(blocked=4, step=27)

    assert [each.id for each in findings(apart(), slow())] == ["consumer-bound"]
    assert [each.id for each in findings(slow(), apart())] == ["too-few-workers"]


def test_of_ranks_that_are_equally_slow_none_is_blamed():
    assert [each.id for each in findings(rank(), slow())] == ["too-few-workers"]


def test_a_rank_that_was_held_up_gains_what_the_slow_one_does():
    # With 8 workers each, both go at the 5 ms that is left of the step without its wait for the other.
    judged = case(held_up(), slow())
    gain = judged.trusted.gain(judged.loader, {"train": Change.of({"num_workers": 8})})
    assert gain == approx((48 * 40 + 2 * 5) / (40 + 96 * 5))


def test_ranks_on_one_host_share_its_cores():
    # Each of 2 ranks needs 40 ms of CPU time a batch, so 4 cores give each a batch every 20 ms and no more.
    def one(number):
        return rank(workers=2, blocked=0, cpu=40, cores=4, core_use={"ranks": 2, "others": 2}, number=number)

    judged = case(one(0), one(1))
    assert judged.trusted.gain(judged.loader, {"train": Change.of({"num_workers": 4})}) == approx(1, rel=0.02)
    assert findings(one(0), one(1))[0].id == "cpu-saturated"


def test_a_rank_that_loads_for_all_holds_all_up():
    finding = found("slow-rank", rank(loads_for_all=True, world_size=4))
    assert finding.evidence == {"rank": 0, "held_up": [1, 2, 3]}
    assert not found("slow-rank", rank(workers=8, loads_for_all=True, world_size=4))


def test_ranks_that_each_skip_the_others_batches_waste_them():
    def skipping(number, pattern):
        return rank(number=number, empty_steps=EmptySteps(96, 0.5, runs=48, pattern=pattern * 48))

    finding = found("wasted-loading", skipping(0, [False, True]), skipping(1, [True, False]))
    assert "Shard the data by rank" in finding.advice
    assert not found("wasted-loading", skipping(0, [True, False]), skipping(1, [True, False]))


def test_a_rank_that_awaits_each_meeting_a_step_late_waits_for_its_peer():
    def a_step_ahead():
        """From its second step on, it leaves each as the slow rank leaves the one before."""
        return rank(blocked=4, step=[5, 15, *[20] * 94], core_use={"ranks": 2})

    cause = findings(a_step_ahead(), slow())[0]
    assert (cause.id, cause.evidence["seconds"]) == ("waiting-for-peer", approx(0.010 + 94 * 0.015))
    judged = case(a_step_ahead(), slow())
    assert judged.trusted.gain(judged.loader, {"train": Change.of({"num_workers": 8})}) == approx(3.7, rel=0.05)


def test_a_rank_that_gets_further_and_further_ahead_waits_for_nobody():
    assert [each.id for each in findings(rank(blocked=4, step=17), slow())] == ["consumer-bound"]

"""The price of a costly line, and the pooling of ranks' stacks."""

from hand_built import case, found, rank
from pytest import approx

from looptrace.findings.hotspots import hotspots_of, stands_out
from looptrace.profile.lines import Line, Lines, StackTime


def blocked_at(stacks_by_line, stage="sample", role="loading"):
    """Stacks of 10 ms each, all blocked, by their line of data.py."""

    def time(stacks):
        return StackTime(stacks, stacks * 0.01, stacks * 0.01**2)

    lines = [
        Line(stage=stage, file="data.py", line=line, function="load", state="blocked", by_role={role: time(stacks)})
        for line, stacks in stacks_by_line.items()
    ]
    whole = time(sum(stacks_by_line.values()))
    return Lines(lines=lines, by_stage={stage: whole}, by_role={role: whole})


def hotspots(*ranks):
    judged = case(*ranks)
    return {each["line"]: each for each in hotspots_of(judged.loader, judged.trusted)}


def test_a_line_is_priced_by_the_rate_without_it():
    # Of a batch's 40 ms, line 1 takes 24 and line 2 takes 15. Line 3 is too small to tell.
    lines = hotspots(rank(blocked=40, step=5, lines=blocked_at({2: 150, 1: 240, 3: 10})))
    assert list(lines) == [1, 2]
    assert (lines[1]["share"], lines[1]["seconds"], lines[1]["place"]) == (approx(0.6), approx(2.4), "data.py:1")
    assert lines[1]["error"] == approx(2 * (0.6 * 0.4 / 400) ** 0.5, rel=0.01)
    assert lines[1]["gain"] == approx((48 * 40 + 2 * 5) / (48 * 16 + 2 * 5))
    assert lines[2]["gain"] == approx((48 * 40 + 2 * 5) / (48 * 25 + 2 * 5))
    assert lines[1]["summary"] == "About 60% of a sample's time, waiting. Without it, the loop would run 2.5x faster."


def test_a_remedy_is_priced_by_all_that_it_removes():
    table = blocked_at({1: 200, 2: 100, 3: 100})
    table.lines[0].remedied = blocked_at({1: 300}).by_role
    lines = hotspots(rank(blocked=40, step=2, lines=table))
    assert (lines[1]["gain"], lines[1]["advice_gain"]) == approx((2, 4), rel=0.02)
    assert lines[2]["advice_gain"] == lines[2]["gain"]


def test_a_line_gains_no_more_than_the_step_allows():
    # Without 90% of loading, a batch could come every 2 ms. The step takes 10.
    lines = hotspots(rank(blocked=40, step=10, lines=blocked_at({1: 360, 2: 40})))
    assert lines[1]["gain"] == approx(20 / 10, rel=0.02)


def test_where_the_loader_keeps_up_only_the_steps_lines_gain():
    assert hotspots(rank(blocked=4, step=20, lines=blocked_at({1: 360, 2: 40})))[1]["gain"] == approx(1, rel=0.01)
    in_the_step = {"blocked": 4, "step": 20, "lines": blocked_at({7: 300, 8: 100}, "step", "step")}
    assert hotspots(rank(**in_the_step))[7]["gain"] == approx(20 / 5, rel=0.01)
    assert "its costliest line, data.py:7" in found("consumer-bound", rank(**in_the_step)).advice


def test_without_a_simulation_lines_are_listed_with_no_gain():
    lines = hotspots(rank(costs=None, lines=blocked_at({2: 100, 1: 300})))
    assert [(line, each["gain"]) for line, each in lines.items()] == [(1, None), (2, None)]


def test_a_share_of_few_stacks_does_not_stand_out():
    assert not stands_out(hotspots(rank(lines=blocked_at({1: 4, 2: 8, 3: 8})))[1])
    assert stands_out(hotspots(rank(lines=blocked_at({1: 40, 2: 80, 3: 80})))[1])


def test_ranks_that_spend_their_time_alike_are_pooled():
    lines = hotspots(rank(lines=blocked_at({1: 55, 2: 45})), rank(number=1, lines=blocked_at({1: 65, 2: 35})))
    assert lines[1]["share"] == approx(120 / 200)
    assert lines[1]["error"] == approx(2 * (0.6 * 0.4 / 200) ** 0.5, rel=0.02)
    assert lines[1]["seconds"] == approx(0.6 * 1.0)  # of this rank's own second


def test_a_rank_that_differs_keeps_its_own_shares():
    other_lines = rank(number=1, lines=blocked_at({1: 10, 2: 90}))
    dearer_samples = rank(number=1, blocked=80, lines=blocked_at({1: 65, 2: 35}))
    for other in (other_lines, dearer_samples):
        assert hotspots(rank(lines=blocked_at({1: 55, 2: 45})), other)[1]["share"] == approx(0.55)

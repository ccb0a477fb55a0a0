"""Warm-up, phases, ranks and cores, on constructed runs."""

import pytest
from constructed import Job, Run, in_step, run_of, steady, varying
from hypothesis import given, settings
from hypothesis import strategies as st
from profiles import summarized

from looptrace.findings.hazards import repeated_order
from looptrace.format import Kind, Outcome
from looptrace.simulate.search import WORTHWHILE


def ids(loader):
    return [finding["id"] for finding in loader["findings"]]


def test_a_first_step_that_compiles_does_not_hide_a_slow_loader(tmp_path):
    [loader] = run_of(tmp_path, blocked=steady(16), step=lambda batch: 5 if batch else 20_000).loaders()
    assert loader["cause"] == "too-few-workers" and "will help" in loader["verdict"]
    assert loader["stages"][-1]["detail"] == "5.0 ms a batch, after 20.0 s of warming up"
    assert loader["suggestions"][0]["steady_gain"] > 3 > 1.2 > loader["suggestions"][0]["gain"] > 1


def test_stalls_that_fall_on_each_rank_in_turn_hold_up_all(tmp_path):
    def ranks(prefetch):
        stalls = [lambda index, rank=rank: 260 if index % 256 == 32 + 64 * rank else 0.3 for rank in range(4)]
        jobs = [Job(rank=r, blocked=stalls[r], step=steady(20), batches=256, prefetch=prefetch) for r in range(4)]
        return Run(tmp_path / str(prefetch), *in_step(*jobs))

    run = ranks(2)
    assert {loader["cause"] for loader in run.loaders()} == {"stragglers"}
    assert "all the ranks" in run.loaders()[0]["verdict"]
    assert run.predicted(prefetch_factor=16)["samples_per_second"] == pytest.approx(ranks(16).measured().rate, rel=0.05)


@pytest.mark.parametrize("every", [1, 4, 8, 16])
def test_ranks_hold_each_other_up_however_seldom_they_meet(tmp_path, every):
    def ranks(workers):
        costs = {"workers": workers, "step": steady(10), "batches": 128, "meets_every": every}
        return Run(tmp_path / str(workers), *in_step(Job(**costs), Job(rank=1, blocked=steady(10), **costs)))

    fast, slow = (run := ranks(1)).loaders()
    assert (fast["cause"], slow["cause"]) == ("waiting-for-peer", "too-few-workers") and "slow-rank" in ids(slow)
    assert run.predicted(num_workers=2)["samples_per_second"] == pytest.approx(ranks(2).measured().rate, rel=0.05)
    assert run.summary()["job"]["lost_seconds"] == pytest.approx(0.75 * fast["seconds"], rel=0.1)


def test_more_ranks_than_are_replayed_each_get_their_cause(tmp_path):
    jobs = [Job(rank=rank, blocked=steady(10 if rank == 7 else 0.1), step=steady(5)) for rank in range(12)]
    causes = [loader["cause"] for loader in Run(tmp_path, *in_step(*jobs)).loaders()]
    assert causes == ["too-few-workers" if rank == 7 else "waiting-for-peer" for rank in range(12)]


@pytest.mark.parametrize(("since", "until"), [(1120, 1200), (400, 600), (0, 150)])
def test_a_slow_stretch_is_a_phase_with_its_own_cause(tmp_path, since, until):
    run = run_of(tmp_path, batches=300, blocked=lambda index: 60 if since <= index < until else 2, step=steady(40))
    summary = run.summary()
    [loader], [slow] = summary["loaders"], [phase for phase in summary["phases"] if phase["cause"] != "consumer-bound"]
    assert "slow-phase" in ids(loader) and "fast enough" not in loader["findings"][0]["advice"]
    assert loader["cause"] != "shallow-prefetch"
    assert slow["cause"] == "too-few-workers" and slow["wait_fraction"] > 0.5
    assert slow["end"] - slow["start"] == pytest.approx((until - since) * 0.03, rel=0.3)


@pytest.mark.parametrize(
    "costs",
    [
        {"blocked": varying(5, 1.2), "step": steady(15)},
        {"blocked": lambda index: 300 if index % 200 == 37 else 0.5, "step": steady(8), "workers": 4},
        {"blocked": lambda index: 3000 if index == 700 else 0.5, "step": steady(8)},
        {"epochs": 5, "batches": 40, "start_up": 400, "step": steady(10)},
        {"blocked": steady(8), "step": lambda batch: 5 if batch else 20_000},
    ],
    ids=["noise", "stragglers", "one long stall", "start-up in each epoch", "a slow first step"],
)
def test_a_run_that_is_all_alike_has_no_phases(tmp_path, costs):
    summary = run_of(tmp_path, **{"batches": 300, **costs}).summary()
    assert summary["phases"] == [] and "slow-phase" not in ids(summary["loaders"][0])


def test_a_step_that_waits_for_cores_is_the_loaders_doing(tmp_path):
    summary = run_of(tmp_path, workers=6, cores=2, cpu=24, step=steady(0), step_cpu=30, batches=100).summary()
    [loader] = summary["loaders"]
    assert loader["cause"] == "cpu-saturated" and loader["wait_fraction"] < 0.25
    assert "cores that the step needs" in loader["verdict"]
    assert summary["job"]["lost_seconds"] == pytest.approx(loader["seconds"] - 3, rel=0.1)


def test_workers_that_mostly_sleep_need_few_cores(tmp_path):
    [loader] = run_of(tmp_path, blocked=steady(1), cpu=0.03, cores=2, hogs=2, step=steady(0.2), batches=400).loaders()
    assert loader["cause"] == "too-few-workers" and loader["suggestions"][0]["gain"] > 2


@pytest.mark.parametrize("receive", [0.5, 1.5, 2.5])
def test_an_ordinary_hand_off_is_never_the_cause(tmp_path, receive):
    [loader] = run_of(tmp_path, cpu=0.5, step=steady(20), receive=receive).loaders()
    assert loader["cause"] == "consumer-bound"


@settings(max_examples=25)
@given(st.floats(3, 8), st.floats(0, 1), st.integers(0, 4))
def test_the_verdict_and_the_advice_never_disagree(tmp_path_factory, latency, spread, workers):
    [loader] = run_of(
        tmp_path_factory.mktemp("run"), blocked=varying(latency, spread), step=steady(10), workers=workers
    ).loaders()
    more = max(point["steady_gain"] for point in loader["curves"][0]["points"] if point["value"] > workers)
    if "will not help" in loader["verdict"]:
        assert more < 1.04 * WORTHWHILE
    else:
        assert more >= WORTHWHILE and "keeps up" not in loader["verdict"]
    assert all(suggestion["gain"] >= 0.98 for suggestion in loader["suggestions"])


@pytest.mark.parametrize(("start_up", "is_slow"), [(3000, True), (100, False)])
def test_workers_that_take_much_of_the_job_to_start_once(tmp_path, start_up, is_slow):
    [loader] = run_of(tmp_path, start_up=start_up, persistent=True, epochs=2, step=steady(20)).loaders()
    assert (loader["cause"], "slow-start" in ids(loader)) == ("consumer-bound", is_slow)


@pytest.mark.parametrize(
    ("step", "is_wasted"),
    [
        (lambda batch: 10 if batch >= 64 else 0.001, True),
        (lambda batch: 10 if batch % 4 == 3 else 0.001, False),
        (lambda batch: 10 if batch % 32 == 31 else 0.001, False),
    ],
    ids=["skipped to resume", "accumulated in fours", "accumulated in long runs"],
)
def test_batches_that_are_taken_with_no_step(tmp_path, step, is_wasted):
    assert ("wasted-loading" in run_of(tmp_path, cpu=0.5, step=step, batches=128).findings()) == is_wasted


@pytest.mark.parametrize("take_turns", [True, False])
def test_ranks_that_each_discard_the_others_batches(tmp_path, take_turns):
    steps = [lambda batch, rank=rank: 10 if batch % 2 == rank * take_turns else 0.001 for rank in range(2)]
    jobs = in_step(*(Job(rank=rank, cpu=0.5, step=steps[rank]) for rank in range(2)), tied=False)
    assert ("wasted-loading" in Run(tmp_path, *jobs).findings()) == take_turns


def test_a_fault_in_one_loaders_diagnosis_costs_only_that_loader(tmp_path, monkeypatch):
    monkeypatch.setattr(repeated_order, "find", lambda case: None if case.loader.rank else 1 / 0)
    jobs = in_step(Job(blocked=steady(5)), Job(rank=1, blocked=steady(5)), tied=False)
    summary = summarized(Run(tmp_path, *jobs).save())
    assert {loader["rank"]: loader["cause"] for loader in summary["loaders"]} == {0: "unknown", 1: "too-few-workers"}
    assert "ZeroDivisionError" in summary["notes"][0]


@pytest.mark.parametrize("hangs", [True, False])
def test_time_after_the_last_batch_is_part_of_the_job(tmp_path, hangs):
    run = run_of(tmp_path, cpu=1)
    if hangs:
        run.jobs[0].main.event(Kind.WAIT, run.end, 0, 0, 61, outcome=Outcome.OPEN)
    run.end += 60_000
    parts = run.summary()["job"]["parts"]
    assert parts["a wait that never ended" if hangs else "after the last batch"] == pytest.approx(60)

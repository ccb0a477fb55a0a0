"""The replay works on whole batches. It is checked against jobs acted out sample by sample."""

from types import SimpleNamespace

import numpy as np
import pytest
from constructed import run_of, steady, varying
from hypothesis import given
from hypothesis import strategies as st

from looptrace.format import EVENT, EVENT_FIELDS, Kind
from looptrace.simulate.abridge import step_weights
from looptrace.simulate.engine import Engine, Signal

NAMES = {"workers": "num_workers", "prefetch": "prefetch_factor", "persistent": "persistent_workers", "cores": "cores"}
LATENCY = {"blocked": varying(6), "step": steady(5)}
CHANGES = {
    "more workers for latency": (LATENCY, {"workers": 4}),
    "until the step is the limit": (LATENCY, {"workers": 16}),
    "to no workers": (LATENCY, {"workers": 0}),
    "from no workers": ({**LATENCY, "workers": 0, "batches": 200}, {"workers": 2}),
    "past the cores": ({"cpu": 4, "cores": 4, "workers": 4}, {"workers": 12}),
    "fewer cores": ({"cpu": 4, "cores": 4, "workers": 4}, {"cores": 2}),
    "out of a crowd": ({"cpu": 4, "cores": 2, "workers": 8}, {"workers": 1}),
    "half CPU, half waiting": ({"cpu": 3, "blocked": varying(3), "cores": 2}, {"workers": 8}),
    "a saturated disk": ({"workers": 4, "blocked": steady(3), "served_at_once": 2}, {"workers": 12}),
    "a disk to itself": ({"workers": 4, "blocked": steady(3), "served_at_once": 2}, {"workers": 1}),
    "a deeper queue": ({"workers": 4, "blocked": varying(2, 1.8), "step": steady(6), "batches": 200}, {"prefetch": 8}),
    "persistent workers": ({"epochs": 12, "batches": 10, "start_up": 300, "cpu": 1}, {"persistent": True}),
    "and back": ({"epochs": 4, "batches": 10, "start_up": 300, "cpu": 1, "persistent": True}, {"persistent": False}),
    "a sampler that workers cannot help": ({"sampler": 10, "cpu": 1}, {"workers": 8}),
    "a step that needs the cores too": ({"cpu": 6, "step_cpu": 20, "cores": 2, "workers": 6}, {"workers": 1}),
    "sleepers beside other programs": ({"blocked": steady(1), "cpu": 0.02, "cores": 2, "hogs": 2}, {"workers": 4}),
    "many epochs, abridged": ({**LATENCY, "epochs": 40, "batches": 30, "start_up": 50}, {"persistent": True}),
    "a long epoch, abridged": ({**LATENCY, "batches": 2000}, {"workers": 3}),
}


@pytest.mark.parametrize(("costs", "change"), CHANGES.values(), ids=CHANGES)
def test_a_prediction_matches_the_job_acted_with_that_setting(tmp_path, costs, change):
    prediction = run_of(tmp_path / "traced", **costs).predicted(
        **{NAMES[name]: value for name, value in change.items()}
    )
    truth = run_of(tmp_path / "rerun", **{**costs, **change}).measured().rate
    assert abs(prediction["self_check"]["error"]) < 0.05 and prediction["self_check"]["warning"] is None
    assert prediction["samples_per_second"] == pytest.approx(truth, rel=0.12)
    assert prediction["low"] <= truth <= prediction["high"]


def test_a_faster_stage_or_step(tmp_path):
    run = run_of(tmp_path, blocked=steady(10), step=steady(8), batches=200)
    assert run.predicted({"sample": 2})["gain"] == pytest.approx(2, rel=0.03)
    assert run.predicted({"sample": 100})["samples_per_second"] == pytest.approx(500, rel=0.03)
    assert run.predicted({"step": 2})["gain"] == pytest.approx(1, rel=0.03)
    assert run.predicted(step_ms=40)["samples_per_second"] == pytest.approx(100, rel=0.03)


def test_one_worker_cannot_show_whether_storage_serves_eight(tmp_path):
    run = run_of(tmp_path, workers=1, blocked=steady(5))
    assert "one read at a time" in " ".join(run.predicted(num_workers=8)["assumptions"])
    assert run.predicted(num_workers=0)["assumptions"] == []


def test_gains_are_withheld_when_the_replay_misses_the_run(tmp_path):
    run = run_of(tmp_path, workers=0, blocked=steady(5))
    main, kind, length = run.jobs[0].main, *map(list(EVENT_FIELDS).index, ("kind", "end"))
    for at, fields in enumerate(map(list, map(EVENT.unpack, main.events))):
        if fields[kind] == Kind.FETCH:  # a third of each wait is now something that nothing recorded
            fields[length], fields[list(EVENT_FIELDS).index("value")] = fields[length] - 7_000_000, 0
            main.events[at] = EVENT.pack(*fields)
    prediction, [loader] = run.predicted(num_workers=4), run.loaders()
    assert prediction["samples_per_second"] is None and "was measured" in prediction["unavailable"]
    assert (loader["cause"], loader["suggestions"], loader["curves"]) == ("too-few-workers", [], [])
    assert "no gain is predicted" in loader["verdict"] and "cannot predict" in loader["self_check"]["warning"]


def test_the_recommendation_is_the_cheapest_that_reaches_the_top(tmp_path):
    assert run_of(tmp_path, blocked=steady(10), step=steady(7), batches=300).predicted()["changes"] == {
        "num_workers": 6
    }


@given(st.lists(st.integers(1, 900), min_size=1, max_size=30), st.integers(0, 99))
def test_an_abridged_loop_stands_for_all_of_its_steps(epochs, seed):
    epoch = np.repeat(np.arange(len(epochs)), epochs)
    lengths = np.random.default_rng(seed).lognormal(0, 1, len(epoch))
    prior = np.random.default_rng(seed).choice([1.0, 7.0], len(epoch))
    factors = step_weights(SimpleNamespace(weight=prior, length=lengths), epoch, 400)
    assert factors @ prior == pytest.approx(prior.sum()) and (factors > 0).sum() <= 1300
    assert factors[0] == 1


def test_nothing_is_advised_that_would_not_fit(tmp_path):
    run = run_of(tmp_path, blocked=steady(10), private=2e9, memory=9e9)
    [loader] = run.loaders()
    assert [s["settings"] for s in loader["suggestions"]] == [{"num_workers": 4}]
    assert [point["value"] for point in loader["curves"][0]["points"] if point["fits"]] == [0, 1, 2, 3, 4]


def test_the_replay_is_deterministic(tmp_path):
    first, second = (run_of(tmp_path / name, **LATENCY).predicted(num_workers=5) for name in "ab")
    assert first == second


@given(st.lists(st.floats(0.01, 10), min_size=1, max_size=8), st.floats(0.5, 6))
def test_a_pool_wastes_nothing_and_gives_nobody_more_than_one_unit(amounts, capacity):
    engine, ends = Engine(), {}
    pool = engine.pool(capacity)

    def use(number):
        yield pool, amounts[number]
        ends[number] = engine.now

    engine.run(signal for signal in [engine.start(use(number)) for number in range(len(amounts))])
    ordered, expected = sorted(amounts), 0.0
    for done, amount in enumerate(ordered):
        expected += (amount - (ordered[done - 1] if done else 0)) * max(1, (len(amounts) - done) / capacity)
    assert engine.now == pytest.approx(expected)
    assert all(ends[number] >= amount - 1e-9 for number, amount in enumerate(amounts))


def test_a_deadlock_is_an_error_and_not_a_hang():
    with pytest.raises(RuntimeError, match="waiting for another"):
        Engine().run(signal for signal in [Signal()])

import numpy as np
import pytest
from constructed import run_of, steady, varying
from hypothesis import given, settings
from hypothesis import strategies as st

from looptrace.profile import waits
from looptrace.read.intervals import Intervals, charge
from looptrace.reduce import utilisation

stretches = st.lists(
    st.tuples(st.integers(0, 60), st.integers(0, 12)).map(lambda pair: (pair[0], sum(pair))), max_size=8
)


def moments(intervals):
    return {moment for start, end in zip(intervals.start, intervals.end, strict=True) for moment in range(start, end)}


@given(stretches, stretches)
def test_intervals_behave_as_sets_of_moments(first, second):
    a, b = Intervals.between(first), Intervals.between(second)
    assert moments(a) == {moment for pair in first for moment in range(*pair)}
    assert moments(a & b) == moments(a) & moments(b)
    assert moments(a - b) == moments(a) - moments(b)
    starts, ends = np.array(second, np.int64).reshape(-1, 2).T
    assert a.covering(starts, ends).tolist() == [len(moments(a) & set(range(*pair))) for pair in second]


@given(stretches, st.lists(stretches, max_size=4))
def test_each_moment_is_charged_to_the_first_layer_that_covers_it(whole, layers):
    charged = charge(Intervals.between(whole), [Intervals.between(x, str(n)) for n, x in enumerate(layers)])
    left = moments(Intervals.between(whole))
    for number, layer in enumerate(map(Intervals.between, layers)):
        assert round(charged.get(str(number), 0) * 1e9) == len(left & moments(layer))
        left -= moments(layer)
    assert round(charged.get("unexplained", 0) * 1e9) == len(left)


@settings(max_examples=20)
@given(
    st.fixed_dictionaries(
        {
            "workers": st.integers(0, 5),
            "epochs": st.integers(1, 3),
            "batches": st.integers(1, 14),
            "prefetch": st.integers(1, 3),
            "cores": st.integers(1, 4),
            "cpu": st.floats(0.01, 3),
            "blocked": st.builds(varying, st.floats(0, 5), st.floats(0, 1.5)),
            "step": st.builds(varying, st.floats(0.1, 20)),
            "sampler": st.floats(0.01, 5),
            "start_up": st.floats(0.1, 100),
        }
    )
)
def test_the_parts_add_up_to_the_whole(tmp_path_factory, costs):
    run = run_of(tmp_path_factory.mktemp("run"), **costs)
    measured, summary = run.measured(), run.summary()
    [loader], job = summary["loaders"], summary["job"]
    assert sum(job["parts"].values()) == pytest.approx(job["seconds"]) == summary["seconds"]
    assert 0 <= job["lost_seconds"] <= job["seconds"]
    assert min(loader["wait_seconds"].values()) >= 0
    assert sum(loader["wait_seconds"].values()) == pytest.approx(loader["wait_fraction"] * loader["seconds"])
    assert sum(sum(epoch["wait_seconds"].values()) for epoch in loader["epochs"]) == pytest.approx(measured.waited)
    assert loader["wait_seconds"].get("unexplained", 0) < 0.001
    lives = utilisation.of_workers(trace := run.trace())
    assert len(lives) == costs["workers"]
    for life in lives:
        seconds = life.during(life.alive, trace.capture.stretches).values()
        assert min(seconds) >= -1e-12 and sum(seconds) == pytest.approx(life.alive.seconds)


def test_the_wait_goes_to_what_the_awaited_batch_was_doing(tmp_path):
    run = run_of(tmp_path, workers=1, batches=10, cpu=1, blocked=steady(3), step=steady(0), start_up=200).measured()
    seconds = run.waits
    assert seconds[waits.START_UP] == pytest.approx(0.2, abs=0.002)
    assert seconds[waits.RUNNING] == pytest.approx(0.04, abs=0.002)
    assert seconds[waits.LOADING_BLOCKED] == pytest.approx(0.12, abs=0.002)


def test_the_steady_rate_leaves_out_start_up(tmp_path):
    [loader] = run_of(tmp_path, workers=4, blocked=steady(10), start_up=600, epochs=2).loaders()
    assert loader["steady_samples_per_second"] == pytest.approx(400, rel=0.01)
    assert loader["samples_per_second"] == pytest.approx(200, rel=0.02)
    assert [round(epoch["warm_up_seconds"], 2) for epoch in loader["epochs"]] == [0.64, 0.64]

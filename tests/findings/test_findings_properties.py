"""What holds for any plain DataLoader, whatever its numbers."""

import math

from hand_built import case, job, rank
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import msgpack
from pytest import approx

from looptrace.profile import store
from looptrace.profile.chain import ChainModel, Link
from looptrace.profile.graph import Cut
from looptrace.profile.job import LaunchProfile, merge
from looptrace.simulate.changes import Change
from looptrace.summary.job import summarize

milliseconds = st.integers(1, 100)
numbers = st.fixed_dictionaries(
    {
        "workers": st.integers(0, 8),
        "blocked": st.lists(milliseconds, min_size=1, max_size=3),
        "cpu": st.integers(0, 50),
        "step": milliseconds,
        "epochs": st.integers(1, 3),
        "cores": st.sampled_from([1, 2, 16]),
        "batches": st.just(24),
    }
)


@settings(max_examples=30)
@given(numbers, st.integers(0, 32), st.floats(0, 1))
def test_a_gain_is_finite_and_a_change_that_changes_nothing_gains_exactly_nothing(numbers, workers, share):
    judged = case(rank(**numbers))

    def gain(change):
        return judged.simulator.gain(judged.loader, {"train": change})

    assert 0 < gain(Change.of({"num_workers": workers}) | Change(cuts=(Cut("loading", share, share),))) < math.inf
    assert gain(Change.of({"num_workers": numbers["workers"]})) == 1
    assert gain(Change(cuts=(Cut("loading", 0, 0), Cut("step", 0, 0)))) == 1


@settings(max_examples=30)
@given(st.sampled_from([1, 2, 3, 4, 6, 8, 12]), milliseconds, milliseconds)
def test_blocked_workers_give_the_rate_of_the_slower_of_loading_and_the_step(workers, blocked, step):
    # Either the loop ends its last round of batches after the last is loaded, or it never waits after the first.
    expected = max(24 / workers * blocked + workers * step, blocked + 24 * step)
    judged = case(rank(workers=0, blocked=blocked, step=step, batches=24))
    gain = judged.trusted.gain(judged.loader, {"train": Change.of({"num_workers": workers})})
    assert gain == approx(24 * (blocked + step) / expected)


@settings(max_examples=5)
@given(numbers)
def test_a_saved_profile_gives_the_same_diagnosis(numbers):
    # What merging fills in refers from loader to loader, so the launch is saved before that.
    unmerged = LaunchProfile(launch=job(rank()).job, ranks=[rank(**numbers)], duration=10**10, loader_count=1)
    content = store.encoded(unmerged)
    assert msgpack.decode(store.encoded(store.decoded(content))) == msgpack.decode(content)
    before, after = (summarize(merge([each], [])) for each in (unmerged, store.decoded(content)))
    assert [note for note in before["notes"] + after["notes"] if "fault" in note] == []
    (ours,), (theirs,) = before["loaders"], after["loaders"]
    assert (theirs["cause"], theirs["samples_per_second"]) == (ours["cause"], ours["samples_per_second"])
    gains = [{each["label"]: each["gain"] for each in entry["suggestions"]} for entry in (ours, theirs)]
    assert gains[1] == approx(gains[0], rel=1e-3)


def test_a_depth_that_counts_batches_is_simulated_in_elements():
    link = Link(name="load", runs_on="threads", width=2, buffer=16, buffer_unit=8, per_batch=8)
    link.settings = {"width": "workers", "buffer": "depth"}
    model = ChainModel(settings={"workers": 2, "depth": 2}, links=[link])
    assert [model.stages({"workers": 2, "depth": depth})[0].buffer for depth in (2, 5)] == [2, 5]

"""The one ranked list of changes, and the breakdown of a sample beside it."""

from hand_built import cost, job, rank
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from looptrace.profile import waits
from looptrace.profile.evidence import Cost, Device, EmptySteps, Tensors
from looptrace.profile.lines import Line, Lines, StackTime
from looptrace.report.brief import brief_of
from looptrace.summary.breakdown import is_in_stage
from looptrace.summary.job import summarize

REMEDY = "Take the columns out once."


def lines(stacks_by_line, state="running", advice=None):
    """Stacks of 10 ms each, by their line of data.py. The first line has the `advice`."""

    def time(stacks):
        ready = stacks * 0.01 * (state == "running")
        return StackTime(stacks, stacks * 0.01, stacks * 0.01**2, ready, ready)

    found = [
        Line(stage="sample", file="data.py", line=line, function="load", state=state, by_role={"loading": time(stacks)})
        for line, stacks in stacks_by_line.items()
    ]
    for line in found:
        line.edit_at = f"data.py:{line.line}"
    found[0].advice, whole = advice, time(sum(stacks_by_line.values()))
    return Lines(lines=found, by_stage={"sample": whole}, by_role={"loading": whole})


def summary(**fields):
    return summarize(job(rank(file="train.py", line=7, **fields)))


def test_more_workers_does_not_outrank_a_larger_fix():
    # On 4 cores, 4 workers halve the 20 ms between batches. Without the line, 2 workers keep up with the 5 ms step.
    fix, *rest = summary(blocked=0, cpu=40, cores=4, lines=lines({57: 360, 61: 40}, advice=REMEDY))["changes"]
    assert (fix["text"], fix["place"], fix["kind"], fix["is_upper_bound"]) == (REMEDY, "data.py:57", "code", True)
    assert (
        fix["gain"] == approx(4, rel=0.03)
        and fix["outcome"] == "about 4.0x faster if it removes all of that line's time"
    )
    workers = next(change for change in rest if change["kind"] == "setting")
    assert workers["text"] == "Set num_workers=4 in the DataLoader at train.py:7."
    assert workers["gain"] == approx(2, rel=0.1)


def test_a_setting_goes_before_an_edit_that_gains_no_more():
    first, second = summary(lines=lines({57: 400}, "blocked", REMEDY))["changes"][:2]
    assert (first["kind"], second["text"]) == ("setting", REMEDY) and first["gain"] == approx(second["gain"], rel=0.1)


def test_a_wait_with_no_known_remedy_is_priced_at_half_its_time():
    [wait] = (change for change in summary(lines=lines({57: 400}, "blocked"))["changes"] if change["kind"] == "code")
    assert wait["gain"] == approx(2, rel=0.02) and wait["outcome"].endswith("if that halves its time")


def test_a_loader_that_keeps_up_has_no_breakdown_and_no_edit():
    [loader] = summary(step=50, lines=lines({57: 400}, "blocked", REMEDY))["loaders"]
    assert loader["breakdown"] is None and all(change["kind"] == "setting" for change in loader["changes"])
    assert all(change["gain"] == approx(1, abs=0.02) for change in loader["changes"])


def test_a_cost_that_is_paid_once_is_said_in_seconds():
    changes = summary(own_code_at_start=Cost(30.0, (0, 1)))["changes"]
    assert (changes[0]["outcome"], changes[0]["saved_seconds"]) == ("saves up to 30.0 s, once", 30.0)


def test_no_gain_for_the_job_is_promised_on_a_device_that_was_not_seen():
    changes = summary(device=Device(library="JAX"), lines=lines({57: 400}, "blocked", REMEDY))["changes"]
    assert {change["gain"] for change in changes} == {None}
    assert (
        changes[0]["outcome"].startswith("loading up to 3.")
        and "if the JAX device can keep up" in changes[0]["outcome"]
    )


@settings(max_examples=10)
@given(st.lists(st.integers(1, 300), min_size=1, max_size=7).filter(lambda counts: max(counts) > 50))
def test_the_breakdown_adds_up_and_the_list_is_in_order(counts):
    found = summary(blocked=0, cpu=40, cores=2, batches=32, lines=lines(dict(enumerate(counts, 1))))
    [loader] = brief_of(found).loaders
    assert loader.breakdown_title == "A sample takes 5.0 ms:"
    assert sum(int(part.share.removesuffix("%")) for part in loader.breakdown) == 100
    gains = [change["gain"] for change in found["changes"] if change["kind"] == "code"]
    assert gains and gains == sorted(gains, reverse=True)


def test_a_line_is_matched_with_the_stage_whose_function_holds_it():
    names = ["tokenize", "train.<locals>.tokenize", "tokenize.<locals>.<genexpr>", "detokenize"]
    assert [is_in_stage({"function": name}, {"function": "tokenize"}) for name in names] == [True, True, True, False]


def test_a_stream_that_may_not_shard_itself_can_have_one_worker_but_no_more():
    def changes(**times):
        found = summary(workers=0, is_stream=True, model={"is_stream": True}, **times)["changes"]
        return [(change["kind"], change["settings"]["num_workers"], "Only then" in change["text"]) for change in found]

    assert changes(blocked=10, step=10) == [("setting", 1, False)]
    assert changes(blocked=40, step=10) == [("code", 4, True)]


def test_a_setting_that_only_saves_memory_promises_no_speed():
    [change] = summary(workers=8, step=50)["changes"]
    assert (change["settings"], change["saved_seconds"], change["outcome"]) == ({"num_workers": 1}, 0, "the same speed")


def cached(epochs, cores=2):
    """A cache would take 36 of the 40 ms from each of an epoch's 24 batches, so filling it takes 864 ms."""
    table = lines({57: 360, 61: 40}, advice=REMEDY)
    table.lines[0].is_cached_by_advice = True
    fields = {"lines": table, "largest_index": 24 * 8 - 1, "settings": {"persistent_workers": True}}
    return summary(blocked=0, cpu=40, cores=cores, epochs=epochs, batches=24 * epochs, **fields)["changes"]


def test_a_caches_price_counts_its_filling():
    cache = cached(epochs=4)[0]
    assert cache["gain_once_filled"] == approx(4, rel=0.03)
    assert cache["gain"] == approx(96 * 20 / (96 * 5 + 864), rel=0.03)
    assert "filled, which takes roughly 864 ms in each run; with that, this run would be 1.4x" in cache["outcome"]


def test_a_cache_that_so_short_a_run_would_not_repay_says_so_and_keeps_its_place():
    cache, *rest = cached(epochs=1, cores=4)
    assert cache["gain"] < 1 < rest[0]["gain"] and cache["outcome"].endswith("this run was too short to repay that")


def test_cloning_views_is_priced_by_the_copying_alone_and_as_a_least():
    sending = {"serialize": cost("transfer", cpu=100)}
    sent = Tensors(elements=10**6, shown=10**6, hidden=99 * 10**6)
    changes = summary(stages=sending, tensors=sent, waits={waits.HAND_OFF: 45})["changes"]
    [clone] = (change for change in changes if ".clone()" in change["text"])
    assert clone["gain"] == approx(50 / 20, rel=0.03) and not clone["is_upper_bound"]
    assert clone["outcome"] == "at least 2.5x faster from less copying alone"


def test_much_waste_goes_before_changes_that_would_speed_it_up():
    def first(seconds):
        counting = EmptySteps(960, 0.5, share_in_long_runs=0.5, seconds=seconds, drained_epochs=1, is_counting=True)
        return summary(batches=960, lines=lines({57: 400}), empty_steps=counting)["changes"][0]

    assert (first(6.4)["text"], first(6.4)["gain"]) == ("Use len(loader), which loads nothing.", approx(1.5))
    assert first(1.0)["kind"] == "setting"

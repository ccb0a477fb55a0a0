"""What a stream does as it runs out is paid by every worker in every epoch."""

import numpy as np
import polars as pl
import pytest
from hand_built import case, cost, findings, job, rank
from pytest import approx

from looptrace.profile import waits as w
from looptrace.profile.evidence import StreamEnd
from looptrace.profile.streams import StreamStage
from looptrace.reduce.stream_ends import split_off_stream_ends
from looptrace.simulate.changes import Change
from looptrace.summary.job import summarize

MS = 10**6
USUAL = [20] * 30


def split(*passes, run_out=True):
    """Each pass is its fetches' milliseconds, all blocked. The last fetch of each finds the stream's end."""
    tables = []
    for lane, lengths in enumerate(passes):
        ends, outcomes = np.cumsum(lengths) * MS, ["done"] * (len(lengths) - 1) + ["exhausted" if run_out else "done"]
        table = pl.DataFrame({"start": ends - np.array(lengths) * MS, "end": ends, "outcome": outcomes})
        tables.append(table.with_columns(lane=lane, epoch=0, source=0, collate_start="end"))
    zero = pl.lit(0, pl.Int64)
    fetches = pl.concat(tables).with_columns(cpu=zero, queued=zero, process_cpu=zero).with_row_index("span")
    parts = split_off_stream_ends(fetches.filter(outcome="done"), fetches.filter(outcome="exhausted"))
    return [((part["end"] - part["start"]) / MS).to_list() for part in parts]


@pytest.mark.parametrize(
    "lengths",
    [[*USUAL, 5020], [*USUAL, 5020, 0], [*USUAL, 5020, *[1] * 15, 0], [9000, *USUAL, 5020, 0]],
    ids=["after the last batch", "in the last batch", "before a buffer drains", "after a slow start"],
)
def test_a_pause_at_the_end_is_taken_out_of_the_fetches(lengths):
    rest, paid = split(lengths, lengths)
    assert paid == approx([5000, 5000], abs=20)
    assert len(rest) == 2 * (len(lengths) - 1) and max(rest) == max(20, lengths[0])


@pytest.mark.parametrize(
    "passes",
    [
        [[*USUAL, 5020, *USUAL, 0]],
        [[*USUAL, 5020, *USUAL, 5020, 0]],
        [[*USUAL, 5020, 0], [*USUAL, 0], [*USUAL, 0]],
        [[5020, *USUAL, 0]],
    ],
    ids=["in the middle", "after each shard", "in one worker of three", "at the start"],
)
def test_other_slow_fetches_stay(passes):
    assert split(*passes)[1] == []


def test_a_stream_that_did_not_run_out_has_no_end():
    assert split([*USUAL, 5020], run_out=False)[1] == []


def pausing(workers=1, pause=4000, **fields):
    """100 batches of 40 ms, and then the pause. The step takes no time to speak of."""
    each, end = 40 / max(1, workers), StreamEnd(seconds=pause / 1e3, window=(0, 1))
    return rank(
        workers=workers, step=0.01, batches=100, waits={w.LOADING_BLOCKED: [each] * 99 + [each + pause]},
        stages={"stream-end": cost("overhead", blocked=pause)}, stream_end=end,
        is_stream=True, model={"is_stream": True, "shards_itself": True}, **fields,
    )  # fmt: skip


@pytest.mark.parametrize("had", [0, 1])
def test_more_workers_divide_the_loading_and_not_the_pause(had):
    judged = case(pausing(had))
    assert judged.trusted.gain(judged.loader, {"train": Change.of({"num_workers": 4})}) == approx(8 / 5, rel=0.01)


def test_the_pause_is_the_cause_and_gets_the_advice_of_its_stage():
    stage = {"share": 0.01, "cpu_share": 0.0, "place": ("/a/train.py", 9), "advice": "Pass x=1 to {stage}."}
    one = pausing(4, stream_stages=[StreamStage(name="shuffle", holds_the_end=True, **stage)])
    summary = summarize(job(one))
    first = summary["changes"][0]
    assert summary["loaders"][0]["cause"] == "stream-end"
    assert (first["text"], first["gain"]) == ("Pass x=1 to the shuffle at train.py:9.", approx(5, rel=0.02))


def test_a_lesser_pause_is_told_beside_the_cause_and_a_slight_one_is_not():
    assert [each.id for each in findings(pausing(pause=1000))] == ["too-few-workers", "stream-end"]
    assert [each.id for each in findings(pausing(pause=100))] == ["too-few-workers"]

import numpy as np
import polars as pl
from hand_built import case, findings, rank
from pytest import approx

from looptrace.findings.streams import stream_stages_of
from looptrace.profile import waits as w
from looptrace.profile.streams import StreamStage
from looptrace.reduce.read_ahead import batches_held_back, works_in_bursts
from looptrace.simulate.speedups import named_parts


def stage(name, share, **fields):
    role = name if name in ("read", "decode", "map", "filter") else "other"
    return StreamStage(**{"name": name, "role": role, "share": share, "cpu_share": share} | fields)


def priced(*stages):
    """The loop loads for 40 ms a batch, and then steps for 10."""
    one = case(rank(workers=0, blocked=0, cpu=40, step=10, stream_stages=list(stages)))
    return stream_stages_of(one.loader, one.simulator)


def test_a_stage_is_priced_with_its_own_time_gone():
    read, costly = priced(stage("read", 0.01, feeds=1), stage("filter", 0.75, function="keep", place=("/a/t.py", 12)))
    assert (read["gain"], read["advice"]) == (None, None)
    assert (costly["place"], costly["gain"]) == ("t.py:12", approx(50 / 20))
    assert costly["advice"].startswith("Run the filter keep once, ahead of training")


def test_only_a_selective_filter_is_moved_before_a_costly_decode():
    def advice(kept):
        keep = stage("filter", 0.01, function="keep", elements_in=100, elements_out=kept)
        return priced(stage("decode", 0.8, feeds=1), keep)[0]["advice"]

    assert advice(25).startswith("Move the filter keep before the decode") and "75%" in advice(25)
    assert advice(95).startswith("Store the data")


def test_moving_a_filter_saves_only_the_work_on_what_it_drops():
    keep = stage("filter", 0.01, function="keep", elements_in=100, elements_out=50)
    costly = priced(stage("map", 0.75, feeds=1), keep)[0]
    assert (costly["gain"], costly["advice_gain"]) == approx((50 / 20, 50 / 35))


def test_a_lazy_import_in_a_stage_is_not_priced_as_its_work():
    (decode,) = priced(stage("decode", 0.8, is_one_off=True))
    assert (decode["share"], decode["gain"], decode["advice"]) == (0.8, None, None)


def test_faster_knows_a_stage_by_its_function_and_its_name():
    parts = named_parts(
        rank(stream_stages=[stage("map", 0.2, function="a"), stage("map", 0.3, function="b")]).loaders[0]
    )
    assert [parts[name][1] for name in ("a", "b", "map")] == [0.2, 0.3, 0.5]


def test_a_shuffle_buffer_is_not_blamed_for_a_stage_on_the_librarys_threads():
    def cause(*stages):
        stream = {"workers": 1, "step": 10, "epochs": 4, "is_stream": True, "model": {"is_stream": True, "shards": 1}}
        filling = {"blocked": [110] + [10] * 13 + [0] * 10, "waits": {w.LOADING_BLOCKED: [110] + [0] * 23}}
        return findings(rank(**stream, **filling, read_ahead=10, stream_stages=list(stages)))[0].id

    assert cause(stage("filter", 0.1, is_on_threads=True)) == "buffer-fill"
    assert cause(stage("filter", 0.9, is_on_threads=True)) != "buffer-fill"


def test_a_streams_own_threads_are_not_a_pool_to_limit():
    def cause(*stages):
        use = {"loading": 1, "helpers": 3, "own": 4, "compute_threads": 4, "declared_threads": 1}
        crowded = {"workers": 4, "blocked": 0, "cpu": 20, "waits": {w.QUEUED: 15}, "cores": 4, "core_use": use}
        return findings(rank(**crowded, costs=None, stream_stages=list(stages)))[0].id

    assert cause() == "thread-oversubscription"
    assert cause(stage("decode", 0.9, is_on_threads=True)) == "cpu-saturated"


def test_time_blocked_in_a_later_stage_is_not_put_down_to_storage():
    message = findings(rank(stream_stages=[stage("shuffle", 0.9, cpu_share=0.0, blocked_share=0.9)]))[0].message
    assert "waiting in the stream's shuffle" in message and "storage" not in message


def test_a_buffer_that_refills_in_bursts_does_not_read_ahead():
    def held(lengths):
        ends = np.cumsum(lengths)
        fetches = pl.DataFrame({"start": ends - lengths, "end": ends}).with_columns(queued=0, epoch=0, worker_id=0)
        return batches_held_back(fetches, most_held=0)

    assert held([1100] + [100] * 40 + [1] * 10) > 4
    assert held([1600] + ([1] * 7 + [800]) * 10 + [1] * 15) == 0


def test_slow_fetches_are_bursts_only_if_they_are_regular():
    def is_bursty(slow_ones):
        lengths = np.where(np.isin(np.arange(60), slow_ones), 400, 2)
        ends = np.cumsum(lengths)
        fetches = pl.DataFrame({"start": ends - lengths, "end": ends}).with_columns(queued=0, epoch=0, worker_id=0)
        return works_in_bursts(fetches)

    assert is_bursty([7, 15, 23, 31, 38, 46, 54])
    assert not is_bursty([3, 5, 23, 31, 33, 58]) and not is_bursty([20]) and not is_bursty([])
    assert not is_bursty(range(35))  # as when a shuffle buffer drains

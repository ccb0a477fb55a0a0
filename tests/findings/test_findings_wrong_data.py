"""Ranks that disagree, damaged samples and unbounded caches, each beside its healthy twins."""

import polars as pl
import pytest
from hand_built import SECOND, found, job, rank, verdict
from msgspec import structs
from pytest import approx

from looptrace.findings.finding import Case
from looptrace.findings.hazards import ranks_repeat_data
from looptrace.profile.evidence import EmptySteps, Growth, LastStep, Memory, Mutation, ProcessRecord, RankData, Totals
from looptrace.profile.job import merge
from looptrace.reduce.rank_data import exchanges_inside_the_model
from looptrace.report.brief import brief_of
from looptrace.summary.job import summarize

MB = 10**6


def left_early(one):
    one.loaders[0].epochs[-1].exhausted = False
    return one


def stuck(batches=41, seconds=60, late=0):
    """Like `ran_out`, it gets a batch every 20 ms."""
    start = batches * SECOND // 50 + late * SECOND
    step = LastStep(window=(start, start + seconds * SECOND), usual=0.02, has_hung=seconds > 2, place=("/a/b.py", 7))
    return left_early(rank(batches=batches, last_step=step))


def ran_out(number=1):
    return rank(batches=40, number=number)


def test_uneven_ranks_displaces_advice_on_speed_in_every_rank():
    judged = verdict(stuck(), ran_out(), ran_out(2), status=1)
    (finding,) = judged.findings
    assert (finding.id, finding.kind, judged.suggestions) == ("uneven-ranks", "failure", [])
    assert finding.evidence == {"ran_out": [1, 2], "stuck": [0], "batches": 40, "seconds": 60}
    assert "Rank 0 took batch 41 and was stuck in that step at b.py:7 for 60.0 s" in finding.message
    summary = summarize(job(stuck(), ran_out(), status=1))
    assert [each["cause"] for each in summary["loaders"]] == ["uneven-ranks"] * 2
    assert summary["job"]["advice"] is None


def test_the_stuck_step_is_lost_time():
    lost = summarize(job(stuck(), ran_out(), status=1, seconds=61))["job"]["lost_seconds"]
    assert lost == approx(60 + 41 * 0.015, abs=0.1)


def test_past_the_budget_the_launchers_sighting_shows_uneven_ranks():
    def ranks(is_seen, further=1):
        step = LastStep(window=(900 * SECOND, 960 * SECOND), usual=0, has_hung=True, was_left_behind=True)
        first = rank(batches=40, later=Totals(batches=5000 + further), last_step=step if is_seen else None)
        return left_early(first), left_early(rank(batches=40, number=1, later=Totals(batches=5000)))

    finding = found("uneven-ranks", *ranks(is_seen=True), status=1)
    assert finding.evidence == {"ran_out": [1], "stuck": [0], "batches": 5040, "seconds": 60}
    assert not found("uneven-ranks", *ranks(is_seen=False), status=1)
    assert not found("uneven-ranks", *ranks(is_seen=True), status=0)
    assert not found("uneven-ranks", *ranks(is_seen=True, further=500), status=1)


def test_a_rank_may_accumulate_gradients_before_it_hangs_or_fail_at_once():
    assert found("uneven-ranks", stuck(48), ran_out(), status=1)
    assert "failed in that step" in found("uneven-ranks", stuck(seconds=1), ran_out(), status=1).message


@pytest.mark.parametrize(
    ("first", "ending"),
    [
        (stuck, {"status": 0}),
        (lambda: stuck(40), {"status": 1}),
        (lambda: stuck(late=30), {"status": 1}),
        (lambda: stuck(48, seconds=1), {"status": 1}),
        (lambda: stuck(seconds=1), {"status": -2, "stopped": True}),
        (lambda: left_early(rank(batches=41)), {"status": 1}),
        (lambda: rank(batches=60), {"status": 1}),
    ],
    ids=["ended well", "as many", "hung much later", "failed later", "stopped", "left its loop", "went on alone"],
)
def test_ranks_with_different_counts_need_not_wait_for_each_other(first, ending):
    assert not found("uneven-ranks", first(), ran_out(), **ending)


def ranks(*data, **fields):
    fields = {"world_size": len(data), "batches": 16} | fields
    return [rank(number=number, rank_data=each, **fields) for number, each in enumerate(data)]


@pytest.mark.parametrize(
    ("same", "first", "second"),
    [
        ("batches", RankData(batches=7), RankData(batches=7)),
        ("indices", RankData(batches=1, indices=5, dataset=("a", 9)), RankData(batches=2, indices=5, dataset=("a", 9))),
        ("epochs", *(RankData(indices=n, dataset=("a", 9), whole_epoch=128) for n in (5, 6))),
    ],
)
def test_ranks_repeat_data(same, first, second):
    finding = found("ranks-repeat-data", *ranks(first, second))
    assert (finding.kind, finding.changes_data, finding.evidence) == ("hazard", True, {"ranks": 2, "same": same})
    assert "DistributedSampler" in finding.advice
    assert "get_rank()" in found("ranks-repeat-data", *ranks(first, second, is_stream=True)).advice


@pytest.mark.parametrize(
    "data",
    [
        [RankData(batches=n // 2) for n in range(4)],
        [RankData(batches=n, indices=5, dataset=(str(n), 9)) for n in range(2)],
        [RankData(batches=n, indices=5, whole_epoch=128) for n in range(2)],
        [RankData(batches=n, indices=n, dataset=("a", 9)) for n in range(2)],
        [RankData(), RankData()],
        [RankData(batches=7), None],
    ],
    ids=["groups", "own shards", "unknown dataset", "own indices", "nothing known", "one only validates"],
)
def test_ranks_that_may_have_their_own_data_do_not_repeat_it(data):
    assert not found("ranks-repeat-data", *ranks(*data))


@pytest.mark.parametrize(("is_data_parallel", "label"), [(True, "Wrong data"), (False, "Possibly wrong data")])
def test_the_same_batches_are_certainly_wrong_only_if_each_rank_holds_the_whole_model(is_data_parallel, label):
    [alarm] = brief_of(summarize(job(*ranks(*[RankData(batches=7, is_data_parallel=is_data_parallel)] * 2)))).alarms
    assert alarm.label == label and ("different parts of one model" in alarm.text) != is_data_parallel


MODULE, ALL_REDUCE = "/torch/nn/modules/module.py _call_impl", "/torch/distributed/distributed_c10d.py all_reduce"


@pytest.mark.parametrize(
    ("stack", "is_split"),
    [
        (["/train.py main", MODULE, "/model.py RowParallel.forward", ALL_REDUCE], True),
        (["/train.py main", ALL_REDUCE], False),
        (["/train.py main", MODULE, "/model.py Net.forward"], False),
        (["/train.py main", MODULE, "/torch/distributed/fsdp/_runtime_utils.py _unshard", ALL_REDUCE], False),
        (["/train.py main", MODULE, "/torch/nn/modules/batchnorm.py SyncBatchNorm.forward", ALL_REDUCE], False),
    ],
    ids=["split by hand", "gradients", "no collective", "FSDP", "SyncBatchNorm"],
)
def test_a_collective_inside_the_users_module_shows_a_shared_model(stack, is_split):
    frames = pl.DataFrame([frame.split() for frame in stack], ["file", "function"], orient="row")
    assert exchanges_inside_the_model(frames.with_row_index("depth").with_columns(stack=0)) is is_split


def test_ranks_that_were_not_traced_or_that_skip_batches_may_train_on_others():
    assert not found("ranks-repeat-data", *ranks(*[RankData(batches=7)] * 2, world_size=8))
    skipping = ranks(*[RankData(batches=7)] * 2)
    for number, each in enumerate(skipping):
        each.loaders[0].empty_steps = EmptySteps(16, 0.5, pattern=[n % 2 == number for n in range(16)])
    assert not found("ranks-repeat-data", *skipping)


@pytest.mark.parametrize(("bytes_without_a_key", "is_found"), [((9, 9), True), ((9, 8), False)])
def test_datasets_are_compared_across_launchers_whose_keys_differ(bytes_without_a_key, is_found):
    data = (RankData(indices=5, dataset=(f"key {n}", byte)) for n, byte in enumerate(bytes_without_a_key))
    parts = [job(each, name=f"part-{each.rank}").parts[0] for each in ranks(*data)]
    assert bool(ranks_repeat_data.find(Case(merge(parts, []).loaders[0]))) == is_found


def test_dataset_mutated():
    mutation = Mutation(name="dataset.images", length=768, how="overwritten", place=("data.py", 21))
    finding = found("dataset-mutated", rank(mutation=mutation))
    assert (finding.kind, finding.changes_data, finding.place) == ("hazard", True, ("data.py", 21))
    assert "dataset.images" in finding.message and ".copy()" in finding.advice
    assert not found("dataset-mutated", rank(mutation=structs.replace(mutation, length=32)))
    assert not found("dataset-mutated", rank(mutation=mutation, is_stream=True))
    assert found("dataset-mutated", rank(mutation=structs.replace(mutation, length=32, how="edited")))


def growing(free=8000 * MB, **growth):
    """Each of 2 workers loads 48 batches of the epoch, and was last seen after 12."""
    leaking = ProcessRecord(pid=200, label="worker 0", descriptors=list(range(20, 400, 20)))
    records = [leaking] if "descriptors" in growth else []
    growth = Growth(name="DECODERS", entries=96, fetches=12, **growth)
    return rank(growth=growth, memory=Memory(available=free), worker_records=records)


def test_unbounded_cache_projects_memory_to_the_end_of_the_epoch():
    finding = found("unbounded-cache", growing(bytes_per_entry=10 * MB))
    assert (finding.kind, finding.evidence["bytes_at_the_end"]) == ("hazard", approx(768 * 10 * MB))
    assert "DECODERS" in finding.message and "7.7 GB of memory in 2 processes" in finding.message
    assert not found("unbounded-cache", growing(bytes_per_entry=10 * MB, free=100_000 * MB))
    assert not found("unbounded-cache", growing(bytes_per_entry=1000, free=MB))


def test_unbounded_cache_projects_descriptors_and_takes_the_place_of_the_leak():
    def one():
        return growing(descriptors_per_entry=1, descriptors=110)

    finding = found("unbounded-cache", one(), machine={"descriptor_limit": 256})
    assert "398 open files in each process, against a limit of 256" in finding.message
    assert not found("descriptor-leak", one())
    assert not found("unbounded-cache", growing(descriptors_per_entry=0.1, descriptors=110))


def test_the_length_of_an_unfinished_epoch_comes_from_its_shuffled_indices():
    one = left_early(growing(bytes_per_entry=MB))
    one.loaders[0].shuffles, one.loaders[0].largest_index = True, 50_000
    assert found("unbounded-cache", one).evidence["bytes_at_the_end"] == approx(50_000 * MB)

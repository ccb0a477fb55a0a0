import pytest
from running import traced, untraced

from looptrace.read.intervals import Intervals

pytestmark = pytest.mark.needs("nvidia.dali", "torch")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return traced("iterators.py", cwd=tmp_path_factory.mktemp("iterators"))


def test_the_program_cannot_tell(run, tmp_path):
    assert run.stdout == untraced("iterators.py", cwd=tmp_path).stdout


@pytest.mark.parametrize(
    ("number", "name"),
    list(enumerate(["partial", "drop", "manual", "implicit", "finite", "sized", "shard 0", "shard 1"])),
)
def test_batches_are_counted_as_the_loop_got_them(run, number, name):
    batches = run.capture.batches.filter("delivered", loader=number).select("epoch", "batch", "size")
    expected = [(epoch, *batch) for epoch, sizes in enumerate(run.said[name]) for batch in enumerate(sizes)]
    assert batches.rows() == expected
    assert run.capture.epochs.filter(loader=number)["exhausted"].to_list() == [True, True]


def test_the_scenarios_cover_short_and_dropped_batches(run):
    assert (run.said["partial"][0], run.said["drop"][0], run.said["shard 1"][0]) == ([4, 4, 2], [4, 4], [4, 1])


def test_pipelines_of_one_iterator_do_not_share_their_waits(run):
    first, second = (Intervals.of(run.capture.spans.filter(kind="wait", loader=number)) for number in (6, 7))
    assert first.seconds > 0 < second.seconds and (first & second).seconds == 0


def test_an_operator_that_a_condition_skips_keeps_its_batch(run):
    flips = run.spans("branching", "operator").filter(name="flip").drop_nulls("batch")
    assert {2, 5} <= set(flips["batch"]) and flips["batch"].is_sorted()
    assert flips["batch"].head(2).to_list() in ([2, 5], [0, 1])  # a DALI that does not skip runs it on every batch


@pytest.mark.needs("jax")
def test_the_iterator_for_jax_has_epochs(tmp_path):
    run = traced("with_jax.py", cwd=tmp_path)
    assert run.delivered("counting").select("epoch", "size").rows() == [(0, 4)] * 3 + [(1, 4)] * 3
    assert run.stdout == untraced("with_jax.py", cwd=tmp_path).stdout


def test_what_the_constructor_fetches_is_kept_out_of_the_epoch(run):
    ahead = run.spans("partial", "build").filter(name="first batch")
    assert ahead["end"].item() < run.capture.epochs.filter(loader=0)["start"].min()


def test_a_source_that_outlasts_the_iterators_size_follows_the_loops_epochs(run):
    samples = run.samples("sized").filter(epoch=1, batch=0)
    assert samples["index"].to_list() == [8, 9, 10, 11]

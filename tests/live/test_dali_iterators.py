import pytest
from running import traced, untraced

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


def test_what_the_constructor_fetches_is_kept_out_of_the_epoch(run):
    ahead = run.spans("partial", "build").filter(name="first batch")
    assert ahead["end"].item() < run.capture.epochs.filter(loader=0)["start"].min()


def test_a_source_that_outlasts_the_iterators_size_follows_the_loops_epochs(run):
    samples = run.samples("sized").filter(epoch=1, batch=0)
    assert samples["index"].to_list() == [8, 9, 10, 11]

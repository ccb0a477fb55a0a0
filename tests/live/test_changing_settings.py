"""Each set of settings that a loader runs with is reported as a loader of its own."""

import pytest
from running import traced


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return traced("changing.py", "torch", cwd=tmp_path_factory.mktemp("changing"))


def periods(run, title, *names):
    """For each loader with this title, those of its settings, and then its number of batches."""
    loaders = (loader for loader in run.summary["loaders"] if loader["name"].startswith(title))
    delivered = run.capture.batches.filter("delivered")
    return sorted(
        (*(loader["settings"][name] for name in names), delivered.filter(loader=loader["id"]).height)
        for loader in loaders
    )


@pytest.mark.needs("torch")
def test_new_settings_begin_a_loader_and_old_ones_go_back_to_theirs(run):
    assert periods(run, "Workers", "num_workers", "prefetch_factor") == [(1, 2, 12), (2, 2, 6), (2, 3, 6)]
    workers = [run.capture.workers_of(loader) for loader in run.capture.loaders if loader.facts["title"] == "Workers"]
    assert [sorted(worker.worker_id for worker in each) for each in workers] == [[0, 0], [0, 1], [0, 1]]


@pytest.mark.needs("torch")
def test_persistent_workers_keep_the_settings_that_they_began_with(run):
    assert periods(run, "Persistent", "num_workers") == [(1, 12)]


@pytest.mark.needs("torch")
def test_settings_that_change_in_every_epoch_make_a_bounded_number_of_loaders(run):
    apart = [(size, -(-24 // size)) for size in range(1, 16)]
    assert periods(run, "Growing", "batch_size") == [*apart, (16, 5 * 2)]


@pytest.mark.parametrize(
    ("library", "title", "name"),
    [
        pytest.param("grain", "Grain", "num_threads", marks=pytest.mark.needs("grain")),
        pytest.param("nodes", "nodes", "prefetch_factor", marks=pytest.mark.needs("torchdata")),
    ],
)
def test_a_chain_of_stages_is_told_apart_by_its_settings_too(tmp_path, library, title, name):
    assert periods(traced("changing.py", library, cwd=tmp_path), title, name) == [(1, 12), (2, 6)]

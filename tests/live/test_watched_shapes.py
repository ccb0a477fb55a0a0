"""`--watch` on a function that returns an iterable, and on one that a pool's threads call."""

import pytest
from running import looptrace, succeeded, traced, untraced

POOLED = ("mapped", "completed", "pooled", "queued")
NAMES = ("an_iterator", "an_iterable", "a_pair", *POOLED, "unfollowed")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    flags = [word for name in NAMES for word in ("--watch", name)]
    return traced("watched_shapes.py", cwd=tmp_path_factory.mktemp("shapes"), flags=flags)


def loader(run, name):
    (found,) = (each for each in run.summary["loaders"] if each["name"].startswith(name))
    return found


def test_the_program_cannot_tell(run, tmp_path):
    totals = untraced("watched_shapes.py", cwd=tmp_path).stdout.split()
    assert run.stdout.split() == totals == ["2208"] * len(NAMES)


@pytest.mark.parametrize("name", ["an_iterator", "an_iterable"])
def test_a_function_that_returns_an_iterable_gives_its_batches(run, name):
    found = loader(run, name)
    assert (found["batches"], found["samples"], found["hotspots"][0]["source"]) == (24, 96, "time.sleep(0.04)")


def test_a_batch_that_is_returned_as_a_generator_of_its_parts_is_one_batch(run):
    assert loader(run, "a_pair")["batches"] == 24 and loader(run, "a_pair")["wait_fraction"] > 0.5


@pytest.mark.parametrize("name", POOLED)
def test_a_pools_threads_are_the_functions_workers(run, name):
    found = loader(run, name)
    assert found["batches"] >= 22, "only a batch that was awaited before the pool was seen may be missed"
    assert found["resources"].startswith("2 threads") and "unknown" not in found["name"]
    assert set(run.delivered(name)["worker_id"]) == {0, 1}
    assert 0.3 < found["wait_fraction"] < 0.95 and found["hotspots"][0]["source"] == "time.sleep(0.04)"
    assert "Moving it to workers" not in found["verdict"] and "itself" not in found["verdict"]


def test_no_cause_is_named_where_the_results_cannot_be_followed(run):
    found = loader(run, "unfollowed")
    assert found["cause"] == "unknown" and "several threads call it at once" in found["verdict"]


@pytest.mark.needs("torch")
def test_a_function_that_returns_a_dataloader_leaves_it_to_speak_for_itself(tmp_path):
    (tmp_path / "train.py").write_text(
        "import torch\n"
        "def make(): return torch.utils.data.DataLoader(range(20))\n"
        "assert type(loader := make()) is torch.utils.data.DataLoader\n"
        "for _ in loader: pass\n"
    )
    run = succeeded(looptrace("run", "-o", "run", "--watch", "make", "train.py", cwd=tmp_path))
    assert [(each["kind"], each["batches"]) for each in run.summary["loaders"]] == [("torch", 20)]

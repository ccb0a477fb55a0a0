import pytest
from running import SCRIPTS, traced
from versions import with_pools

SOURCE = (SCRIPTS / "misleading.py").read_text().splitlines()


@pytest.mark.needs("torch")
def test_ranks_that_run_different_lines_are_each_charged_for_their_own(tmp_path):
    loaders = sorted(traced("misleading.py", "ranks", cwd=tmp_path).summary["loaders"], key=lambda each: each["rank"])
    lines = [[SOURCE[spot["line"] - 1] for spot in each["hotspots"] if "sleep" in spot["source"]] for each in loaders]
    assert [[line.partition("# ")[2] for line in own] for own in lines] == [["from a disk"], ["from the network"]]
    assert [each["alike_ranks"] for each in loaders] == [[0], [1]]


@pytest.mark.needs("torch")
def test_samples_are_counted_where_the_dataset_makes_the_batches_or_the_last_is_short(tmp_path):
    run = traced("misleading.py", "unbatched", cwd=tmp_path)
    assert [run.summary_of(title)["samples"] for title in ("Batches", "Pictures", "Stream")] == [640, 20, 10]
    assert run.said["streamed"] == pytest.approx(10, abs=2.5)
    assert not any("Raise batch_size" in finding["advice"] for finding in run.summary_of("Batches")["findings"])


@pytest.mark.needs("jax")
def test_jax_withholds_a_gain_only_where_it_is_used(tmp_path):
    run = traced("misleading.py", "jax", cwd=tmp_path)
    assert [run.summary_of(title)["unseen_device"] for title in ("Unused", "Used")] == [None, "the JAX device"]


@pytest.mark.needs("nvidia.dali")
@with_pools
def test_work_after_a_batch_is_permuted_names_no_sample(tmp_path):
    items = traced("misleading.py", "permuted", cwd=tmp_path).capture.spans.filter(kind="operator_task")
    named = {name: part["index"].count() for (name,), part in items.group_by("name")}
    assert named["resize"] >= 20 and named["flip"] == named["gaussian_blur"] == 0

"""Datasets that several loops share, and the settings that --set imposes."""

import pytest
from ray_jobs import MARKS, costliest_line, entries, place, steps, traced

pytestmark = MARKS
TRAINING = "ray_training.py"


def test_each_rank_of_ray_train_has_the_operators_that_they_share(tmp_path):
    run = traced(TRAINING, tmp_path)
    ranks = entries(run, "train")
    assert sorted((entry["rank"], entry["batches"], entry["samples"]) for entry in ranks) == [
        (0, 24, 240),
        (1, 24, 240),
    ]
    for entry in ranks:
        download = steps(entry)["map"]
        assert (download["function"], download["place"]) == ("download", place(TRAINING, "the download is added"))
        assert costliest_line(entry)["place"] == place(TRAINING, "the download's line")
        assert entry["resources"].startswith("1 task ")
        assert 20 <= entry["stages"][0]["ms_per_sample"] < 36  # and not the 40 of both ranks' samples


@pytest.fixture(scope="module")
def resized(tmp_path_factory):
    settings = ("concurrency=3", "override_num_blocks=8", "prefetch_batches=2")
    return traced("ray_resized.py", tmp_path_factory.mktemp("resized"), *(f"--set={each}" for each in settings))


def test_set_gives_a_pool_more_actors_than_the_cluster_has_cpus_and_blocks_for_them(resized):
    (actors,) = entries(resized, "actors")
    assert resized.said["actors"] == actors["samples"] == 160
    assert actors["settings"].items() >= {"concurrency": 3, "override_num_blocks": 8, "prefetch_batches": 2}.items()
    blocks = resized.capture.spans.filter(loader=actors["id"], kind="fetch", name="map_batches(Embed)")
    assert blocks.height == 8 and blocks["pid"].n_unique() > 1


def test_set_reaches_a_splits_executor_and_both_of_its_loops_have_the_operator(resized):
    splits = [entry for entry in resized.summary["loaders"] if entry not in entries(resized, "actors")]
    assert resized.said["splits"] == [entry["samples"] for entry in splits] == [80, 80]
    for entry in splits:
        assert entry["settings"]["concurrency"] == 3 and steps(entry)["map"]["elements_out"] == 160

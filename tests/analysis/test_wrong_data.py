"""One real job with damaged samples, unbounded caches, views and ranks that disagree, and with their healthy twins."""

import json
from types import SimpleNamespace

import pytest
from commands import SCRIPTS, flat, trace

pytestmark = pytest.mark.needs("torch")

IDS = {"dataset-mutated", "unbounded-cache", "oversized-views", "ranks-repeat-data", "uneven-ranks", "descriptor-leak"}
SICK = {
    "NormalisesInPlace": ("dataset-mutated", "dataset.images"),
    "InPersistentWorkers": ("dataset-mutated", "dataset.images"),
    "InSharedMemory": ("dataset-mutated", "dataset.images"),
    "StoresItsResultBack": ("dataset-mutated", "dataset.records"),
    "AppendsToAGlobal": ("dataset-mutated", "TOKENS"),
    "EditsWhatItCached": ("dataset-mutated", "dataset.cache"),
    "NeverCloses": ("unbounded-cache", "HANDLES"),
    "NeverClosesInTheLoop": ("unbounded-cache", "HANDLES"),
    "ReturnsViews": ("oversized-views", "only 400 kB of the 16 MB"),
    "SameBatches": ("ranks-repeat-data", "were identical"),
    "SameStream": ("ranks-repeat-data", "were identical"),
    "SameSamplesAugmented": ("ranks-repeat-data", "the same indices"),
    "SameEpochInItsOwnOrder": ("ranks-repeat-data", "all 96 samples"),
    "RunsOutEarly": ("uneven-ranks", "Rank 1 ran out of data after 10 batches"),
}


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wrong-data")
    done, loaders = trace(folder, "wrong_data.py", flags=("--stall-after", "1.5s"))
    assert "Traceback" not in done.stderr and "turned itself off" not in flat(done.stderr), done.stderr
    found = {name: [f for f in loader["findings"] if f["id"] in IDS] for name, loader in loaders.items()}
    return SimpleNamespace(found=found, said=done.stderr, run=folder / "run")


def place_marked(name):
    lines = (SCRIPTS / "wrong_data.py").read_text().splitlines()
    return f"wrong_data.py:{next(n for n, line in enumerate(lines, 1) if line.endswith(f'# {name}'))}"


@pytest.mark.parametrize("dataset", SICK)
def test_a_fault_is_found_and_named(job, dataset):
    [finding] = job.found[dataset]
    assert finding["id"] == SICK[dataset][0]
    assert SICK[dataset][1] in finding["message"]


def test_healthy_twins_raise_no_alarm(job):
    healthy = {name: found for name, found in job.found.items() if name not in SICK}
    assert len(healthy) == 26
    assert {name: found for name, found in healthy.items() if found} == {}


def test_the_users_lines_are_named(job):
    assert job.found["NormalisesInPlace"][0]["place"] == place_marked("NormalisesInPlace")
    assert f"stuck in that step at {place_marked('RunsOutEarly')}" in job.found["RunsOutEarly"][0]["message"]


def test_only_the_rank_that_is_stuck_is_warned_of_while_it_hangs(job):
    [warning] = (line for line in job.said.splitlines() if " ran out in " in line)
    assert warning.startswith("looptrace: RunsOutEarly")
    assert "in rank 1 after 10 batches, but rank 0" in warning


def test_a_rank_that_awaits_each_all_reduce_a_step_late_waits_for_its_peer(job):
    loaders = json.loads((job.run / "summary.json").read_bytes())["loaders"]
    causes = {each["rank"]: each["cause"] for each in loaders if each["name"].startswith("AwaitsAStepLate")}
    assert causes[0] == "waiting-for-peer"


def test_the_run_holds_none_of_the_data(job):
    assert [file.name for file in job.run.rglob("*") if file.is_file() and b"patient 4711" in file.read_bytes()] == []

"""Real DataLoaders with each hazard, and with its healthy twins."""

import shutil
import subprocess

import pytest
from commands import trace
from versions import with_shm_errors

pytestmark = pytest.mark.needs("torch")

SMALL_SHM = "unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=4m tmpfs /dev/shm && exec "$@"', "sh"
HAZARDS = {"cache-lost", "duplicate-samples", "duplicate-rng", "stale-worker-state", "memory-growth"}
HAZARDS |= {"shared-file-offset", "repeated-order", "batches-retained", "dataset-mutated", "unbounded-cache"}
SICK = {
    "LostLruCache": ("cache-lost", "square"),
    "LostDictCache": ("cache-lost", "dataset.seen"),
    "LostSlotCache": ("cache-lost", "dataset.slots"),
    "Unsharded": ("duplicate-samples", "0 and 1"),
    "UnshardedAndShuffled": ("duplicate-samples", "0 and 1"),
    "CopiedGenerator": ("duplicate-rng", "dataset.rng"),
    "CopiedInsideATransform": ("duplicate-rng", "dataset.transforms[0].source"),
    "CopiedGlobal": ("duplicate-rng", "NOISE"),
    "SameSeedInEveryWorker": ("duplicate-rng", "numpy.random"),
    "FrozenBehindAProperty": ("stale-worker-state", "dataset.epoch"),
    "SeeksInAnInheritedFile": ("shared-file-offset", "dataset.file"),
    "ReadsAnInheritedZip": ("shared-file-offset", "dataset.archive.fp"),
    "NeverSetsItsEpoch": ("repeated-order", "DistributedSampler"),
    "ReseedsItsSampler": ("repeated-order", "RandomSampler"),
    "KeptByTheLoop": ("batches-retained", "by the end of the epoch"),
    "FrozenEpoch": ("stale-worker-state", "dataset.epoch"),
}


@pytest.fixture(scope="module")
def hazards(tmp_path_factory):
    done, loaders = trace(tmp_path_factory.mktemp("hazards"), "hazards.py")
    assert done.returncode == 0, done.stderr
    return {name: [f for f in loader["findings"] if f["id"] in HAZARDS] for name, loader in loaders.items()}


@pytest.mark.parametrize("dataset", SICK)
def test_a_hazard_is_found_and_named(hazards, dataset):
    [finding] = hazards[dataset]
    assert finding["id"] == SICK[dataset][0]
    assert SICK[dataset][1] in finding["message"]


def test_healthy_twins_raise_no_alarm(hazards):
    healthy = {name: found for name, found in hazards.items() if name not in SICK}
    assert len(healthy) == 31
    assert {name: found for name, found in healthy.items() if found} == {}


@pytest.mark.parametrize(
    ("fate", "finding", "words"),
    [
        ("killed", "worker-died", ("Worker 1", "SIGKILL", "sample 45")),
        pytest.param("shm", "shm-pressure", ("/dev/shm ran out",), marks=with_shm_errors),
        ("descriptors", "descriptor-leak", ("ran out of file descriptors",)),
    ],
)
def test_a_failure_is_explained(tmp_path, fate, finding, words):
    if fate == "shm" and (not shutil.which("unshare") or subprocess.run([*SMALL_SHM, "true"]).returncode):
        pytest.skip("this machine does not allow a private mount")
    done, loaders = trace(tmp_path, "failing.py", fate, under=SMALL_SHM if fate == "shm" else ())
    assert done.returncode == 1
    messages = {found["id"]: found["message"] for found in loaders["Doomed"]["findings"]}
    assert all(word in messages[finding] for word in words)
    assert ("worker-died" in messages) == (fate == "killed")

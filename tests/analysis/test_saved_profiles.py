"""Profiles are saved, reused and rebuilt; a long run is reduced from a sample; many ranks merge from profiles alone."""

import json
import os
import shutil

import pytest
from commands import flat, looptrace
from constructed import Job, Run, in_step, run_of, steady, varying
from profiles import job_of, summarized

from looptrace.format import PROFILE_FILE
from looptrace.profile import store
from looptrace.reduce import shares
from looptrace.reduce.run import profile_run
from looptrace.summary.job import summarize


def refuse_to_read(*_):
    raise AssertionError("the records were read")


def saved_profile(run):
    profile_run(run)
    return (run / PROFILE_FILE).read_bytes()


@pytest.fixture
def folder(tmp_path):
    profile_run(saved := run_of(tmp_path, blocked=steady(10)).save())
    return saved


def test_a_second_look_reads_no_records_and_says_the_same(tmp_path, monkeypatch):
    first = summarize(profile_run(saved := run_of(tmp_path, blocked=varying(10)).save()).job)
    monkeypatch.setattr(shares, "open_launch", refuse_to_read)
    assert summarize(profile_run(saved).job) == first


def test_a_profile_is_rebuilt_when_its_records_change(folder):
    run_of(folder, blocked=steady(10), batches=30).save()
    assert profile_run(folder).job.loaders[0].batches == 30 == store.load(folder).ranks[0].loaders[0].batches


@pytest.mark.parametrize("fault", ["another version", "cut short", "a flipped byte"])
def test_a_profile_that_cannot_be_trusted_is_rebuilt(folder, monkeypatch, fault):
    content = (path := folder / PROFILE_FILE).read_bytes()
    if fault == "another version":
        monkeypatch.setattr(store, "_code", lambda: b"other")
    else:
        path.write_bytes(
            content[:-9] if fault == "cut short" else content[:-9] + bytes([content[-9] ^ 1]) + content[-8:]
        )
    assert store.load(folder) is None
    assert profile_run(folder).job.loaders[0].batches == 60 and store.load(folder)


def test_a_sample_of_a_long_run_keeps_exact_totals_and_its_verdict(tmp_path):
    def blocked(index):  # One stall, far from either end, which no fair sample may miss or multiply.
        return 4000 if index == 7001 else varied(index)

    varied = varying(3)
    saved = run_of(tmp_path, batches=4000, blocked=blocked, step=steady(2)).save()
    [whole], [sampled] = (summarized(saved, most_records=most)["loaders"] for most in (10**9, 8000))
    assert job_of(saved, most_records=8000).ranks[0].examined < 0.4
    for exact in ("samples", "batches", "seconds", "wait_fraction"):
        assert sampled[exact] == pytest.approx(whole[exact], rel=1e-6)
    assert sampled["cause"] == whole["cause"] == "too-few-workers"
    assert sampled["suggestions"][0]["gain"] == pytest.approx(whole["suggestions"][0]["gain"], rel=0.08)


def test_a_profile_does_not_grow_with_the_run(tmp_path):
    runs = [
        run_of(tmp_path / str(n), workers=0, batch_size=1, batches=n, blocked=varying(1)).save() for n in (4000, 20_000)
    ]
    short, long = (len(saved_profile(run)) for run in runs)
    assert long < 1.1 * short


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Twelve launchers of one rank each. Rank 10 is the slow one."""
    run = tmp_path_factory.mktemp("cluster")
    for job in in_step(*(Job(rank=rank, batches=24, blocked=steady(1 + 9 * (rank == 10))) for rank in range(12))):
        Run(run / f"part-{job.rank}", job).save()
    assert looptrace("report", run).returncode == 0
    return run


def ranks_in(trace):
    names = (
        event["args"]["name"]
        for event in json.loads(trace.read_bytes())["traceEvents"]
        if event["name"] == "process_name"
    )
    return {int(name.split()[1]) for name in names}


def test_the_timeline_shows_the_ranks_that_matter_and_export_gives_any_other(cluster):
    shown = ranks_in(cluster / "trace.json")
    assert len(shown) == 8 and {0, 10} <= shown
    other = min(set(range(12)) - shown)
    assert looptrace("export", cluster, "--rank", other, "-o", cluster / "one.json").returncode == 0
    assert ranks_in(cluster / "one.json") == {other}
    assert "has no rank 12. It has ranks 0-11" in flat(looptrace("export", cluster, "--rank", 12).stderr)


def test_the_verdict_needs_only_the_profiles(cluster, tmp_path):
    for profile in cluster.glob(f"*/{PROFILE_FILE}"):
        os.makedirs(part := tmp_path / profile.parent.name)
        shutil.copy(profile, part)
    assert "has no timeline" in flat(looptrace("report", tmp_path).stdout)
    here, there = (json.loads((run / "summary.json").read_bytes()) for run in (tmp_path, cluster))
    assert here["loaders"] == there["loaders"] and here["loaders"][0]["rank"] == 10


def test_ranks_that_are_shared_among_processes_get_the_same_profiles(tmp_path, monkeypatch):
    saved = Run(tmp_path, *in_step(*(Job(rank=rank, batches=12, blocked=steady(rank)) for rank in range(8)))).save()
    monkeypatch.setattr(shares, "_process_count", lambda ranks: 1)
    alone = summarize(profile_run(saved).job)
    (saved / PROFILE_FILE).unlink()
    monkeypatch.setattr(shares, "_process_count", lambda ranks: min(ranks, 2))
    assert summarize(profile_run(saved).job) == alone

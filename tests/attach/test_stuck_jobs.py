"""A job that is stuck is told where, without waiting out --for."""

import signal
import sys

import pytest
from untraced import PLAIN, TORCHRUN, attached, family, place, started, training

pytestmark = [pytest.mark.needs("torch"), pytest.mark.skipif(sys.platform != "linux", reason="it needs /proc")]


def answer(job, tmp_path):
    """The test's own time limit is far less than the watch."""
    return attached(job.pid, "--stall-after", "2s", cwd=tmp_path, seconds="1h")


def test_a_worker_that_is_blocked(tmp_path):
    with training("stuck", "how=lock") as job:
        result = answer(job, tmp_path)
    assert "is waiting for batch 5 of Clips" in result.stdout and "Worker 0 is idle" in result.stdout
    assert f"is on sample 43 of batch 5, at {place('the lock')} in " in result.stdout
    assert "blocked on a lock" in result.stdout
    finding = result.summary["loaders"][0]["findings"][0]
    assert finding["id"] == "worker-stalled"
    assert finding["evidence"].items() >= {"worker_id": 1, "batch": 5, "index": 43}.items()
    assert result.summary["job"]["verdict"].startswith("The job stopped making progress.")
    assert not result.summary["changes"]


def test_a_loop_that_spins_in_its_own_sample(tmp_path):
    with training("stuck", "how=spin", "workers=0") as job:
        said = answer(job, tmp_path).stdout
    assert "is on sample 43 of batch 5 of Clips" in said and "It keeps running" in said and "in compute" in said


def test_which_rank_waits_for_which(tmp_path):
    with training("ranks", "stuck_at=43", launcher=TORCHRUN) as job:
        result = answer(job, tmp_path)
    first, _, second = (line.strip() for line in result.stdout.splitlines() if "(pid" in line)
    assert first.startswith("Rank 1 ") and "is waiting for batch 5" in first
    assert second.startswith("Rank 0 ") and "is in all_reduce after 6 batches" in second
    assert second.endswith("It waits for rank 1.") and "It waits for rank 1." in result.notes


def test_a_worker_that_was_stopped(tmp_path):
    with training("waiting") as job:
        family(job.pid)[1].send_signal(signal.SIGSTOP)
        assert "stopped by a signal or a debugger" in answer(job, tmp_path).stdout


def test_a_job_with_no_loader(tmp_path):
    with started(sys.executable, PLAIN, 10**7, 0) as job:
        assert f"{place('the loading', PLAIN)} in get_batch, blocked on a sleep" in answer(job, tmp_path).stdout


def test_a_job_that_is_only_slow_is_watched_to_the_end(tmp_path):
    with started(sys.executable, PLAIN, 1500, 1500) as job:
        summary = attached(job.pid, cwd=tmp_path, seconds=5).summary
    assert summary["seconds"] >= 5

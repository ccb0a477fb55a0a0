import os
import re
import signal
import subprocess
from types import SimpleNamespace

import pytest
from running import LOOPTRACE, SCRIPTS, Result, eventually, looptrace, untraced

pytestmark = pytest.mark.needs("torch")


@pytest.fixture(scope="module")
def hang(tmp_path_factory):
    """What could be seen of a deadlocked job while it ran, and after Ctrl-C."""
    folder = tmp_path_factory.mktemp("deadlock")
    log = folder / "stderr"
    command = [*LOOPTRACE, "run", "-o", "run", "--stall-after", "2s", SCRIPTS / "deadlock.py"]
    with log.open("w") as stderr, subprocess.Popen(command, cwd=folder, stderr=stderr, start_new_session=True) as job:
        try:
            eventually(lambda: "in <module>" in log.read_text())
            seen = SimpleNamespace(warning=log.read_text(), top=looptrace("top", cwd=folder))
            seen.report = looptrace("report", cwd=folder)
            seen.was_running = job.poll() is None
        finally:
            os.killpg(job.pid, signal.SIGTERM)
    seen.run = Result(job.returncode, "", log.read_text(), folder / "run")
    return seen


def test_a_stall_is_reported_while_the_job_runs(hang):
    assert hang.was_running
    assert re.search(
        r"worker 0 \(pid \d+\) of Locked \(deadlock.py:\d+\) has been in sample 41 for \d+ s, blocked on a lock",
        hang.warning,
    )
    assert re.findall(r" in (?:Locked\.)?(\S+)\n", hang.warning)[:2] == ["read_index", "__getitem__"]
    assert "probe.py" not in hang.warning


def test_it_is_reported_once_and_kept_with_the_run(hang):
    (stall,) = (stall for process in hang.run.capture.processes for stall in process.stalls)
    assert stall["doing"] == "in sample 41" and "read_index" in stall["stack"][0]
    assert hang.run.status == -signal.SIGTERM


@pytest.mark.parametrize("why", ["stuck", "suspended"])
def test_a_pause_that_is_learnt_of_late_is_not_a_stall(tmp_path, why):
    said = untraced("watching_itself.py", why, cwd=tmp_path).stdout
    assert ("has been in sample 0" in said) == (why == "stuck")


def test_top_shows_what_each_process_is_doing(hang):
    heading, loop, stuck, idle = (" ".join(line.split()) for line in hang.top.stdout.strip().splitlines())
    assert re.match(r"Locked \(deadlock.py:\d+\) epoch 0, batch 9 \d+ samples/s the loop waits \d+%", heading)
    assert re.match(r"loop pid \d+ waiting for a batch", loop)
    assert re.match(r"worker 0 pid \d+ in sample 41 \d+ s blocked on a lock", stuck)
    assert stuck.endswith("deadlock.py:12 in read_index")
    assert re.match(r"worker 1 pid \d+ waiting for work", idle)


def test_a_live_run_can_be_reported_on(hang):
    assert hang.report.status == 0
    assert "it is still going" in " ".join(hang.report.stdout.split())


def test_top_says_when_there_is_nothing_to_watch(hang):
    folder = hang.run.folder.parent
    assert "run is not running on this machine" in looptrace("top", cwd=folder).stderr
    assert "there is no run at absent" in looptrace("top", "absent", cwd=folder).stderr

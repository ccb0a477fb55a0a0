"""A run that is recorded on a local disk, and read from its own folder after that disk has gone."""

import os
import random
import shutil
import signal
import subprocess
import time

import pytest
from running import LOOPTRACE, eventually

from looptrace.format import Kind
from looptrace.format.layout import STAGING_POINTER
from looptrace.launch.folder import RunFolder, is_last_to_end
from looptrace.launch.mirror import Mirror
from looptrace.read import read_run
from looptrace.record.recorder import Recorder


@pytest.fixture(autouse=True)
def local(tmp_path, monkeypatch):
    monkeypatch.setenv("LOOPTRACE_LOCAL_DIR", str(tmp_path / "local"))
    return tmp_path / "local"


@pytest.mark.parametrize("seed", range(6))
def test_the_copy_is_exact_whenever_it_is_updated(tmp_path, seed):
    folder, rng = RunFolder(tmp_path / "run", "test", {}), random.Random(seed)
    home = tmp_path / "run" / "capture"
    recorder, mirror = Recorder(str(folder.capture)), Mirror(folder.capture, home)
    recorder.begin(Kind.WORKER, subject := recorder.subject(name="x"))
    for _ in range(12):
        block = recorder.sample_block(size := rng.choice([1, 40, 3000]), range(size))
        fetch = recorder.begin(Kind.FETCH, subject, 0, 0, block.position)
        for _ in range(size):
            block.stamp()
            recorder.begin(Kind.SPAN, subject).end()
            if rng.random() < 3 / size:
                recorder.note("thread", tid=1, name="x" * rng.randrange(3000))
                mirror.update()
        fetch.end()
    mirror.update()
    [path] = folder.capture.glob("*.ltc")
    assert (home / path.name).read_bytes() == path.read_bytes()


def test_a_job_that_is_killed_whole_keeps_all_but_its_last_seconds(tmp_path, local):
    (tmp_path / "job.py").write_text(
        "import itertools, time, looptrace\n"
        "for step in itertools.count():\n"
        "    with looptrace.span('step'): time.sleep(0.01)\n"
    )
    with subprocess.Popen([*LOOPTRACE, "run", "-o", "run", "job.py"], cwd=tmp_path, start_new_session=True) as job:
        try:
            eventually(lambda: any(b'"step"' in path.read_bytes() for path in tmp_path.glob("run/capture/*.ltc")))
            time.sleep(2.5)
        finally:
            os.killpg(job.pid, signal.SIGKILL)
    recorded = read_run(tmp_path / "run").spans.height
    shutil.rmtree(local)
    assert recorded >= read_run(tmp_path / "run").spans.height > recorded / 4


def test_a_part_on_another_machine_counts_as_running_though_its_lock_is_not_seen(tmp_path):
    ours, theirs = (RunFolder(tmp_path / "run", "test", {}, f"part-{n}") for n in (0, 1))
    theirs.release()
    (pointer := theirs.path / "capture" / STAGING_POINTER).write_text("/a disk of theirs")
    ours.release()
    assert not is_last_to_end(tmp_path / "run")
    os.utime(pointer, (0, 0))
    assert is_last_to_end(tmp_path / "run") and not is_last_to_end(tmp_path / "run")


def test_a_part_that_begins_after_the_others_have_ended_reports_again(tmp_path):
    for part in ("part-0", "part-1"):
        RunFolder(tmp_path / "run", "test", {}, part).release()
        assert is_last_to_end(tmp_path / "run")

"""The job's files, disk, system calls and exit status are as they would be without looptrace."""

import os
import signal
import subprocess
import sys

import psutil
import pytest
from running import LOOPTRACE, eventually, execute, in_namespace, looptrace, succeeded, traced

MANY_BATCHES = "import looptrace\nfor _ in looptrace.watch([[1, 2]] * 60_000): pass\n"


@pytest.mark.needs("torch")
@pytest.mark.parametrize("who", ["loop", "thread", "shards", "workers", "handler", "rank", "prefetched"])
def test_stopping_leaves_no_file_half_written(tmp_path, who):
    run = traced("saving.py", who, cwd=tmp_path, flags=["--stop-after", "1.1s"])
    assert run.summary["stopped"] and run.summary["flaws"] == []
    assert {path.read_text() for path in tmp_path.glob("*.saved")} == {"part\n" * 4}


@pytest.mark.needs("torch")
def test_a_stall_is_reported_with_its_stack_and_no_call_is_cut_short(tmp_path):
    (tmp_path / "job.py").write_text(
        "import ctypes, torch\n"
        "class Remote:\n"
        "    def __len__(self): return 1\n"
        "    def __getitem__(self, index): return ctypes.CDLL(None).poll(None, 0, 3000)\n"
        "print(list(torch.utils.data.DataLoader(Remote(), None, num_workers=1, multiprocessing_context='fork')))"
    )
    run = succeeded(looptrace("run", "-o", "run", "--stall-after", "0.5s", "job.py", cwd=tmp_path))
    assert run.stdout == "[0]\n" and "line 4 in" in run.stderr


def test_the_job_can_still_save_to_a_small_disk_after_its_block(tmp_path):
    (tmp_path / "disk").mkdir()
    (tmp_path / "job.py").write_text(
        "import looptrace\n"
        "with looptrace.trace('disk/run') as run:\n"
        "    for _ in looptrace.watch([[1, 2]] * 200_000): pass\n"
        "open('disk/last.pt', 'wb').write(bytes(17_000_000))\n"
        "print(run.summary['loaders'][0]['batches'])"
    )
    done = execute(in_namespace("mount -t tmpfs -o size=20m none disk", [sys.executable, "job.py"]), tmp_path)
    assert (done.status, done.stdout) == (0, "200000\n")
    assert "twentieth of the disk's free space" in (said := " ".join(done.stderr.split())) and "was left out" in said


def test_the_status_is_the_jobs_if_the_report_is_killed_and_nothing_is_left(tmp_path):
    (tmp_path / "job.py").write_text(MANY_BATCHES + "raise SystemExit(3)")
    command = [*LOOPTRACE, "run", "-o", "run", "job.py"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as launcher:
        eventually((tmp_path / "run" / "summary.json").exists)
        [reporter] = psutil.Process(launcher.pid).children()
        reporter.send_signal(signal.SIGKILL)
        assert "killed by SIGKILL" in launcher.communicate()[1] and launcher.returncode == 3
    assert set(os.listdir(tmp_path / "run")) <= {"capture", "profile.msgpack", "summary.json", "report.html"}


@pytest.mark.parametrize("form", ["parquet", "chrome"])
def test_an_export_to_a_full_disk_is_one_line_and_leaves_nothing(tmp_path, form):
    (tmp_path / "disk").mkdir()
    (tmp_path / "job.py").write_text(MANY_BATCHES.replace("60_000", "20_000"))
    succeeded(looptrace("run", "-o", "run", "job.py", cwd=tmp_path))
    export = [*LOOPTRACE, "export", "run", "--format", form, "-o", "disk/out"]
    done = execute(in_namespace("mount -t tmpfs -o size=200k none disk", export, "ls -A disk"), tmp_path)
    [line] = (line for line in done.stderr.splitlines() if not line.endswith("..."))
    assert (done.status, done.stdout) == (2, "") and line.endswith("No space left on device")

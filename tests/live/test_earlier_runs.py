"""No earlier run is lost to a job that failed, or to a name that looptrace chose."""

import json
import os
import signal
import subprocess
import sys

import pytest
from running import LOOPTRACE, eventually, execute, looptrace, succeeded

from looptrace.format import OUTPUTS, PROFILE_FILE

JOB = """
import contextlib, sys, time, looptrace
with looptrace.trace(*sys.argv[3:]) if sys.argv[2:3] == ["block"] else contextlib.nullcontext():
    if sys.argv[1] == "typo":
        raise ImportError
    if sys.argv[1] == "hangs":
        open("hanging", "w").close()
        time.sleep(600)
    list(looptrace.watch(type(sys.argv[1], (list,), {})([[1, 2]] * 20)))
"""


@pytest.fixture
def here(tmp_path):
    (tmp_path / "job.py").write_text(JOB)
    return tmp_path


def titles(folder):
    return sorted(loader["name"].split()[0] for loader in json.loads((folder / "summary.json").read_text())["loaders"])


def files(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def ranks(count, *words, cwd, **more):
    """They run at once, as the parts of a job do."""
    size = {"SLURM_JOB_ID": "77", "SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": str(count), **more}
    environments = ({**os.environ, **size, "SLURM_PROCID": str(rank)} for rank in range(count))
    return [each.wait() for each in [subprocess.Popen(words, cwd=cwd, env=env) for env in environments]]


@pytest.mark.parametrize(
    "command", [[*LOOPTRACE, "run", "-o", "run", "job.py", "typo"], [sys.executable, "job.py", "typo", "block", "run"]]
)
def test_a_job_with_no_batch_leaves_the_earlier_run_in_its_place(here, command):
    succeeded(looptrace("run", "-o", "run", "job.py", "Aardvark", cwd=here))
    succeeded(looptrace("export", cwd=here))
    before = files(here / "run")
    failed = execute(command, here)
    assert failed.status == 1 and "the earlier run stays in run. This one is in run/no-batch-1" in failed.stderr
    assert before.items() <= files(here / "run").items() and titles(here / "run" / "no-batch-1") == []


def test_a_run_is_replaced_whole_and_the_users_files_stay(here):
    succeeded(looptrace("run", "-o", "run", "job.py", "Aardvark", cwd=here))
    for form in (["parquet"], ["chrome", "--from", "0.001s"], ["markdown", "-o", "run"]):
        succeeded(looptrace("export", "--format", *form, cwd=here))
    looptrace("run", "-o", "run", "job.py", "typo", cwd=here)
    (here / "run" / "merged.json").write_text("mine")
    succeeded(looptrace("run", "-o", "run", "job.py", "Zebra", cwd=here))
    assert set(os.listdir(here / "run")) == {"capture", "merged.json", PROFILE_FILE, *OUTPUTS}
    assert titles(here / "run") == ["Zebra"] and not any(b"Aardvark" in data for data in files(here / "run").values())


def test_it_survives_a_launcher_that_is_killed_and_then_a_typo(here):
    succeeded(looptrace("run", "-o", "run", "job.py", "Aardvark", cwd=here))
    with subprocess.Popen([*LOOPTRACE, "run", "-o", "run", "job.py", "hangs"], cwd=here, start_new_session=True) as job:
        eventually((here / "hanging").exists)
        os.killpg(job.pid, signal.SIGKILL)
    assert titles(here / "run" / "looptrace-set-aside") == ["Aardvark"]
    looptrace("run", "-o", "run", "job.py", "typo", cwd=here)
    assert titles(here / "run") == ["Aardvark"]


def test_a_job_of_several_launchers_is_kept_or_replaced_as_one(here):
    def parts():
        return [path.name for path in sorted((here / "run").glob("part-*"))]

    command = *LOOPTRACE, "run", "-o", "run", "job.py"
    assert ranks(3, *command, "Aardvark", cwd=here) == [0] * 3
    before = {path: data for path, data in files(here / "run").items() if path.suffix == ".ltc"}
    assert ranks(2, *command, "typo", cwd=here) == [1] * 2
    assert before.items() <= files(here / "run").items()
    assert ranks(2, *command, "Zebra", cwd=here) == [0] * 2
    assert parts() == ["part-0", "part-1"] and not any(b"Aardvark" in data for data in files(here / "run").values())


@pytest.mark.parametrize("again", [{}, {"SLURM_RESTART_COUNT": "1"}])
def test_a_folder_named_after_a_slurm_job_is_never_used_twice(here, again):
    ranks(2, sys.executable, "job.py", "Aardvark", "block", cwd=here)
    ranks(2, sys.executable, "job.py", "Zebra", "block", cwd=here, **again)
    runs = sorted((here / "looptrace-runs").iterdir())
    assert [[titles(part) for part in run.glob("part-*")] for run in runs] == [[["Aardvark"]] * 2, [["Zebra"]] * 2]

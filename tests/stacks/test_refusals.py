"""Turning stacks off, and a system that refuses them."""

import os
import shutil
import sys

import pytest
import pythons
from running import LOOPTRACE, execute, in_namespace, looptrace, succeeded
from sampling import SCRIPTS, at, commonest, sampled

from looptrace.read.stack_stages import staged

NAPPING = [sys.executable, SCRIPTS / "napping.py"]


def assert_has_no_stacks(run):
    assert run.capture.stacks.height == run.capture.frames.height == staged(run.capture).height == 0
    assert {"stage", "file", "inside", "slow"} <= set(staged(run.capture).columns)
    assert run.capture.problems == [] and (run.folder / "report.html").exists()


def test_a_block_has_stacks(tmp_path):
    run = succeeded(execute([*NAPPING, "{}"], tmp_path))
    assert commonest(at(staged(run.capture), "napping.py", "nap"), "stage") == "setup"


@pytest.mark.parametrize("way_in", ["run", "trace"])
def test_they_can_be_turned_off(tmp_path, way_in):
    if way_in == "run":
        run = sampled("napping.py", cwd=tmp_path, flags=["--no-stacks"])
    else:
        run = succeeded(execute([*NAPPING, '{"stacks": false}'], tmp_path))
    assert_has_no_stacks(run)
    assert run.capture.no_stacks is None
    assert "recorded without them" in looptrace("export", "run", "--format", "speedscope", cwd=tmp_path).stderr


@pytest.mark.needs("setpriv")
def test_a_job_that_may_not_be_read(tmp_path):
    """Only a process with CAP_SYS_PTRACE may read a program whose file it may not read."""
    unprivileged = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.getuid() == 0 else []
    shutil.copy(os.path.realpath(sys.executable), tmp_path / "python")
    (tmp_path / "python").chmod(0o111)
    job = ["--", tmp_path / "python", SCRIPTS / "napping.py"]
    if execute([*unprivileged, job[1], "-c", ""], tmp_path, {"PYTHONHOME": sys.base_prefix}).status:
        pytest.skip("this Python cannot be run from a copy")
    run = succeeded(
        execute([*unprivileged, *LOOPTRACE, "run", "-o", "run", *job], tmp_path, {"PYTHONHOME": sys.base_prefix})
    )
    assert_has_no_stacks(run)
    assert "does not let looptrace read the job's memory" in run.capture.no_stacks


def test_without_proc(tmp_path):
    run = succeeded(execute(in_namespace("mount -t tmpfs none /proc", [*NAPPING, "{}"]), tmp_path))
    assert_has_no_stacks(run)
    assert "/proc" in run.capture.no_stacks


def test_a_python_that_is_too_old(tmp_path):
    run = sampled("napping.py", cwd=tmp_path, interpreter=pythons.find("3.9") or pytest.skip("no Python 3.9"))
    assert_has_no_stacks(run)
    assert "older than 3.10" in run.capture.no_stacks


def test_a_shell_that_becomes_python_is_followed_and_nothing_is_noted(tmp_path):
    command = ["sh", "-c", 'sleep 1.2; exec "$@"', "sh", *NAPPING]
    run = succeeded(looptrace("run", "-o", "run", "--", *command, cwd=tmp_path))
    assert at(staged(run.capture), "napping.py", "nap").height and run.capture.no_stacks is None

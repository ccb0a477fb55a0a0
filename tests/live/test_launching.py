"""`looptrace run` on jobs that have no loader, and so start quickly."""

import os
import subprocess
import sys

import pytest
from running import LOOPTRACE, eventually, execute, looptrace

ECHO = "import sys; print(sys.argv[1:], sys.stdin.read(), __name__); sys.exit(3)"


@pytest.fixture
def here(tmp_path):
    (tmp_path / "job.py").write_text(ECHO)
    return tmp_path


def refusal(*words, cwd):
    result = looptrace(*words, cwd=cwd)
    assert (result.status, result.stdout) == (2, "")
    assert "Traceback" not in result.stderr
    return result.stderr


@pytest.mark.parametrize("job", [["job.py"], ["-m", "job"], ["--", sys.executable, "job.py"]])
def test_the_job_owns_its_arguments_input_output_and_status(here, job):
    result = looptrace("run", *job, "-o", "x", "--", "--help", cwd=here, input="typed")
    assert (result.status, result.stdout) == (3, "['-o', 'x', '--', '--help'] typed __main__\n")
    assert "failed with status 3 before it iterated a DataLoader" in " ".join(result.stderr.split())
    assert (here / "looptrace-runs" / "job-0001" / "summary.json").exists()


def test_the_jobs_own_sitecustomize_still_runs(here):
    (here / "site").mkdir()
    (here / "site" / "sitecustomize.py").write_text("MINE = True")
    code = "import sys; print(sys.modules['sitecustomize'].MINE, sys.path, sorted(sys.modules.keys() & {'json', 're'}))"
    command, env = [sys.executable, "-c", code], {"PYTHONPATH": str(here / "site")}
    assert looptrace("run", "--", *command, cwd=here, env=env).stdout == execute(command, here, env).stdout != ""


def test_a_python_of_another_environment_is_traced_without_seeing_our_packages(here):
    execute([sys.executable, "-m", "venv", "--without-pip", "bare"], here)
    code = "import importlib.util, looptrace\nwith looptrace.span('x'): print(importlib.util.find_spec('psutil'))"
    result = looptrace("run", "-o", "run", "--", here / "bare/bin/python", "-c", code, cwd=here)
    assert result.stdout == "None\n"
    assert result.capture.spans["name"].to_list() == ["x"]


@pytest.mark.needs("nohup")
def test_a_signal_that_was_ignored_stays_ignored(here):
    code = "import signal; print(signal.getsignal(signal.SIGHUP).name, signal.pthread_sigmask(signal.SIG_BLOCK, []))"
    result = execute(["nohup", *LOOPTRACE, "run", "--", sys.executable, "-c", code], here)
    assert result.stdout == "SIG_IGN set()\n"


def test_a_run_inside_a_run_gets_its_own_job(here):
    (here / "job.py").write_text("import looptrace\nwith looptrace.span('x'): pass")
    result = looptrace("run", "-o", "outer", "--", *LOOPTRACE, "run", "-o", "run", "job.py", cwd=here)
    assert result.status == 0
    assert result.capture.spans["name"].to_list() == ["x"]


def test_a_rank_started_from_inside_a_block_joins_its_run(here):
    """As under Lightning, whose first process runs the script again for each other rank."""
    (here / "job.py").write_text(
        "import looptrace, os, subprocess, sys\n"
        "with looptrace.trace('run'), looptrace.span(os.environ.get('RANK', 'first')):\n"
        "    if 'RANK' not in os.environ:\n"
        "        subprocess.check_call([sys.executable, __file__], env=dict(os.environ, RANK='1', WORLD_SIZE='2'))"
    )
    result = execute([sys.executable, "job.py"], here, {"LOOPTRACE_LOCAL_DIR": str(here / "local")})
    assert result.status == 0, result.stderr
    assert [event["name"] for event in result.events("span")] == ["first", "1"]
    assert os.listdir(here / "local") == []


def test_the_job_goes_on_when_recording_cannot(here):
    (here / "job.py").write_text(
        "import looptrace, resource\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))\n"
        "for _ in range(1000):\n"
        "    with looptrace.span('x'): pass\n"
        "print('finished')"
    )
    result = looptrace("run", "-o", "run", "job.py", cwd=here)
    assert (result.status, result.stdout) == (0, "finished\n")
    assert "Recording stopped early" in result.notes
    assert 0 < result.capture.spans.height < 1000


def test_secrets_on_the_command_line_are_not_recorded(here):
    result = looptrace("run", "-o", "run", "job.py", "--api-key", "k", "hf_token=t", "lr=1", cwd=here, input="")
    assert result.summary["command"][2:] == ["--api-key", "***", "hf_token=***", "lr=1"]


def test_an_earlier_run_is_replaced_and_the_users_files_beside_it_are_kept(here):
    looptrace("run", "-o", "run", "job.py", cwd=here, input="")
    mine = [here / "run" / "notes.txt", here / "run" / "capture" / "mine.ltc"]
    for path in mine:
        path.write_text("mine")
    result = looptrace("run", "-o", "run", "job.py", "--second", cwd=here, input="")
    assert result.summary["command"][-1] == "--second"
    assert [path.read_text() for path in mine] == ["mine", "mine"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["run"], "Name what to run"),
        (["run", "absent.py"], "cannot find the script absent.py"),
        (["run", "--", "absent-command"], "cannot run absent-command"),
        (["run", "--stop-after", "soon", "job.py"], "'soon' is not a limit"),
        (["run", "-o", "job.py", "job.py"], "job.py is a file"),
        (["run", "-o", "job.py/below", "job.py"], "cannot write a run to job.py/below"),
        (["run", "-o", ".", "job.py"], "is not a looptrace run (it holds job.py)"),
        (["report"], "no run has been recorded"),
        (["report", "absent"], "there is no run at absent"),
        (["report", "."], "is not a looptrace run"),
    ],
)
def test_bad_input_gets_one_clear_message_and_changes_nothing(here, words, message):
    assert message in refusal(*words, cwd=here)
    assert os.listdir(here) == ["job.py"]


def test_a_folder_in_use_does_not_stop_the_job(here):
    result = looptrace("run", "-o", "run", "--", *LOOPTRACE, "run", "-o", "run", "job.py", cwd=here, input="")
    assert result.status == 3
    assert "another job is still recording into run. Recording into looptrace-runs/job-0001" in flat(result.stderr)
    assert (here / "looptrace-runs" / "job-0001" / "summary.json").exists()


def test_launchers_that_take_one_name_both_record(here):
    rank = {"RANK": "0", "WORLD_SIZE": "2"}
    result = looptrace("run", "-o", "run", "--", *LOOPTRACE, "run", "-o", "run", "job.py", cwd=here, input="", env=rank)
    assert result.status == 3 and len(result.capture.launches) == 2


@pytest.mark.parametrize("folder", ["job.py", "job.py/below", "."])
def test_a_queued_job_is_not_refused_over_its_folder(here, folder):
    result = looptrace("run", "-o", folder, "job.py", cwd=here, input="", env={"SLURM_JOB_ID": "7"})
    assert result.status == 3 and "Recording into looptrace-runs/job-0001 instead" in flat(result.stderr)
    assert (here / "job.py").read_text() == ECHO


def test_no_report_only_records(here):
    result = looptrace("run", "--no-report", "-o", "run", "job.py", cwd=here, input="")
    assert result.status == 3 and os.listdir(result.folder) == ["capture"] and "looptrace report run" in result.stderr
    assert looptrace("report", cwd=here).status == 0 and result.summary["exit_status"] == 3


def test_each_launcher_reduces_its_own_part_and_leaves_the_report_to_the_last(here):
    def start(rank):
        environment = {**os.environ, "RANK": str(rank), "WORLD_SIZE": "2"}
        command = [*LOOPTRACE, "run", "-o", "run", "job.py"]
        return subprocess.Popen(command, cwd=here, env=environment, stdin=subprocess.PIPE)

    first, last = start(0), start(1)
    eventually(lambda: all(list(here.glob(f"run/part-{rank}/capture/*.ltc")) for rank in (0, 1)))
    first.communicate()
    assert (here / "run/part-0/profile.msgpack").exists() and not (here / "run/summary.json").exists()
    saved = (here / "run/part-0/profile.msgpack").stat().st_mtime_ns
    last.communicate()
    assert (here / "run/summary.json").exists() and (here / "run/part-0/profile.msgpack").stat().st_mtime_ns == saved


def flat(text):
    return " ".join(text.split())

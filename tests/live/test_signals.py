import contextlib
import json
import os
import pty
import signal
import subprocess
import sys

import psutil
import pytest
from running import LOOPTRACE, SCRIPTS, eventually, execute, looptrace, on_python_path

COMMAND = [*LOOPTRACE, "run", "-o", "run", str(SCRIPTS / "listening.py")]
FAMILY = [*COMMAND[:-1], str(SCRIPTS / "family.py")]
FATAL = [f"SIG{name}" for name in ("INT", "TERM", "HUP", "QUIT", "USR1", "USR2", "ALRM", "XCPU", "ABRT", "PROF")]
FATAL += ["SIGRTMIN"] * hasattr(signal, "SIGRTMIN")


@pytest.fixture
def start(tmp_path):
    """Starts the job in a session of its own. Returns its launcher, and the processes that its first line names."""
    launchers, named = [], []

    def start(command=COMMAND, **options):
        launchers.append(
            subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, start_new_session=True, **options)
        )
        processes = {name: psutil.Process(pid) for name, pid in json.loads(launchers[-1].stdout.readline()).items()}
        named.extend(processes.values())
        return launchers[-1], processes

    yield start
    for process in named:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    for launcher in launchers:
        launcher.kill()
        launcher.communicate()


def heard(launcher, folder):
    signals = json.loads(launcher.stdout.readline())["heard"]
    assert launcher.wait() == 5
    assert (folder / "run" / "summary.json").exists()
    return signals


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_each_signal_to_the_launcher_or_its_group_arrives_exactly_once(start, tmp_path, send):
    launcher, _ = start([*COMMAND, *FATAL])
    for name in FATAL:
        send(launcher.pid, signal.Signals[name])
    assert sorted(heard(launcher, tmp_path)) == sorted(FATAL)


@pytest.mark.needs("setsid")
def test_ctrl_c_at_a_terminal_arrives_exactly_once(tmp_path):
    keyboard, terminal = pty.openpty()
    command = ["setsid", "--ctty", "--wait", *COMMAND]
    with subprocess.Popen(command, cwd=tmp_path, stdin=terminal, stdout=subprocess.PIPE) as launcher:
        launcher.stdout.readline()
        os.write(keyboard, b"\x03")
        assert heard(launcher, tmp_path) == ["SIGINT"]
    os.close(keyboard)
    os.close(terminal)


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_signal_that_kills_the_job_reaches_its_orphans_once_and_spares_a_detached_helper(start, send):
    launcher, family = start(FAMILY)
    send(launcher.pid, signal.SIGALRM)
    assert launcher.wait() == -signal.SIGALRM
    eventually(lambda: has_ended(family["child"]) and has_ended(family["rank"]))
    assert not has_ended(family["helper"])
    family["helper"].kill()
    assert sorted(json.loads(line)["heard"] for line in launcher.stdout) == ["child", "rank"]


def test_killing_the_launcher_kills_the_whole_job_and_loses_nothing(start, tmp_path):
    launcher, family = start(FAMILY)
    launcher.kill()
    eventually(lambda: all(map(has_ended, family.values())))
    run = looptrace("report", cwd=tmp_path)
    assert "its launcher was killed" in run.notes
    assert [event["name"] for event in run.events("span")] == ["training"]


def test_a_block_whose_watcher_is_killed_still_gets_its_report(tmp_path):
    code = "import looptrace, psutil\nwith looptrace.trace('run'), looptrace.span('x'):\n"
    code += "    psutil.Process().children()[0].kill()"
    run = execute([sys.executable, "-c", code], tmp_path)
    assert run.status == 0 and "Report:" in run.stderr
    assert [event["name"] for event in run.events("span")] == ["x"]


def test_a_signal_to_the_group_just_before_the_job_starts_is_not_lost(tmp_path):
    # The launcher asks for the machine's name between taking over its signals and starting the job.
    (tmp_path / "sitecustomize.py").write_text(
        "import os, platform, signal, sys\n"
        "def machine(): os.killpg(0, signal.SIGTERM); platform.machine = str\n"
        "sys.addaudithook(lambda event, _: event == 'os.fork' and setattr(platform, 'machine', machine))"
    )
    command = [*LOOPTRACE, "run", "--", "sleep", "60"]
    assert execute(command, tmp_path, on_python_path(tmp_path), start_new_session=True).status == -signal.SIGTERM


def test_a_signal_during_the_report_interrupts_it_and_the_status_is_still_the_jobs(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import os, signal, sys\n"
        "def hook(event, arguments):\n"
        "    if event == 'os.rename' and 'report.html' in str(arguments):\n"
        "        os.kill(os.getppid(), signal.SIGTERM)  # the launcher, whose child writes the report\n"
        "        signal.pause()\n"
        "sys.addaudithook(hook)"
    )
    run = looptrace("run", "-o", "run", "--", "sh", "-c", "exit 3", cwd=tmp_path, env=on_python_path(tmp_path))
    assert run.status == 3
    assert run.stderr.endswith("looptrace: interrupted; `looptrace report run` will finish the report\n")
    assert sorted(path.name for path in run.folder.glob("[!.]*")) == ["capture", "profile.msgpack", "summary.json"]


@pytest.mark.parametrize("redirection", ["2>&-", "2>&1 >&3 | true"])
def test_a_stderr_that_is_closed_or_unread_changes_nothing(tmp_path, redirection):
    script = f'exec 3>&1; {{ "$@"; echo $?; }} {redirection}'
    run = execute(["sh", "-c", script, "sh", *LOOPTRACE, "run", "-o", "run", "--", "sh", "-c", "exit 3"], tmp_path)
    assert run.stdout == "3\n"
    assert run.summary["exit_status"] == 3

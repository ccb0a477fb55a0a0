import json
import os
import pty
import signal
import subprocess

import psutil
import pytest
from running import LOOPTRACE, SCRIPTS, eventually

COMMAND = [*LOOPTRACE, "run", "-o", "run", str(SCRIPTS / "listening.py")]


@pytest.fixture
def start(tmp_path):
    """Starts the job in a session of its own, and returns its launcher and its pid once it is listening."""
    launchers = []

    def start(command=COMMAND, **options):
        launchers.append(
            subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, start_new_session=True, **options)
        )
        return launchers[-1], json.loads(launchers[-1].stdout.readline())["pid"]

    yield start
    for launcher in launchers:
        launcher.kill()
        launcher.communicate()


def heard(launcher, folder):
    signals = json.loads(launcher.stdout.readline())["heard"]
    assert launcher.wait() == 5
    assert (folder / "run" / "summary.json").exists()
    return signals


@pytest.mark.parametrize(
    ("send", "name"), [(os.kill, "SIGINT"), (os.kill, "SIGTERM"), (os.kill, "SIGUSR1"), (os.killpg, "SIGTERM")]
)
def test_a_signal_to_the_launcher_or_its_group_arrives_exactly_once(start, tmp_path, send, name):
    launcher, _ = start()
    send(launcher.pid, signal.Signals[name])
    assert heard(launcher, tmp_path) == [name]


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


def test_killing_the_launcher_kills_the_job(start):
    launcher, pid = start()
    job = psutil.Process(pid)
    launcher.kill()

    def has_ended():
        try:
            return job.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    assert eventually(has_ended)

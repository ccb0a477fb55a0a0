"""At a real terminal, under an interactive shell."""

import os
import pty
import select
import shlex
import subprocess
import time

import pytest
from running import LOOPTRACE, SCRIPTS, Result, eventually
from versions import SEES_POOLS

pytestmark = pytest.mark.needs("setsid", "bash", "nvidia.dali")

RUN = shlex.join([*LOOPTRACE, "run", "-o", "run", "--stall-after", "1s"])
SCRIPT = shlex.quote(str(SCRIPTS / "debugged.py"))


class Terminal:
    def __init__(self, keyboard, folder):
        self._keyboard, self._folder, self._seen, self.screen = keyboard, folder, 0, ""

    def type(self, keys, until):
        os.write(self._keyboard, keys.encode())

        def has_appeared():
            while select.select([self._keyboard], [], [], 0)[0]:
                self.screen += os.read(self._keyboard, 4096).decode(errors="replace")
            return until in self.screen[self._seen :]

        eventually(has_appeared)
        self._seen = self.screen.index(until, self._seen) + len(until)

    def result(self):
        self.type("", until="Report:")
        self.type("echo status=$?.\n", until="status=0.")
        assert "total 780" in self.screen
        return Result(0, self.screen, "", self._folder / "run")


@pytest.fixture
def terminal(tmp_path):
    keyboard, device = pty.openpty()
    command, env = ["setsid", "--ctty", "bash", "--norc", "-i"], {**os.environ, "HISTFILE": os.devnull}
    with subprocess.Popen(command, cwd=tmp_path, env=env, stdin=device, stdout=device, stderr=device):
        os.close(device)
        yield Terminal(keyboard, tmp_path)
        os.close(keyboard)  # hangs up


def assert_the_pause_is_not_blamed(run, how):
    assert "has been in sample" not in run.stdout
    assert f"The loop was {how} for at least" in run.notes
    (loader,) = run.summary["loaders"]
    assert [finding["id"] for finding in loader["findings"]] == ["unknown"]
    assert "the job stood still" in loader["verdict"]


def test_sitting_at_a_breakpoint_is_neither_a_stall_nor_a_slow_sample(terminal):
    terminal.type(f"{RUN} {SCRIPT} breakpoint\n", until="(Pdb) ")
    time.sleep(2)
    terminal.type("p info.idx_in_epoch + 100\n", until="120")
    terminal.type("continue\n", until="total")
    assert_the_pause_is_not_blamed(terminal.result(), "in a debugger")


def test_the_job_can_be_pdb_itself(terminal):
    terminal.type(f"{RUN} -m pdb {SCRIPT}\n", until="(Pdb) ")
    terminal.type("continue\n", until="will be restarted")
    terminal.type("quit\n", until="")
    run = terminal.result()
    assert run.summary["loaders"][0]["batches"] == 20
    assert [note for note in run.summary["notes"] if SEES_POOLS or "DALI's threads" not in note] == []


def test_ctrl_z_and_fg(terminal):
    terminal.type(f"{RUN} {SCRIPT} suspend\n", until="halfway")
    terminal.type("\x1a", until="Stopped")
    time.sleep(2)
    terminal.type("fg\n", until="total")
    assert_the_pause_is_not_blamed(terminal.result(), "suspended")

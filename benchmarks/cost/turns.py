"""Runs one job under several tools, which take turns with the machine, so that its drift cancels out.

A turn costs the CPU time of the whole process tree, the tool's own processes included. Unlike wall time, that leaves
out whatever else the machine ran. What a turn costs also depends on whose turn came before it, so the order is drawn
afresh each time.
"""

import contextlib
import math
import os
import random
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import psutil
from jobs import PLAIN, STEADY_ENVIRONMENT, TWIN, UNTRACED

from looptrace.read import Capture, read_run

_BIN, _JOBS = Path(sys.executable).parent, Path(__file__).with_name("jobs.py")
TOOLS: dict[str, list[str | Path]] = {
    UNTRACED: [sys.executable],
    TWIN: [sys.executable],
    "looptrace": [sys.executable, "-m", "looptrace", "run", "-o", "run"],
    PLAIN: [sys.executable, "-m", "looptrace", "run", "--no-native", "-o", "run"],
    "viztracer": [_BIN / "viztracer", "--quiet", "-o", "trace.json", "--"],
    "py-spy": [_BIN / "py-spy", "record", "--nonblocking", "-s", "-f", "raw", "-o", "trace.json", "--", sys.executable],
}
_WITH_A_LAUNCHER = ("looptrace", PLAIN, "py-spy")


class Turn(NamedTuple):
    """In seconds, for each of the job's units: a sample, a batch or an epoch."""

    cpu: float
    wall: float
    outside: float
    """The part of `cpu` that a tool spent in a process of its own."""


def cpu_time(process: psutil.Process) -> float:
    """Of its threads, to the nanosecond, and of the children that it has reaped, to the tick."""
    clock = ~process.pid << 3 | 2  # what clock_getcpuclockid() returns
    times = process.cpu_times()
    return time.clock_gettime(clock) + times.children_user + times.children_system


class Player:
    """A job under one tool. Between its turns all its processes are stopped, the tool's own included."""

    def __init__(self, tool: str, job: Sequence[str], folder: Path) -> None:
        self.tool, self.folder = tool, folder
        self.spent = self.spent_outside = 0.0
        """CPU time until the end of its last turn: in all, and in the tool's own process."""
        self.process = subprocess.Popen(
            [*TOOLS[tool], _JOBS, *job],
            cwd=folder,
            env={**os.environ, "XDG_CACHE_HOME": str(folder), **STEADY_ENVIRONMENT},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
            bufsize=0,
        )

    def begin_turn(self) -> None:
        assert self.process.stdin
        self._signal(signal.SIGCONT)
        self.process.stdin.write(b"\n")

    def turn(self, stop: bool = True) -> Turn:
        self.begin_turn()
        for line in self.process.stdout or ():
            if line.startswith(b"turn "):
                if stop:
                    self._signal(signal.SIGSTOP)
                units, seconds = map(float, line.split()[1:])
                before, self.spent = self.spent, self._cpu_time()
                outside, self.spent_outside = self.spent_outside, self._cpu_time_outside()
                return Turn((self.spent - before) / units, seconds / units, (self.spent_outside - outside) / units)
        sys.exit(f"the job failed under {self.tool}: {self.process.args}")

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.communicate()

    def _family(self) -> list[psutil.Process]:
        return [leader := psutil.Process(self.process.pid), *leader.children(recursive=True)]

    def _cpu_time(self) -> float:
        seconds = 0.0
        for process in self._family():
            with contextlib.suppress(psutil.NoSuchProcess, OSError):
                seconds += cpu_time(process)
        return seconds

    def _cpu_time_outside(self) -> float:
        return cpu_time(psutil.Process(self.process.pid)) if self.tool in _WITH_A_LAUNCHER else 0.0

    def _signal(self, number: int) -> None:
        # py-spy must not see its job stop, so it is the first to be stopped and the last to go on.
        family = self._family()
        for process in family if number == signal.SIGSTOP else reversed(family):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(number)


@contextlib.contextmanager
def playing(tool: str, job: Sequence[str]) -> Iterator[Player]:
    with tempfile.TemporaryDirectory() as folder:
        player = Player(tool, job, Path(folder))
        try:
            yield player
        finally:
            player.kill()


class Added(NamedTuple):
    seconds: float
    share: float
    """Both of CPU time."""
    wall_share: float
    outside: float
    """The part of `seconds` that the tool spent in a process of its own."""


def _in_drawn_orders(players: list[Player], turns: int) -> Iterator[list[Player]]:
    """No job has two turns running, since it would find its caches warm."""
    order = players
    for _ in range(turns):
        last = order[-1]
        while (order := random.sample(players, len(players)))[0] is last:
            pass
        yield order


def one_round(
    tools: Sequence[str], job: Sequence[str], turns: int, check: Callable[[Capture], bool]
) -> dict[str, Added]:
    """New processes for each tool. All turns count, since a tool may do its work in bursts."""
    with contextlib.ExitStack() as stack:
        players = []
        # The order of starting is drawn too, since in a fixed order the last job forked faster.
        for tool in random.sample((*tools, UNTRACED), len(tools) + 1):
            players.append(stack.enter_context(playing(tool, job)))
            for _ in range(math.ceil(turns / 10)):  # to warm up
                players[-1].turn()
        times = [{player.tool: player.turn() for player in order} for order in _in_drawn_orders(players, turns)]
        if not check(read_run(next(player for player in players if player.tool == tools[0]).folder / "run")):
            sys.exit(f"looptrace did not record all that it should of {job[0]}")
    means = {tool: Turn(*map(statistics.mean, zip(*(turn[tool] for turn in times), strict=True))) for tool in times[0]}
    plain = means[UNTRACED]
    return {
        tool: Added(cpu - plain.cpu, cpu / plain.cpu - 1, wall / plain.wall - 1, outside)
        for tool, (cpu, wall, outside) in means.items()
    }


class Command(NamedTuple):
    seconds: float
    recorded_bytes: int


def whole_command(tool: str, job: Sequence[str]) -> Command:
    """One turn, from the start of the command until its outputs are written."""
    with tempfile.TemporaryDirectory() as scratch:
        folder, began = Path(scratch), time.perf_counter()
        player = Player(tool, job, folder)
        player.turn(stop=False)
        player.process.communicate()
        seconds = time.perf_counter() - began
        return Command(
            seconds, sum(path.stat().st_size for path in (*folder.glob("run/capture/*"), *folder.glob("*.json")))
        )

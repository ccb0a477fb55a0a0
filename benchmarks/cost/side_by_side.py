"""Runs a job that fills every core traced, untraced and untraced again, all at once.

A shared machine's speed changes from one turn to the next. Here the kernel switches jobs every few milliseconds, so
each meets the same machine.
"""

import contextlib
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import psutil
from jobs import TWIN, UNTRACED
from turns import Player, cpu_time, playing

from looptrace.read import Capture, read_run

_TOOLS = "looptrace", UNTRACED, TWIN
_WARM_UP_S, _MEASURED_S = 5, 60


def side_by_side(job: Sequence[str], check: Callable[[Capture], bool]) -> dict[str, float]:
    """The share of CPU time that each adds to the untraced job's."""
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(len(_TOOLS)) as pool:
        players = [stack.enter_context(playing(tool, job)) for tool in _TOOLS]
        for seconds in (0, _WARM_UP_S, _MEASURED_S):  # the first turn includes the imports
            costs = dict(zip(_TOOLS, pool.map(_cpu_per_unit, players, [seconds] * len(players)), strict=True))
        if not check(read_run(players[0].folder / "run")):
            sys.exit(f"looptrace did not record all that it should of {job[0]}")
    return {tool: cost / costs[UNTRACED] - 1 for tool, cost in costs.items()}


def _cpu_per_unit(player: Player, seconds: float) -> float:
    def spent_by_launcher() -> float:
        return cpu_time(psutil.Process(player.process.pid)) if player.tool == "looptrace" else 0

    end, by_all, by_launcher = time.monotonic() + seconds, player.spent, spent_by_launcher()
    turns = [player.turn(stop=False)]
    while time.monotonic() < end:
        turns.append(player.turn(stop=False))
    # The launcher works by the clock. With the machine to itself, its job would have done three times the work.
    overcharged = (spent_by_launcher() - by_launcher) * (1 - 1 / len(_TOOLS))
    return statistics.mean(turn.cpu for turn in turns) * (1 - overcharged / (player.spent - by_all))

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

from jobs import LAUNCHER, TWIN, UNTRACED
from turns import Player, playing

from looptrace.read import Capture, read_run

_TOOLS = "looptrace", UNTRACED, TWIN
_WARM_UP_S, _MEASURED_S = 5, 60


def side_by_side(job: Sequence[str], check: Callable[[Capture], bool]) -> dict[str, float]:
    """The share of CPU time that each adds to the untraced job's, and the launcher's part of looptrace's share."""
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(len(_TOOLS)) as pool:
        players = [stack.enter_context(playing(tool, job)) for tool in _TOOLS]
        for seconds in (0, _WARM_UP_S, _MEASURED_S):  # the first turn includes the imports
            costs = dict(zip(_TOOLS, pool.map(_cpu_per_unit, players, [seconds] * len(players)), strict=True))
        if not check(read_run(players[0].folder / "run")):
            sys.exit(f"looptrace did not record all that it should of {job[0]}")
    plain, _ = costs[UNTRACED]
    shares = {tool: (inside + outside) / plain - 1 for tool, (inside, outside) in costs.items()}
    return shares | {LAUNCHER: costs["looptrace"][1] / plain}


def _cpu_per_unit(player: Player, seconds: float) -> tuple[float, float]:
    """The job's, and its launcher's."""
    end, turns = time.monotonic() + seconds, [player.turn(stop=False)]
    while time.monotonic() < end:
        turns.append(player.turn(stop=False))
    in_all, outside = statistics.mean(turn.cpu for turn in turns), statistics.mean(turn.outside for turn in turns)
    # The launcher works by the clock. With the machine to itself, its job would have done three times the work.
    return in_all - outside, outside / len(_TOOLS)

"""Reduces launchers' records to profiles, in several processes if there are many ranks.

The helpers are plain child processes. Those of `multiprocessing` would run the user's script again, if it is what
called `looptrace.load()`.
"""

import contextlib
import os
import pickle
import subprocess
import sys
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import psutil

from looptrace.own_command import own_command
from looptrace.profile.job import LaunchProfile
from looptrace.profile.launch import Cluster
from looptrace.read import Capture, Recording
from looptrace.read.launches import Unreadable, open_launch
from looptrace.reduce.rank import MOST_RECORDS, profile_launch, profile_rank

_FEWEST_RANKS_A_PROCESS = 4
_MOST_PROCESSES = 8
_MEMORY_A_PROCESS = 2e9  # well over what one needs, since the machine may have other work


class Reduced(NamedTuple):
    profile: LaunchProfile
    capture: Capture | None = None
    """If the launch has one rank: the tables that were read."""


def reduce_launches(folders: list[Path]) -> Iterator[Reduced | Unreadable]:
    """In the order of the folders."""
    count = _process_count(len(folders))
    with _Helpers([[(folder, None) for folder in folders[start::count]] for start in range(1, count)]) as helpers:
        for folder in folders[::count]:
            helpers.done[folder, None] = _reduce_launch(folder, may_share=count == 1, keeps_tables=len(folders) == 1)
    return (helpers.done.get((folder, None)) or _reduce_launch(folder) for folder in folders)


def _reduce_launch(folder: Path, may_share: bool = False, keeps_tables: bool = False) -> Reduced | Unreadable:
    try:
        recording = open_alone(folder)
    except Unreadable as why:
        return why
    ranks = list(recording.ranks)
    if keeps_tables and len(ranks) == 1:
        capture = recording.read(ranks, MOST_RECORDS)
        return Reduced(reduce_captures(recording, [capture]), capture)
    count = _process_count(len(ranks)) if may_share else 1
    shares = [tuple(ranks[start::count]) for start in range(count)]
    with _Helpers([[(folder, share)] for share in shares[1:]]) as helpers:
        helpers.done[folder, shares[0]] = _reduce_ranks(recording, shares[0])
    done = (helpers.done.get((folder, share)) for share in shares)
    parts = [
        x if isinstance(x, Reduced) else _reduce_ranks(recording, share) for x, share in zip(done, shares, strict=True)
    ]
    profiles = sorted((rank for part in parts for rank in part.profile.ranks), key=lambda rank: rank.rank)
    whole = profile_launch(recording, profiles)
    # Damage to a rank's samples is found only by the process that reads them.
    whole.problems = list(dict.fromkeys(problem for part in parts for problem in part.profile.problems))
    whole.is_damaged = any(part.profile.is_damaged for part in parts)
    return Reduced(whole)


def open_alone(folder: Path) -> Recording:
    """One launcher's records, on its own clock."""
    launch = open_launch(folder)
    return Recording(folder, [launch], Cluster([launch.facts]), [])


def reduce_captures(recording: Recording, captures: Iterable[Capture]) -> LaunchProfile:
    """Each capture holds one of the recording's ranks."""
    return profile_launch(recording, list(map(partial(profile_rank, recording), captures)))


def _reduce_ranks(recording: Recording, ranks: tuple[int, ...]) -> Reduced:
    """One at a time, so that the memory that this takes does not grow with their number."""
    return Reduced(reduce_captures(recording, (recording.read([rank], MOST_RECORDS) for rank in ranks)))


def _process_count(ranks: int) -> int:
    if ranks < 2 * _FEWEST_RANKS_A_PROCESS:
        return 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with contextlib.suppress(OSError):  # There may be no /proc.
        fitting = int(psutil.virtual_memory().available / _MEMORY_A_PROCESS)
        return max(1, min(cores, fitting, ranks // _FEWEST_RANKS_A_PROCESS, _MOST_PROCESSES))
    return 1


Task = tuple[Path, tuple[int, ...] | None]
"""A launcher's folder, and some of its ranks or else all."""


class _Helpers:
    """A process for each list of tasks, which works while the `with` block does. A task that fails is left undone."""

    def __init__(self, shares: list[list[Task]]) -> None:
        self.done: dict[Task, Reduced | Unreadable] = {}
        self._shares, self._children = shares, list["subprocess.Popen[bytes]"]()

    def __enter__(self) -> "_Helpers":
        command, environment = own_command(sys.executable, module=__name__), {**os.environ, "POLARS_MAX_THREADS": "1"}
        for tasks in self._shares:
            with contextlib.suppress(OSError):
                pipe = subprocess.PIPE
                child = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=environment)
                self._children.append(child)
                assert child.stdin
                pickle.dump(tasks, child.stdin)
                child.stdin.flush()
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        try:
            for child in () if error else self._children:
                if (output := child.communicate()[0]) and not child.returncode:
                    self.done |= pickle.loads(output)
        finally:
            for child in self._children:
                with contextlib.suppress(OSError), child:
                    child.kill()


def main() -> None:
    """A helper's whole life."""
    results, sys.stdout = sys.stdout.buffer, sys.stderr  # A plug-in may print.
    tasks: list[Task] = pickle.load(sys.stdin.buffer)
    done = {(x, ranks): _reduce_ranks(open_alone(x), ranks) if ranks else _reduce_launch(x) for x, ranks in tasks}
    pickle.dump(done, results)

"""Which of a job's ranks were traced, and how to trace the rest."""

import os
import re
import shlex

from looptrace import words
from looptrace.profile.job import JobProfile

_START_TASKS = ("srun", "mpirun", "mpiexec")
_TASKS_FIRST_WORD = re.compile(r"python[\d.]*|torchrun|accelerate|deepspeed|bash|.*\.(py|sh)")
_SHARED = "-o /shared/run"


def missing_ranks(job: JobProfile) -> str | None:
    ranks, command = job.rank_count, job.job.command or [""]
    if ranks.traced < ranks.expected:
        return f"Only {ranks.traced} of {ranks.expected} ranks are in this run. {_how_to_get_all(job, command)}"
    if not ranks.traced and os.path.basename(command[0]) in _START_TASKS:
        return f"No rank is in this run. {_how_to_get_all(job, command)}"
    return None


def _how_to_get_all(job: JobProfile, command: list[str]) -> str:
    if job.job.watching:
        return f"To get them all, run `looptrace attach {_SHARED}` on all nodes at once, with one shared folder."
    task = next((at for at, word in enumerate(command) if _TASKS_FIRST_WORD.fullmatch(os.path.basename(word))), None)
    if os.path.basename(command[0]) in _START_TASKS:
        inside = f"{shlex.join(command[:task])} looptrace run -- {shlex.join(command[task:])}" if task else None
        return f"To get them all, start looptrace in each task: {inside or f'{command[0]} ... looptrace run train.py'}"
    if any(rank.runs_under_a_framework for rank in job.ranks) or job.job.way_in == "trace":
        return (
            'To get them all, put `with looptrace.trace("/shared/run"):` around the loop in the function that each '
            "rank runs, with one folder on storage that they share."
        )
    hosts = words.count(len({part.launch.host for part in job.parts}), "machine")
    return (
        f"It was recorded on {hosts}. To get them all, run this on each, with one folder on storage that they share: "
        f"looptrace run {_SHARED} -- {shlex.join(command)}. Or merge their runs: looptrace report RUN RUN..."
    )

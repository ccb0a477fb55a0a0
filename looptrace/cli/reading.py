"""For the commands that do not print a run's notes, and would otherwise pass over its damage."""

from pathlib import Path
from typing import TYPE_CHECKING

from looptrace.cli.console import say

if TYPE_CHECKING:
    from looptrace.reduce.run import ProfiledRun


def profile_and_warn(path: Path) -> "ProfiledRun":
    from looptrace.report.outputs import profiled

    run = profiled(path)
    for problem in run.job.problems:
        say(problem)
    return run

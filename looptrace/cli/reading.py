from pathlib import Path
from typing import TYPE_CHECKING

from looptrace.cli.console import say

if TYPE_CHECKING:
    from looptrace.model import Capture


def read_and_warn(run: Path) -> "Capture":
    """For the commands that do not print a run's notes, and would otherwise pass over its damage."""
    from looptrace.report.outputs import read

    capture = read(run)
    for problem in capture.problems:
        say(problem)
    return capture

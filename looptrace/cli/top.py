import contextlib
import time
from pathlib import Path

import click

from looptrace import layout
from looptrace.cli.values import run_argument
from looptrace.errors import LooptraceError

_REFRESH_S = 1.0
_UNWRAPPED = 1000


@click.command()
@run_argument
@click.option("--once", is_flag=True, help="Print one view and exit. This is the default outside a terminal.")
def top(run: Path, once: bool) -> None:
    """Watch a running job: its speed, its wait, and what each worker is doing. RUN defaults to the latest."""
    from rich.console import Console
    from rich.live import Live

    from looptrace.live.job import LiveJob
    from looptrace.live.top import screen

    folders = [layout.records(folder) for folder in layout.launcher_folders(run)]
    if not folders:
        raise LooptraceError(f"there is no run at {run}")
    job, console = LiveJob(folders), Console()
    view = screen(job)
    if view is None:
        raise LooptraceError(f"{run} is not running on this machine. For its report, use `looptrace report {run}`.")
    if once or not console.is_terminal:
        (console if console.is_terminal else Console(width=_UNWRAPPED)).print(view)
        return
    with contextlib.suppress(KeyboardInterrupt), Live(view, console=console, auto_refresh=False) as live:
        while view := screen(job):
            live.update(view, refresh=True)
            time.sleep(_REFRESH_S)

import contextlib
import os
import shlex
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from looptrace.cli import settings, values
from looptrace.cli.attach import outlined_if_refused
from looptrace.errors import LooptraceError
from looptrace.format import layout
from looptrace.launch.folder import latest_run

if TYPE_CHECKING:
    from looptrace.observe.live.top import Panel

_REFRESH_S, _FIRST_LOOK_S = 1.0, 1.5
_UNWRAPPED = 1000

Look = Callable[[float], "list[Panel] | None"]
"""Takes about so many seconds, and gives the job as it then is, or None once it has ended."""


@click.command()
@click.argument("job", metavar="[RUN | PID]", required=False, type=values.PATH)
@click.option("--once", is_flag=True, help="Print one view and exit. This is the default outside a terminal.")
@settings.watch_option
def top(job: Path | None, once: bool, watch: tuple[str, ...]) -> None:
    """Watch a running job: its speed, how long its loop waits, and what each worker is doing.

    Give the run that it is being traced into, which by default is the latest. For a job that was started without
    looptrace, give the pid of any of its processes.
    """
    from rich.console import Console
    from rich.live import Live

    from looptrace.observe.live.top import screen

    is_a_pid = job is not None and str(job).strip().isdecimal() and not os.path.exists(job)
    look, panels = _from_outside(values.pid(str(job)), watch) if is_a_pid else _of_a_run(job or latest_run())
    console = Console()
    if once or not console.is_terminal:
        (console if console.is_terminal else Console(width=_UNWRAPPED)).print(screen(panels))
        return
    with contextlib.suppress(KeyboardInterrupt), Live(screen(panels), console=console, auto_refresh=False) as live:
        while (latest := look(_REFRESH_S)) is not None:
            live.update(screen(latest), refresh=True)


def _from_outside(pid: int, watch: tuple[str, ...]) -> tuple[Look, "list[Panel]"]:
    from looptrace.attach import access, jobs
    from looptrace.attach.live import Top

    if run := jobs.run_tracing(roots := jobs.job_of(pid)):
        return _of_a_run(run)
    with outlined_if_refused():
        access.check(roots)
    if (panels := (look := Top(roots, watch).watch)(_FIRST_LOOK_S)) is None:
        raise LooptraceError(f"process {pid} has ended.")
    return look, panels


def _of_a_run(run: Path) -> tuple[Look, "list[Panel]"]:
    from looptrace.observe.live.job import LiveJob
    from looptrace.observe.live.top import panels_of

    run = layout.run_folder(run)
    job = LiveJob([layout.records(folder) for folder in layout.launcher_folders(run)])

    def look(seconds: float) -> "list[Panel] | None":
        time.sleep(seconds)
        try:
            return panels_of(job)
        except (LookupError, TypeError, ValueError, ArithmeticError, AttributeError, RecursionError) as error:
            raise LooptraceError(f"cannot follow {run}: {_what_is_wrong(run) or repr(error)}") from None

    if (panels := look(0)) is None:
        raise LooptraceError(
            f"{run} is not running on this machine. For its report, use `looptrace report {shlex.quote(str(run))}`."
        )
    return look, panels


def _what_is_wrong(run: Path) -> str:
    """Following a job checks nothing, to stay cheap. Reading its files in full finds which is damaged."""
    from looptrace.read import Recording

    return " ".join(Recording.of_run(run).problems)

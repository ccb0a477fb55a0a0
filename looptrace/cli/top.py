import contextlib
import shlex
import time
from pathlib import Path

import click

from looptrace.cli.values import run_argument
from looptrace.errors import LooptraceError
from looptrace.format import layout

_REFRESH_S = 1.0
_UNWRAPPED = 1000


@click.command()
@run_argument
@click.option("--once", is_flag=True, help="Print one view and exit. This is the default outside a terminal.")
def top(run: Path, once: bool) -> None:
    """Watch a running job: its speed, its wait, and what each worker is doing. RUN defaults to the latest."""
    from rich.console import Console, RenderableType
    from rich.live import Live

    from looptrace.observe.live.job import LiveJob
    from looptrace.observe.live.top import screen

    run = layout.run_folder(run)
    job, console = LiveJob([layout.records(folder) for folder in layout.launcher_folders(run)]), Console()

    def look() -> RenderableType | None:
        try:
            return screen(job)
        except (LookupError, TypeError, ValueError, ArithmeticError, AttributeError, RecursionError) as error:
            raise LooptraceError(f"cannot follow {run}: {_what_is_wrong(run) or repr(error)}") from None

    view = look()
    if view is None:
        raise LooptraceError(
            f"{run} is not running on this machine. For its report, use `looptrace report {shlex.quote(str(run))}`."
        )
    if once or not console.is_terminal:
        (console if console.is_terminal else Console(width=_UNWRAPPED)).print(view)
        return
    with contextlib.suppress(KeyboardInterrupt), Live(view, console=console, auto_refresh=False) as live:
        while view := look():
            live.update(view, refresh=True)
            time.sleep(_REFRESH_S)


def _what_is_wrong(run: Path) -> str:
    """Following a job checks nothing, to stay cheap. Reading its files in full finds which is damaged."""
    from looptrace.read import Recording

    return " ".join(Recording.of_run(run).problems)

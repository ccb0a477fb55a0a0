"""What `sweep` and `tune` share: their options, and a folder for their runs."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from looptrace.cli import values
from looptrace.cli.console import say
from looptrace.errors import LooptraceError
from looptrace.launch.folder import RUNS, new_numbered

if TYPE_CHECKING:
    from looptrace.experiments.runner import Runner

_OPTIONS = (
    click.option(
        "--stop-after",
        default="30s",
        show_default=True,
        metavar="LIMIT",
        help="Stop each run this long after its first batch, such as 60s or 200batches.",
    ),
    click.option(
        "--give-up-after",
        type=values.moment,
        metavar="TIME",
        help="End a run if loading does not start, or stops making progress, for this long. "
        "The default is 10 times --stop-after and at least 15s, or 5m if that is a number of batches.",
    ),
    click.option("--keep-logs", is_flag=True, help="Save the job's output beside each run. It may hold credentials."),
    click.option("-o", "--output", type=values.PATH, metavar="DIR", help="A new or empty folder for the runs."),
)


def options(command: Callable[..., Any]) -> Callable[..., Any]:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def runner_for(
    job: list[str], more: list[str], stop_after: str, give_up_after: float | None, keep_logs: bool
) -> "Runner":
    limit = values.stop_after(stop_after)
    from looptrace.experiments.runner import Runner, patience_for

    return Runner(job, [f"--stop-after={stop_after}", *more], give_up_after or patience_for(limit), say, keep_logs)


def announce(times: str, stop_after: str, folder: Path) -> None:
    say(
        f"the job will run {times} times, for up to {stop_after} each, and whatever it writes or sends will happen "
        f"each time. The runs go to {folder}."
    )


def empty_folder(path: Path | None, label: str) -> Path:
    try:
        folder = path or new_numbered(label)
        folder.mkdir(parents=True, exist_ok=True)
        if stranger := next(folder.iterdir(), None):
            raise LooptraceError(f"{folder} is not empty (it holds {stranger.name}). Choose a new or empty folder.")
    except OSError as error:
        where = path or RUNS
        raise LooptraceError(f"cannot write the runs to {where}: {error.strerror}. Choose another folder.") from None
    return folder

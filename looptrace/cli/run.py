import json
import os
import sys
from pathlib import Path
from typing import IO, Any

import click

from looptrace.capture.budget import DEFAULT_BUDGET, budget_in_bytes
from looptrace.cli import settings, values
from looptrace.cli.console import say
from looptrace.cli.launching import JobCommand, job_command
from looptrace.errors import LooptraceError
from looptrace.launch import job
from looptrace.launch.folder import NoRoom
from looptrace.launch.signals import become, exit_as, interruptible
from looptrace.launch.watch import watch_block

_DELETED = "the records in {} were deleted while the job ran, so there is no report. The job was not affected."


@click.command(cls=JobCommand)
@click.option("-o", "--output", type=click.Path(path_type=Path), metavar="DIR", help="Where to put the run.")
@click.option(
    "--stop-after",
    type=values.stop_after,
    metavar="LIMIT",
    help="Interrupt the job this long after its first batch: 60s, 1.5m or 200batches.",
)
@click.option("--set", "changes", multiple=True, metavar="NAME=VALUE", help="Impose a setting, such as num_workers=8.")
@settings.loader_option
@click.option("--overrides", "per_loader", type=json.loads, default="[]", hidden=True)  # from `tune`
@settings.watch_option
@click.option("--no-native", is_flag=True, help="Load none of looptrace's C++ into the job.")
@click.option("--no-stacks", is_flag=True, help="Read no Python stacks from the job.")
@click.option("--detail", is_flag=True, help="Record every function call in a few samples of each worker.")
@click.option(
    "--stall-after",
    type=values.moment,
    default="30s",
    metavar="TIME",
    help="Warn when one sample takes this long (default 30s; 0 for never).",
)
@click.option(
    "--budget",
    type=budget_in_bytes,
    default=DEFAULT_BUDGET,
    metavar="SIZE",
    help="The most disk space for the capture (default 1GB). Detail is thinned as it is neared.",
)
def run(
    output: Path | None,
    stop_after: job.StopAfter | None,
    changes: list[str],
    loader: str | None,
    per_loader: list[dict[str, Any]],
    watch: tuple[str, ...],
    no_native: bool,
    no_stacks: bool,
    detail: bool,
    stall_after: float,
    budget: int,
    words: list[str],
) -> None:
    """Trace a script, a module or any command that starts Python."""
    sys.stderr = sys.stderr or open(os.devnull, "w")  # noqa: SIM115 (or our words would go to the job's stdout)
    command, label = job_command(words)
    imposed = settings.single(changes, settings.IMPOSABLE)
    overrides = (*({"name": name, "value": value, "loader": loader} for name, value in imposed.items()), *per_loader)
    plan = job.Job(
        command, label, stop_after, not no_native, detail, stall_after or None, overrides, budget, not no_stacks, watch
    )
    try:
        ending = job.run(plan, output, say)
    except NoRoom as error:
        say(str(error))
        become(command)
    if ending.was_deleted:
        say(_DELETED.format(ending.folder))
    elif not ending.is_ours_to_report:
        say(f"this part of the job has ended; the last to end writes the report, or `looptrace report {ending.folder}`")
    elif summary := _report(ending.folder, sys.stderr):
        for warning in settings.without_effect(imposed, loader, summary["loaders"]):
            say(warning)
    exit_as(0 if ending.stopped else ending.status)


@click.command("_watch", hidden=True)
@click.argument("folder", type=click.Path(path_type=Path))
@click.argument("pid", type=int, required=False)
def watch_a_block(folder: Path, pid: int | None) -> None:
    """The child behind `looptrace.trace()`. Its parent prints our stdout, if it is still there to."""
    was_deleted = pid is not None and not watch_block(folder.resolve(), pid)
    terminal = sys.stdout if pid in (None, os.getppid()) else sys.stderr
    if was_deleted:
        say(_DELETED.format(folder))
    else:
        _report(folder, terminal)
    exit_as(0)


def _report(folder: Path, terminal: IO[str]) -> dict[str, Any] | None:
    """Returns the summary. It never raises: the exit status is the job's, whatever becomes of the report."""
    try:
        with interruptible():
            from looptrace.report.outputs import publish

            return publish(folder, terminal)
    except KeyboardInterrupt:
        say(f"interrupted; `looptrace report {folder}` will finish the report")
    except BrokenPipeError:  # the files are written, and nobody is listening
        pass
    except BaseException as error:  # a panic in Polars is no Exception
        cause = error if isinstance(error, LooptraceError | OSError) else repr(error)
        say(f"the report could not be written: {cause}. `looptrace report {folder}` tries again.")
    return None

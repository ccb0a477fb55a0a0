import contextlib
import json
import os
import shlex
import sys
from pathlib import Path
from typing import Any

import click

from looptrace.cli import settings, values
from looptrace.cli.console import say
from looptrace.cli.launching import JobCommand, job_command
from looptrace.errors import LooptraceError
from looptrace.format import SUMMARY_FILE
from looptrace.launch import job
from looptrace.launch.folder import DELETED, NoRoom
from looptrace.launch.reporting import report_in_a_child
from looptrace.launch.signals import become, exit_as
from looptrace.launch.stopping import StopAfter
from looptrace.launch.watch import watch_block
from looptrace.probes.data_check import USUAL_SECONDS
from looptrace.record.budget import DEFAULT_BUDGET, budget_in_bytes


@click.command(cls=JobCommand)
@click.option("-o", "--output", type=click.Path(path_type=Path), metavar="DIR", help="Where to put the run.")
@click.option(
    "--stop-after",
    type=values.stop_after,
    metavar="LIMIT",
    help="Interrupt the job this long after its first batch: 60s, 1.5m or 200batches.",
)
@click.option("--give-up-after", type=float, hidden=True)  # from `tune` and `sweep`
@click.option("--set", "changes", multiple=True, metavar="NAME=VALUE", help="Impose a setting, such as num_workers=8.")
@settings.loader_option
@click.option("--overrides", "per_loader", type=json.loads, default="[]", hidden=True)  # from `tune`
@settings.watch_option
@click.option("--no-native", is_flag=True, help="Load none of looptrace's C++ into the job.")
@click.option("--no-stacks", is_flag=True, help="Read no Python stacks from the job.")
@click.option("--no-report", is_flag=True, help="Only record. `looptrace report` writes the outputs later.")
@click.option(
    "--check-data", is_flag=True, help="Also fingerprint what each loader returns, for `compare --same-data`."
)
@click.option(
    "--check-for",
    type=values.moment,
    metavar="TIME",
    help=f"Check the data, and spend this long on it (default {USUAL_SECONDS:g}s).",
)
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
    stop_after: StopAfter | None,
    give_up_after: float | None,
    changes: list[str],
    loader: str | None,
    per_loader: list[dict[str, Any]],
    watch: tuple[str, ...],
    no_native: bool,
    no_stacks: bool,
    no_report: bool,
    check_data: bool,
    check_for: float | None,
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
        command,
        label,
        stop_after,
        native=not no_native,
        detail=detail,
        stall_after=stall_after or None,
        overrides=overrides,
        budget=budget,
        stacks=not no_stacks,
        watch=watch,
        give_up_after=give_up_after,
        is_reported=not no_report,
        check_data_for=check_for or (USUAL_SECONDS if check_data else None),
    )
    try:
        ending = job.run(plan, output, say)
    except NoRoom as error:
        say(str(error))
        become(command)
    if ending.to_report and no_report:
        say(f"recorded. `looptrace report {shlex.quote(str(ending.to_report))}` writes the report.")
    elif ending.to_report and report_in_a_child(ending.to_report, sys.stderr, say) and imposed:
        with contextlib.suppress(OSError, ValueError):
            loaders = json.loads((ending.to_report / SUMMARY_FILE).read_bytes())["loaders"]
            for warning in settings.without_effect(imposed, loader, loaders):
                say(warning)
    if ending.to_report and plan.check_data_for:
        from looptrace.experiments.same_data.records import what_was_checked

        for sentence in what_was_checked(ending.to_report):
            say(sentence)
    exit_as(0 if ending.stopped else ending.status)


@click.command("_watch", hidden=True)
@click.argument("folder", type=click.Path(path_type=Path))
@click.argument("pid", type=int, required=False)
def watch_a_block(folder: Path, pid: int | None) -> None:
    """The child behind `looptrace.trace()`. Its parent prints our stdout, if it is still there to."""
    was_deleted = pid is not None and not watch_block(folder.resolve(), pid)
    terminal = sys.stdout if pid in (None, os.getppid()) else sys.stderr
    if was_deleted:
        say(DELETED.format(folder))
    else:
        report_in_a_child(folder, terminal, say)
    exit_as(0)


@click.command("_report", hidden=True)
@click.argument("folder", type=click.Path(path_type=Path))
def report_for_a_launcher(folder: Path) -> None:
    """The child that builds the outputs as a job or a block ends. It exits with 0 if it wrote them."""
    try:
        from looptrace.report.outputs import publish

        publish(folder, sys.stdout, spares_the_disk=True)
    except BrokenPipeError:  # the files are written, and nobody is listening
        pass
    except BaseException as error:  # a panic in Polars is no Exception
        cause = error if isinstance(error, LooptraceError | OSError) else repr(error)
        say(f"the report could not be written: {cause}. `looptrace report {folder}` tries again.")
        exit_as(1)
    exit_as(0)


@click.command("_reduce", hidden=True)
@click.argument("folder", type=click.Path(path_type=Path))
def reduce_for_a_launcher(folder: Path) -> None:
    """The child that saves the profile of one part of a job, as that part ends."""
    with contextlib.suppress(BaseException):  # Whoever reports on the job meets the same fault, and tells of it.
        from looptrace.reduce.run import profile_parts

        profile_parts([folder])
    exit_as(0)

"""Arguments and dispatch. Commands import what they need when they run, so that a job starts promptly."""

import io
import os
import shlex
import shutil
import sys

import click

import looptrace
from looptrace.cli import attach, compare, export, predict, report, run, sweep, top, tune
from looptrace.cli.console import say
from looptrace.cli.open import open_run
from looptrace.errors import LooptraceError


class _Commands(click.Group):
    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        is_a_file = os.path.isfile(args[0])
        if args[0] not in self.commands and (is_a_file or shutil.which(args[0])):
            job = args if is_a_file else ["--", *args]
            raise LooptraceError(f"to trace it, type: looptrace run {shlex.join(job)}")
        return super().resolve_command(ctx, args)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(looptrace.__version__, prog_name="looptrace")
def commands() -> None:
    """Find out what limits a training job's input pipeline."""


for _command in (
    run.run,
    attach.attach,
    run.watch_a_block,
    run.report_for_a_launcher,
    run.reduce_for_a_launcher,
    report.report,
    open_run,
    export.export,
    predict.predict,
    tune.tune,
    sweep.sweep,
    compare.compare,
    top.top,
):
    commands.add_command(_command)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # names from the job may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        commands(prog_name="looptrace")
    except LooptraceError as error:
        say(str(error))
        sys.exit(2)

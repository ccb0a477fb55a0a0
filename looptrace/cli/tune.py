import json
import os
import sys
from pathlib import Path

import click

from looptrace.cli import rerunning, settings
from looptrace.cli.launching import JobCommand, job_command
from looptrace.errors import LooptraceError
from looptrace.record.sealing import KEY_VARIABLE, prepare_key

_FEWEST_FOR_A_TRIAL = 3  # the script's own settings, another, and its own again


@click.command(cls=JobCommand)
@rerunning.options
@click.option(
    "--max-runs",
    type=click.IntRange(1, 100),
    default=4,
    show_default=True,
    help="The first and the last have the script's own settings, so trying any other takes 3.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
@settings.watch_option
def tune(
    stop_after: str,
    give_up_after: float | None,
    keep_logs: bool,
    output: Path | None,
    max_runs: int,
    as_json: bool,
    watch: tuple[str, ...],
    words: list[str],
) -> None:
    """Find the best settings for a job's loaders in a few short runs, check their data, and say what to edit."""
    _, label = job_command(words)
    options = ["--check-data", *(f"--watch={name}" for name in watch)]
    runner = rerunning.runner_for(words, options, stop_after, give_up_after, keep_logs)
    try:
        prepare_key()
    except LooptraceError:  # These runs need only be compared with each other, so any key will do.
        os.environ[KEY_VARIABLE] = os.urandom(32).hex()
    from looptrace.experiments.tuning import Tuner
    from looptrace.report.tuning import print_tuning

    tuner = Tuner(max_runs if max_runs == 1 else max(max_runs, _FEWEST_FOR_A_TRIAL))
    folder = rerunning.empty_folder(output, f"{label}-tune")
    rerunning.announce(f"up to {tuner.most_runs}", stop_after, folder)
    is_whole = runner.conduct(tuner, folder)
    result = tuner.conclusion()
    if as_json:
        click.echo(json.dumps(result, indent=1))
    else:
        print_tuning(result, tuner.best.trial.loaders, sys.stdout)
    sys.exit(130 if not is_whole else int(not (result["is_measured"] or result["edits"])))

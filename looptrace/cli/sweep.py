import sys
from pathlib import Path

import click

from looptrace.cli import rerunning, settings
from looptrace.cli.launching import JobCommand, job_command


@click.command(cls=JobCommand)
@click.option(
    "--set",
    "choices",
    multiple=True,
    required=True,
    metavar="NAME=A,B,C",
    help="The values to try, such as num_workers=0,2,4. With several --set, every combination is tried.",
)
@settings.loader_option
@rerunning.options
@click.option(
    "--repeats", type=click.IntRange(1), default=2, show_default=True, help="How many times to run each setting."
)
@click.option("--no-native", is_flag=True, help="Load none of looptrace's C++ into the job.")
def sweep(
    choices: list[str],
    loader: str | None,
    stop_after: str,
    give_up_after: float | None,
    keep_logs: bool,
    repeats: int,
    output: Path | None,
    no_native: bool,
    words: list[str],
) -> None:
    """Measure a job's speed with each of several settings.

    The job is run once for each repeat of each setting, and twice with its own settings. A table then shows each
    measured rate beside the predicted one.
    """
    grid, (_, label) = settings.choices(choices, settings.IMPOSABLE), job_command(words)
    options = [f"--loader={loader or ''}", *(["--no-native"] if no_native else [])]
    runner = rerunning.runner_for(words, options, stop_after, give_up_after, keep_logs)
    from looptrace.experiments.sweep import Sweep
    from looptrace.report.sweep_results import publish_sweep

    experiment = Sweep(grid, repeats, loader)
    folder = rerunning.empty_folder(output, f"{label}-sweep")
    rerunning.announce(str(experiment.most_runs), stop_after, folder)
    is_whole = runner.conduct(experiment, folder)
    publish_sweep(results := experiment.results(), folder, sys.stdout)
    sys.exit(130 if not is_whole else int(all(row["error"] for table in results["loaders"] for row in table["rows"])))

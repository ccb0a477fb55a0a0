import json
import sys
from pathlib import Path

import click

from looptrace.cli import settings
from looptrace.cli.reading import profile_and_warn
from looptrace.cli.values import run_argument


@click.command()
@run_argument
@click.option(
    "--set",
    "changes",
    multiple=True,
    metavar="NAME=VALUE",
    help=f"Predict with this setting changed. NAME is one of {', '.join(settings.PREDICTABLE)}.",
)
@click.option(
    "--faster",
    multiple=True,
    metavar="STAGE=FACTOR",
    help="Predict as if a stage were this many times faster, as in sample=2, step=1.5 or Resize=3.",
)
@settings.loader_option
@click.option("--json", "as_json", is_flag=True, help="Print the predictions as JSON.")
def predict(run: Path, changes: list[str], faster: list[str], loader: str | None, as_json: bool) -> None:
    """Predict the speed with other settings, from one run.

    The job is not run again. With no --set or --faster, this prints the rate for each number of workers, and
    recommends settings. RUN is a run's folder, and defaults to the latest run.
    """
    wanted, speed_ups = settings.single(changes, settings.PREDICTABLE), settings.speed_ups(faster)
    from looptrace.report.predictions import print_predictions
    from looptrace.report.progress import progress
    from looptrace.summary.predictions import predictions

    job = profile_and_warn(run).job
    with progress("simulating the run"):
        answer = predictions(job, wanted, speed_ups, loader)
    if as_json:
        print(json.dumps(answer, indent=1))
    else:
        print_predictions(answer, sys.stdout)

import json
import sys
from pathlib import Path

import click

from looptrace.cli import settings
from looptrace.cli.reading import profile_and_warn
from looptrace.cli.values import run_argument


@click.command()
@run_argument
@click.option("--set", "changes", multiple=True, metavar="NAME=VALUE", help=", ".join(settings.PREDICTABLE) + ".")
@click.option("--faster", multiple=True, metavar="STAGE=FACTOR", help="Speed up a stage: sample, step, an operator...")
@settings.loader_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def predict(run: Path, changes: list[str], faster: list[str], loader: str | None, as_json: bool) -> None:
    """Predict other settings from one run. With none given, print the scaling curve and a recommendation."""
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

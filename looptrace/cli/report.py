import sys
from pathlib import Path

import click

from looptrace.cli.values import run_argument


@click.command()
@run_argument
def report(run: Path) -> None:
    """Rebuild a run's outputs, also of a killed or live run. RUN defaults to the latest."""
    from looptrace.report.outputs import publish

    publish(run, sys.stdout)

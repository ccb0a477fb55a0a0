import sys
from pathlib import Path

import click

from looptrace.cli import values
from looptrace.launch.folder import latest_run


@click.command()
@click.argument("runs", metavar="[RUN]...", nargs=-1, type=values.PATH)
@click.option("-o", "--output", type=values.PATH, metavar="DIR", help="Where to put a merged run.")
def report(runs: tuple[Path, ...], output: Path | None) -> None:
    """Rebuild a run's outputs, also of a killed or live run. RUN defaults to the latest.

    Given the runs that one job's nodes wrote, merge them into a new run.
    """
    from looptrace.launch.merge import merge
    from looptrace.report.outputs import publish

    chosen = list(runs) or [latest_run()]
    publish(merge(chosen, output) if len(chosen) > 1 or output else chosen[0], sys.stdout)

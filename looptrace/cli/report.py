import sys
from pathlib import Path

import click

from looptrace.cli import values
from looptrace.launch.folder import latest_run


@click.command()
@click.argument("runs", metavar="[RUN]...", nargs=-1, type=values.PATH)
@click.option("-o", "--output", type=values.PATH, metavar="DIR", help="The folder for the merged run.")
def report(runs: tuple[Path, ...], output: Path | None) -> None:
    """Rebuild a run's report, or merge several nodes' runs.

    RUN is a run's folder, and defaults to the latest run. Its job may have been killed, or may still be running.
    If you give the folders that the nodes of one job wrote, they are merged into a new run.
    """
    from looptrace.launch.merge import merge
    from looptrace.report.outputs import publish

    chosen = list(runs) or [latest_run()]
    publish(merge(chosen, output) if len(chosen) > 1 or output else chosen[0], sys.stdout)

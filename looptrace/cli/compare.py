import json
import re
import sys
from pathlib import Path

import click

from looptrace.cli.console import say


def _percentage(text: str) -> float:
    """A bare fraction is refused, since 0.05 could mean either 5% or 0.05%."""
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+)\s*(%?)", text.strip())
    if not match or float(match[1]) >= 100 or (not match[2] and 0 < float(match[1]) < 1):
        raise click.BadParameter(f"{text!r} is not a percentage under 100, such as 5%.")
    return float(match[1]) / 100


@click.command()
@click.argument("run_a", type=click.Path(path_type=Path))
@click.argument("run_b", type=click.Path(path_type=Path))
@click.option("--fail-if-slower", type=_percentage, metavar="5%", help="Exit 1 if a loader in B is this much slower.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def compare(run_a: Path, run_b: Path, fail_if_slower: float | None, as_json: bool) -> None:
    """Show what changed from RUN_A to RUN_B in throughput, stages and cause."""
    from looptrace.analysis import summarize
    from looptrace.analysis.comparison import compare_runs, regressions
    from looptrace.model import read_run
    from looptrace.report.comparison import print_comparison
    from looptrace.report.progress import progress

    with progress("reading both runs"):
        comparison = compare_runs(summarize(read_run(run_a)), summarize(read_run(run_b)))
    if as_json:
        print(json.dumps(comparison, indent=1))
    else:
        print_comparison(comparison, sys.stdout)
    if fail_if_slower is not None and (found := regressions(comparison, fail_if_slower)):
        say(f"--fail-if-slower {100 * fail_if_slower:g}%: {'; '.join(found)}")
        sys.exit(1)

import json
import sys
from pathlib import Path
from typing import Any

import click

from looptrace.cli import values
from looptrace.cli.console import say
from looptrace.cli.reading import profile_and_warn


@click.command()
@click.argument("run_a", type=values.PATH)
@click.argument("run_b", type=values.PATH)
@click.option(
    "--fail-if-slower",
    type=values.percentage,
    metavar="5%",
    help="Exit 1 if a loader in B is this much slower, or if either run cannot be trusted.",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def compare(run_a: Path, run_b: Path, fail_if_slower: float | None, as_json: bool) -> None:
    """Show what changed from RUN_A to RUN_B in throughput, stages and cause."""
    from looptrace.experiments.comparison import compare_runs, regressions
    from looptrace.report.comparison import print_comparison
    from looptrace.report.progress import progress
    from looptrace.summary.job import summarize

    def summary_of(run: Path) -> dict[str, Any]:
        job = profile_and_warn(run).job
        with progress(f"diagnosing {run}"):
            return summarize(job)

    comparison = compare_runs(summary_of(run_a), summary_of(run_b))
    if as_json:
        print(json.dumps(comparison, indent=1))
    else:
        print_comparison(comparison, sys.stdout)
    if fail_if_slower is not None and (found := regressions(comparison, fail_if_slower)):
        say(f"--fail-if-slower {100 * fail_if_slower:g}%: {'; '.join(found)}")
        sys.exit(1)
    for doubt in comparison["doubts"]:
        say(f"these rates may not be comparable: {doubt}.")

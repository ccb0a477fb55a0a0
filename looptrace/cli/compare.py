import json
import sys
from pathlib import Path
from typing import Any

import click

from looptrace.cli import values
from looptrace.cli.console import say
from looptrace.cli.reading import profile_and_warn
from looptrace.format.layout import run_folder


@click.command()
@click.argument("before", type=values.PATH)
@click.argument("after", type=values.PATH)
@click.option(
    "--same-data",
    is_flag=True,
    help="Exit 1 unless both runs give the model the same data. They must have been made with --check-data.",
)
@click.option("--ignore", multiple=True, metavar="FIELD", help="A field that may differ, such as a file's path.")
@click.option(
    "--fail-if-slower",
    type=values.percentage,
    metavar="5%",
    help="Exit 1 if a loader has become this much slower, or if either run cannot be trusted.",
)
@click.option(
    "--format",
    "form",
    type=click.Choice(["text", "markdown", "json"], case_sensitive=False),
    default="text",
    help="Markdown is for a pull request.",
)
@click.option("--json", "as_json", is_flag=True, help="The same as --format json.")
def compare(
    before: Path,
    after: Path,
    same_data: bool,
    ignore: tuple[str, ...],
    fail_if_slower: float | None,
    form: str,
    as_json: bool,
) -> None:
    """Say whether the run AFTER is faster than the run BEFORE, and whether it gives the same data."""
    from looptrace.experiments.comparison import compare_runs, regressions
    from looptrace.experiments.same_data.verdict import checks_of, compare_data
    from looptrace.report.comparison import print_comparison, render_comparison
    from looptrace.report.progress import progress
    from looptrace.summary.job import summarize

    def summary_of(run: Path) -> dict[str, Any]:
        job = profile_and_warn(run).job
        with progress(f"diagnosing {run}"):
            return summarize(job)

    if ignore and not same_data:
        raise click.UsageError("--ignore goes with --same-data.")
    checks = checks_of([run_folder(before), run_folder(after)], are_required=same_data)
    summaries = [summary_of(before), summary_of(after)]
    data = compare_data(summaries, checks, ignore) if checks else None
    comparison = compare_runs(summaries[0], summaries[1], data)
    failures = [f"--same-data fails: {data['reason']}."] if same_data and data and not data["is_same"] else []
    if fail_if_slower is not None and (found := regressions(comparison, fail_if_slower)):
        failures.append(f"--fail-if-slower {100 * fail_if_slower:g}% fails: {'; '.join(found)}.")
    for failure in failures:  # First, so that the headline is the last line in a terminal too.
        say(failure)
    if as_json or form == "json":
        print(json.dumps(comparison, indent=1))
    elif form == "markdown":
        sys.stdout.write(render_comparison(comparison))
    else:
        print_comparison(comparison, sys.stdout)
    sys.exit(1 if failures else 0)

import sys
from pathlib import Path

import click

from looptrace.cli import rerunning, settings
from looptrace.cli.console import say
from looptrace.cli.launching import JobCommand, job_command
from looptrace.errors import LooptraceError


@click.command(cls=JobCommand)
@click.option(
    "--set",
    "choices",
    multiple=True,
    required=True,
    metavar="NAME=A,B,C",
    help="Values to try. Several --set make a grid.",
)
@settings.loader_option
@rerunning.options
@click.option("--repeats", type=click.IntRange(1), default=2, show_default=True, help="Runs of each setting.")
@click.option("--no-native", is_flag=True, help="Keep looptrace's C++ library out of DALI.")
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
    """Run a job under each of several settings, and show measured beside predicted."""
    grid, (_, label) = settings.choices(choices, settings.IMPOSABLE), job_command(words)
    options = [f"--loader={loader or ''}", *(["--no-native"] if no_native else [])]
    runner = rerunning.runner_for(words, options, stop_after, give_up_after, keep_logs)
    from looptrace.analysis.trials import reached, tabulate
    from looptrace.launch.reruns import Sweep, trials
    from looptrace.report.sweep_results import publish_sweep

    plan = Sweep(grid, repeats)
    folder = rerunning.empty_folder(output, f"{label}-sweep")
    rerunning.announce(str(len(plan.order) + 2), stop_after, folder)
    runs = trials(plan, runner, folder)
    warm_up, finished = next(runs), []
    if warm_up.error and not warm_up.has_crashed and not warm_up.loaders:
        raise LooptraceError(f"the job cannot be swept: {warm_up.error}. {rerunning.NO_LOADER}")
    if not warm_up.error and not reached(warm_up.loaders, grid, loader):
        found = ", ".join(dict.fromkeys(other["name"] for other in warm_up.loaders))
        which = f"no loader named like {loader!r}" if loader else "no loader"
        raise LooptraceError(f"{which} has {' or '.join(grid)}. The job has: {found}.")
    is_whole = False
    try:
        for trial in runs:
            finished.append(trial)
        is_whole = True
    except KeyboardInterrupt:
        say("interrupted; showing the runs that finished")
    originals, tried = [warm_up, *finished[len(plan.order) :]], finished[: len(plan.order)]
    publish_sweep(results := tabulate(plan.settings, originals, tried, loader), folder, sys.stdout)
    sys.exit(130 if not is_whole else int(all(row["error"] for table in results["loaders"] for row in table["rows"])))

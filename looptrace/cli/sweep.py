import itertools
import sys
from pathlib import Path

import click

from looptrace.cli import settings, values
from looptrace.cli.console import say
from looptrace.cli.launching import JobCommand, job_command
from looptrace.errors import LooptraceError
from looptrace.launch.folder import RUNS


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
@click.option("--stop-after", default="30s", show_default=True, metavar="LIMIT", help="How long each run may go on.")
@click.option("--repeats", type=click.IntRange(1), default=2, show_default=True, help="Runs of each setting.")
@click.option("-o", "--output", type=values.PATH, metavar="DIR", help="Where to put the runs.")
@click.option("--no-native", is_flag=True, help="Keep looptrace's C++ library out of DALI.")
def sweep(
    choices: list[str],
    loader: str | None,
    stop_after: str,
    repeats: int,
    output: Path | None,
    no_native: bool,
    words: list[str],
) -> None:
    """Run a job under each of several settings, and show measured beside predicted."""
    grid, (_, label) = settings.choices(choices, settings.IMPOSABLE), job_command(words)
    values.stop_after(stop_after)
    from looptrace.analysis.trials import reached, tabulate
    from looptrace.launch.reruns import Sweep, trials
    from looptrace.report.sweep_results import publish_sweep

    options = [f"--stop-after={stop_after}", f"--loader={loader or ''}", *(["--no-native"] if no_native else [])]
    plan = Sweep(words, grid, repeats, options)
    folder = empty_folder(output, f"{label}-sweep")
    say(
        f"the job will run {len(plan.order) + 1} times, for up to {stop_after} each, and whatever it writes or sends "
        f"will happen each time. Its output goes to logs in {folder}."
    )
    runs = trials(plan, folder, say)
    warm_up, finished = next(runs), []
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
    publish_sweep(tabulate(plan.settings, warm_up, finished, loader), folder, sys.stdout)
    sys.exit(130 if not is_whole else int(all(trial.error for trial in finished)))


def empty_folder(path: Path | None, label: str) -> Path:
    numbered = (RUNS / f"{label}-{number:04}" for number in itertools.count(1))
    folder = path or next(folder for folder in numbered if not folder.exists())
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if stranger := next(folder.iterdir(), None):
            raise LooptraceError(f"{folder} is not empty (it holds {stranger.name}). Choose a new or empty folder.")
    except OSError as error:
        raise LooptraceError(f"cannot write the runs to {folder}: {error.strerror}. Choose another folder.") from None
    return folder

import json
import re
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING

import click

from looptrace import words as wording
from looptrace.cli import settings, values
from looptrace.cli.console import say
from looptrace.cli.launching import JobCommand, job_command
from looptrace.cli.sweep import empty_folder
from looptrace.errors import LooptraceError

if TYPE_CHECKING:
    from looptrace.analysis.tuning import Plan

_PATIENCE, _LEAST_PATIENCE_S = 4, 20.0  # a run that takes this many times as long as the first has hung


@click.command(cls=JobCommand)
@click.option("--stop-after", default="30s", show_default=True, metavar="LIMIT", help="How long each run may go on.")
@click.option("--max-runs", type=click.IntRange(1, 100), default=4, show_default=True, help="The first one counts.")
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
@click.option("-o", "--output", type=values.PATH, metavar="DIR", help="Where to put the runs.")
@settings.watch_option
def tune(
    stop_after: str, max_runs: int, as_json: bool, output: Path | None, watch: tuple[str, ...], words: list[str]
) -> None:
    """Find the best settings for a job's loaders in a few short runs, and say what to edit."""
    _, label = job_command(words)
    values.stop_after(stop_after)
    from looptrace.analysis.tuning import Attempt, Tuner
    from looptrace.launch.reruns import run_once
    from looptrace.report.tuning import print_tuning

    folder = empty_folder(output, f"{label}-tune")
    options = [f"--stop-after={stop_after}", *(f"--watch={name}" for name in watch)]
    say(
        f"the job will run up to {max_runs} times, for up to {stop_after} each, and whatever it writes or sends will "
        f"happen each time. Its output goes to logs in {folder}."
    )
    say(f"[1/{max_runs}] the script's own settings")
    began = time.monotonic()
    baseline = run_once(words, options, {}, folder / "1")
    if baseline.error:
        raise LooptraceError(f"the job cannot be tuned: {baseline.error}. See {baseline.folder}.log.")
    tuner, patience, is_whole = Tuner(baseline), max(_LEAST_PATIENCE_S, _PATIENCE * (time.monotonic() - began)), False
    try:
        while (number := len(tuner.attempts) + 1) <= max_runs and (plan := tuner.next_plan()):
            say(f"[{number}/{max_runs}] " + "; ".join(f"{wording.settings(s)} for {name}" for name, s in plan.items()))
            trial = run_once(words, [*options, f"--overrides={_overrides(plan)}"], {}, folder / str(number), patience)
            tuner.attempts.append(attempt := Attempt(plan, trial))
            say(f"      {tuner.objection(attempt) or f'x{tuner.gain(attempt):.2f}'}")
        is_whole = True
    except KeyboardInterrupt:
        say("interrupted; this is the best so far")
    result = tuner.conclusion()
    if as_json:
        click.echo(json.dumps(result, indent=1))
    else:
        print_tuning(result, tuner.best.trial.loaders, sys.stdout)
    sys.exit(0 if is_whole else 130)


def _overrides(plan: "Plan") -> str:
    """As it is built, a loader is known by its title and line alone."""
    known_as = {name: re.sub(r"(:\d+)(, \w+)?\)( #\d+)?$", r"\1)", name) for name in plan}
    return json.dumps(
        [{"name": k, "value": v, "loader": known_as[name]} for name in plan for k, v in plan[name].items()]
    )

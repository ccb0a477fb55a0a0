import json
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from looptrace.cli import rerunning, settings
from looptrace.cli.console import say
from looptrace.cli.launching import JobCommand, job_command
from looptrace.errors import LooptraceError

if TYPE_CHECKING:
    from looptrace.analysis.fairness import Plan

_FEWEST_FOR_A_TRIAL = 3  # the script's own settings, another, and its own again


@click.command(cls=JobCommand)
@rerunning.options
@click.option(
    "--max-runs",
    type=click.IntRange(1, 100),
    default=4,
    show_default=True,
    help="The first and the last have the script's own settings, so trying any other takes 3.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
@settings.watch_option
def tune(
    stop_after: str,
    give_up_after: float | None,
    keep_logs: bool,
    output: Path | None,
    max_runs: int,
    as_json: bool,
    watch: tuple[str, ...],
    words: list[str],
) -> None:
    """Find the best settings for a job's loaders in a few short runs, and say what to edit."""
    _, label = job_command(words)
    runner = rerunning.runner_for(words, [f"--watch={name}" for name in watch], stop_after, give_up_after, keep_logs)
    from looptrace.analysis.tuning import Attempt, Tuner, in_words
    from looptrace.report.tuning import print_tuning

    max_runs = max_runs if max_runs == 1 else max(max_runs, _FEWEST_FOR_A_TRIAL)
    folder = rerunning.empty_folder(output, f"{label}-tune")
    rerunning.announce(f"up to {max_runs}", stop_after, folder)
    say(f"[1/{max_runs}] {in_words({})}")
    baseline = runner.run({}, folder / "1")
    if baseline.error:
        hint = f" {rerunning.NO_LOADER}" if baseline.was_stopped and not baseline.loaders else ""
        raise LooptraceError(f"the job cannot be tuned: {baseline.error}.{hint}")
    tuner, is_whole = Tuner(baseline), False
    try:
        while (plan := tuner.next_plan(runs_left=max_runs - len(tuner.attempts))) is not None:
            say(f"[{(number := len(tuner.attempts) + 1)}/{max_runs}] {in_words(plan)}")
            trial = runner.run({}, folder / str(number), f"--overrides={_overrides(plan)}")
            tuner.attempts.append(attempt := Attempt(plan, trial))
            say(f"      {tuner.objection(attempt) or f'x{tuner.speed(attempt):.2f} of the first run'}")
        is_whole = True
    except KeyboardInterrupt:
        say("interrupted; this is the best so far")
    result = tuner.conclusion()
    if as_json:
        click.echo(json.dumps(result, indent=1))
    else:
        print_tuning(result, tuner.best.trial.loaders, sys.stdout)
    sys.exit(130 if not is_whole else int(not (result["is_measured"] or result["edits"])))


def _overrides(plan: "Plan") -> str:
    """As it is built, a loader is known by its title and line alone."""
    known_as = {name: re.sub(r"(:\d+)(, \w+)?\)( #\d+)?$", r"\1)", name) for name in plan}
    return json.dumps(
        [{"name": k, "value": v, "loader": known_as[name]} for name in plan for k, v in plan[name].items()]
    )

"""Runs a job again and again, under whatever settings an experiment asks for next."""

import contextlib
import json
import math
import os
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple, Protocol

from looptrace import words
from looptrace.experiments.trial import Plan, Trial
from looptrace.format import SUMMARY_FILE
from looptrace.launch.stopping import StopAfter
from looptrace.own_command import own_command
from looptrace.plugins import Settings

_ERROR_TYPE = re.compile(r"^(?:[\w.]+\.)?(\w*(?:Error|Exception))\b", re.MULTILINE)
_LOG_TAIL, _LINES_SHOWN = 200_000, 15
NO_LOADER = "If it needs longer to start, raise --give-up-after. `looptrace run` shows where its time goes."

_LEAST_PATIENCE_S, _USUAL_PATIENCE_S = 15.0, 300.0


class Proposal(NamedTuple):
    """A trial to run."""

    label: str
    folder_name: str
    settings: Settings
    """For every loader that has them."""
    plan: Plan
    """For particular loaders."""


class Experiment(Protocol):
    most_runs: int

    def next_trial(self) -> Proposal | None:
        """None when it is over. The first has the script's own settings."""

    def add(self, trial: Trial) -> str:
        """Takes the outcome of the last proposal, and returns it in a few words."""


@dataclass(frozen=True)
class Runner:
    job: list[str]
    """The words that name the job, as `looptrace run` takes them."""
    options: list[str]
    patience: float
    """Seconds without progress in loading, the job's start included, after which a run is given up."""
    say: Callable[[str], None]
    keeps_logs: bool = False

    def conduct(self, experiment: Experiment, folder: Path) -> bool:
        """Returns whether it ran to its end. Ctrl-C after the first trial leaves it with those that finished."""
        finished = 0
        try:
            while proposal := experiment.next_trial():
                self.say(f"[{finished + 1}/{experiment.most_runs}] {proposal.label}")
                self.say(f"      {experiment.add(self._run(proposal, folder / proposal.folder_name))}")
                finished += 1
        except KeyboardInterrupt:
            if not finished:
                raise
            self.say("interrupted; showing the runs that finished")
            return False
        return True

    def _run(self, proposal: Proposal, folder: Path) -> Trial:
        options = [*self.options, *(f"--set={name}={value}" for name, value in proposal.settings.items())]
        options += [f"--overrides={_overrides(proposal.plan)}"] * bool(proposal.plan)
        command = own_command(sys.executable, "run", "-o", str(folder), f"--give-up-after={self.patience}", *options)
        with self._log(folder) as log:
            status = _wait(subprocess.Popen([*command, *self.job], stdin=subprocess.DEVNULL, stdout=log, stderr=log))
            log.seek(max(0, log.seek(0, os.SEEK_END) - _LOG_TAIL))
            output = log.read().decode(errors="replace")
        summary: dict[str, Any] = {"loaders": [], "flaws": ["its report could not be written"], "stopped": False}
        with contextlib.suppress(OSError, ValueError):
            summary = json.loads((folder / SUMMARY_FILE).read_bytes())
        if status:
            self._show_end_of(output)
        error = _error(status, summary, output)
        return Trial(proposal.settings, folder, summary["loaders"], error, summary["stopped"], has_crashed=bool(status))

    def _log(self, folder: Path) -> IO[bytes]:
        """A job may print its credentials, so unless the user asks, its output is in no file that outlives the run."""
        return folder.with_name(f"{folder.name}.log").open("w+b") if self.keeps_logs else tempfile.TemporaryFile()

    def _show_end_of(self, output: str) -> None:
        """Down to the job's last error, since our own report follows that."""
        last = max((error.start() for error in _ERROR_TYPE.finditer(output)), default=len(output))
        lines = (output[:last] + output[last:].partition("\n")[0]).splitlines()
        for line in ("the run failed. Its output ends:", *(f"  {line}" for line in lines[-_LINES_SHOWN:])):
            self.say(line)


def patience_for(limit: StopAfter) -> float:
    """A job may need minutes to start, but not if whoever runs it expects to learn enough in a second."""
    return max(_LEAST_PATIENCE_S, 10 * limit.seconds) if limit.seconds else _USUAL_PATIENCE_S


def rates_in_words(trial: Trial) -> str:
    rates = [words.number(rate) for loader in trial.loaders if (rate := loader["samples_per_second"])]
    return trial.error or f"{', '.join(rates[:4])} samples/s"


def _overrides(plan: Plan) -> str:
    """As it is built, a loader is known by its title and line alone."""
    known_as = {name: re.sub(r"(:\d+)(, \w+)?\)( #\d+)?$", r"\1)", name) for name in plan}
    return json.dumps(
        [{"name": k, "value": v, "loader": known_as[name]} for name in plan for k, v in plan[name].items()]
    )


def _error(status: int, summary: dict[str, Any], output: str) -> str | None:
    if status:
        return f"it {words.ending(status)}" + "".join(f" ({kind})" for kind in _ERROR_TYPE.findall(output)[-1:])
    has_batches = any(loader["samples_per_second"] for loader in summary["loaders"])
    return next(iter(summary["flaws"]), None if has_batches else "no loader delivered a batch")


def _wait(process: "subprocess.Popen[bytes]") -> int:
    """However we are ended, the run in progress ends first."""
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        # Polars has an interrupted system call restarted, so a wait without a timeout would sleep through Ctrl-C.
        return process.wait(math.inf)
    except KeyboardInterrupt:
        try:
            process.wait(2)  # Ctrl-C has reached it too
        except subprocess.TimeoutExpired:
            process.terminate()
            process.wait()
        raise
    finally:
        signal.signal(signal.SIGTERM, previous)

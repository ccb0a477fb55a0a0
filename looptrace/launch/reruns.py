"""Runs a job again and again, for `sweep` and `tune`."""

import contextlib
import itertools
import json
import math
import os
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from looptrace import words
from looptrace.analysis.fairness import Trial
from looptrace.errors import LooptraceError
from looptrace.format import SUMMARY_FILE
from looptrace.launch.own_command import own_command
from looptrace.launch.stopping import StopAfter

MOST_RUNS = 500
_ERROR_TYPE = re.compile(r"^(?:[\w.]+\.)?(\w*(?:Error|Exception))\b", re.MULTILINE)
_LOG_TAIL, _LINES_SHOWN = 200_000, 15
_LEAST_PATIENCE_S, _USUAL_PATIENCE_S = 15.0, 300.0

Settings = dict[str, Any]


@dataclass(frozen=True)
class Sweep:
    choices: dict[str, list[Any]]
    repeats: int

    def __post_init__(self) -> None:
        runs = self.repeats
        for values in self.choices.values():
            runs *= len(values)
        if runs > MOST_RUNS:
            raise LooptraceError(
                f"that sweep would take {runs:,} runs, and the limit is {MOST_RUNS}. Try fewer values."
            )

    @property
    def settings(self) -> list[Settings]:
        return [dict(zip(self.choices, values, strict=True)) for values in itertools.product(*self.choices.values())]

    @property
    def order(self) -> list[Settings]:
        """Forwards, then backwards, so that steady drift cancels."""
        return [settings for turn in range(self.repeats) for settings in self.settings[:: -1 if turn % 2 else 1]]


@dataclass(frozen=True)
class Runner:
    job: list[str]
    """The words that name the job, as `looptrace run` takes them."""
    options: list[str]
    patience: float
    """Seconds without progress in loading, the job's start included, after which a run is given up."""
    say: Callable[[str], None]
    keeps_logs: bool = False

    def run(self, settings: Settings, folder: Path, *more_options: str) -> Trial:
        options = [*self.options, *more_options, *(f"--set={name}={value}" for name, value in settings.items())]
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
        return Trial(settings, folder, summary["loaders"], error, summary["stopped"], has_crashed=bool(status))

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


def trials(sweep: Sweep, runner: Runner, folder: Path) -> Iterator[Trial]:
    """The first and the last have the script's own settings. The first also warms whatever can be warmed."""
    for number, settings in enumerate([{}, *sweep.order, {}]):
        label = words.settings(settings) or ("own-settings" if number else "warm-up")
        trial = runner.run(settings, folder / f"{number:03}-{label.replace(', ', ',')}")
        rates = [words.number(rate) for loader in trial.loaders if (rate := loader["samples_per_second"])]
        runner.say(f"[{number}/{len(sweep.order) + 1}] {label}: {trial.error or ', '.join(rates[:4]) + ' samples/s'}")
        yield trial


def _error(status: int, summary: dict[str, Any], output: str) -> str | None:
    if status:
        ending = (
            f"it was killed by {words.signal_name(status)}" if status < 0 else f"it ended with exit status {status}"
        )
        return ending + "".join(f" ({kind})" for kind in _ERROR_TYPE.findall(output)[-1:])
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

"""Runs a job under each of several settings, in an order that keeps a warming cache from favouring any."""

import itertools
import json
import re
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from looptrace import words
from looptrace.analysis.trials import Trial
from looptrace.errors import LooptraceError
from looptrace.format import SUMMARY_FILE

MOST_RUNS = 500
_ERROR_LINE = re.compile(r"^(?:[\w.]+\.)?\w*(?:Error|Exception)\b.*", re.MULTILINE)
_LOG_TAIL = 200_000

Settings = dict[str, Any]


@dataclass(frozen=True)
class Sweep:
    job: list[str]
    """The words that name the job, as `looptrace run` takes them."""
    choices: dict[str, list[Any]]
    repeats: int
    run_options: list[str]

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


def trials(sweep: Sweep, folder: Path, say: Callable[[str], None]) -> Iterator[Trial]:
    """The first is a warm-up, with the script's own settings."""
    for number, settings in enumerate([{}, *sweep.order]):
        label = words.settings(settings) or "warm-up"
        trial = run_once(sweep.job, sweep.run_options, settings, folder / f"{number:03}-{label.replace(', ', ',')}")
        rates = [words.number(rate) for loader in trial.loaders if (rate := loader["samples_per_second"])]
        say(f"[{number}/{len(sweep.order)}] {label}: {trial.error or ', '.join(rates[:4]) + ' samples/s'}")
        yield trial


def run_once(
    job: list[str], options: list[str], settings: Settings, folder: Path, patience: float | None = None
) -> Trial:
    overrides = [f"--set={name}={value}" for name, value in settings.items()]
    command = [sys.executable, "-m", "looptrace", "run", "-o", str(folder), *options, *overrides, *job]
    log_path = folder.with_name(folder.name + ".log")
    with log_path.open("wb") as log:
        status = _wait(subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log), patience)
    if status is None:
        return Trial(settings, folder, [], f"it hung, and was ended after {words.duration(patience or 0)}")
    try:
        loaders = json.loads((folder / SUMMARY_FILE).read_bytes())["loaders"]
    except (OSError, ValueError):
        loaders = []
    if status:
        errors = _ERROR_LINE.findall(log_path.read_bytes()[-_LOG_TAIL:].decode(errors="replace"))
        ending = f"killed by {words.signal_name(status)}" if status < 0 else f"exit status {status}"
        return Trial(settings, folder, loaders, f"{ending}: {errors[-1][:200]}" if errors else ending)
    has_batches = any(loader["samples_per_second"] for loader in loaders)
    return Trial(settings, folder, loaders, None if has_batches else "no loader delivered a batch")


def _wait(process: "subprocess.Popen[bytes]", patience: float | None) -> int | None:
    """However the sweep is ended, the run in progress ends first. None if it outlasted our patience."""
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return process.wait(patience)
    except subprocess.TimeoutExpired:
        process.kill()  # which ends the job too
        process.wait()
        return None
    except KeyboardInterrupt:
        try:
            process.wait(2)  # Ctrl-C has reached it too
        except subprocess.TimeoutExpired:
            process.terminate()
            process.wait()
        raise
    finally:
        signal.signal(signal.SIGTERM, previous)

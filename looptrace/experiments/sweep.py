"""`looptrace sweep`: a grid of settings, each run several times, between two runs of the script's own."""

import itertools
import math
from typing import Any

from looptrace import plugins, words
from looptrace.errors import LooptraceError
from looptrace.experiments.runner import NO_LOADER, Proposal, rates_in_words
from looptrace.experiments.sweep_table import reached, tabulate
from looptrace.experiments.trial import Trial
from looptrace.summary.schema import Json

MOST_RUNS = 500


class Sweep:
    """`only` is a part of the names of the loaders that the settings are for."""

    def __init__(self, choices: dict[str, list[Any]], repeats: int, only: str | None = None) -> None:
        if (runs := repeats * math.prod(map(len, choices.values()))) > MOST_RUNS:
            raise LooptraceError(
                f"that sweep would take {runs:,} runs, and the limit is {MOST_RUNS}. Try fewer values."
            )
        self.settings = [dict(zip(choices, values, strict=True)) for values in itertools.product(*choices.values())]
        # Forwards and then backwards, so that steady drift cancels. The first run also warms whatever can be warmed.
        self.order = [{}, *(each for turn in range(repeats) for each in self.settings[:: -1 if turn % 2 else 1]), {}]
        self.most_runs, self._only, self._trials = len(self.order), only, list[Trial]()

    def next_trial(self) -> Proposal | None:
        if (number := len(self._trials)) == len(self.order):
            return None
        label = words.settings(self.order[number]) or ("own-settings" if number else "warm-up")
        return Proposal(label, f"{number:03}-{label.replace(', ', ',')}", self.order[number], {})

    def add(self, trial: Trial) -> str:
        if not self._trials:
            self._check_that_it_can_be_swept(trial)
        self._trials.append(trial)
        return rates_in_words(trial)

    def results(self) -> Json:
        originals = [trial for trial in self._trials if not trial.settings]
        return tabulate(self.settings, originals, [trial for trial in self._trials if trial.settings], self._only)

    def _check_that_it_can_be_swept(self, first: Trial) -> None:
        if first.error and not first.has_crashed and not first.loaders:
            raise LooptraceError(f"the job cannot be swept: {first.error}. {NO_LOADER}")
        if not first.error and not reached(first.loaders, self.settings[0], self._only):
            found = ", ".join(dict.fromkeys(other["name"] for other in first.loaders))
            which = f"no loader named like {self._only!r}" if self._only else "no loader"
            reported = [name for loader in first.loaders for name in loader["settings"]]
            hints = "".join(plugins.hint_at_counterpart(name, reported) for name in self.settings[0])
            raise LooptraceError(f"{which} has {' or '.join(self.settings[0])}. The job has: {found}.{hints}")

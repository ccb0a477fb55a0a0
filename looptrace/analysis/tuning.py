"""What `looptrace tune` tries next, and what it concludes. The model picks, and only measurements decide."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from looptrace import words
from looptrace.analysis.accounting import wait_share
from looptrace.analysis.job import first_ranks
from looptrace.analysis.machine import cores_of
from looptrace.analysis.memory import footprint
from looptrace.analysis.schema import SCHEMA_VERSION, Json, plain
from looptrace.analysis.trials import Trial
from looptrace.model import read_run
from looptrace.model.graph import Settings
from looptrace.model.libraries import loader_traces
from looptrace.model.trace import LoaderTrace

Plan = dict[str, Settings]
"""Changed settings, by the loader's name."""

TIE = 0.97
_WORTH_AN_EDIT = 1.05
_BLOCKS = 6
_DEEP = 8
_UNDERRATED = ("stragglers", "shallow-prefetch", "consumer-bound")  # a short replay meets too few of their rare waits
_CHANGES_THE_DATA = ("stale-worker-state", "duplicate-samples", "duplicate-rng", "shared-file-offset")


@dataclass
class Attempt:
    plan: Plan
    trial: Trial

    @cached_property
    def loaders(self) -> dict[str, LoaderTrace]:
        traces = [] if self.trial.error else first_ranks(loader_traces(read_run(self.trial.folder)))
        return {loader.name: loader for loader in traces if loader.rate}

    def rate(self, name: str) -> float | None:
        """A run that was stopped in its first epoch stands for a far longer one, whose start would not count."""
        if (loader := self.loaders.get(name)) is None:
            return None
        is_a_beginning = loader.capture.job.get("stopped") and loader.epochs.height == 1
        return (is_a_beginning and loader.steady_rate) or loader.rate

    @property
    def hazards(self) -> set[str]:
        return {f["id"] for loader in self.trial.loaders for f in loader["findings"] if f["id"] in _CHANGES_THE_DATA}

    @property
    def memory(self) -> float:
        return sum(footprint(loader, loader.settings).bytes for loader in self.loaders.values())

    @property
    def spread(self) -> float:
        """Two standard errors of the main loader's rate, from its parts of the run."""
        loader = max(self.loaders.values(), key=lambda loader: loader.seconds)
        got = loader.delivered["wait_end"].to_numpy()
        blocks = [
            block for block in np.array_split(np.diff(loader.steady.covering(0 * got, got)), _BLOCKS) if len(block)
        ]
        paces = np.array([block.mean() for block in blocks])
        return (
            float(2 * paces.std() / paces.mean() / math.sqrt(len(paces) - 1)) if len(paces) > 1 and paces.any() else 0.0
        )


class Tuner:
    def __init__(self, baseline: Trial) -> None:
        self.attempts = [Attempt({}, baseline)]

    def gain(self, attempt: Attempt) -> float:
        """The first run's work, at this attempt's rates."""
        first = self.attempts[0]
        seconds = {name: loader.seconds for name, loader in first.loaders.items()}
        slowing = {name: (first.rate(name) or 1) / (attempt.rate(name) or first.rate(name) or 1) for name in seconds}
        return (
            sum(seconds.values()) / sum(seconds[name] * slowing[name] for name in seconds) if attempt.loaders else 0.0
        )

    def objection(self, attempt: Attempt) -> str | None:
        new = sorted(attempt.hazards - self.attempts[0].hazards)
        return attempt.trial.error or (f"it changes the data ({words.listing(new)})" if new else None)

    @property
    def best(self) -> Attempt:
        """Of those that tie, the one with the least memory, and then the fewest changes."""
        sound = [attempt for attempt in self.attempts if not self.objection(attempt)]
        if (top := max(map(self.gain, sound))) < _WORTH_AN_EDIT:
            return self.attempts[0]
        near = (attempt for attempt in sound[1:] if self.gain(attempt) >= TIE * top)
        return min(near, key=lambda attempt: (round(attempt.memory / 1e7), sum(map(len, attempt.plan.values()))))

    def next_plan(self) -> Plan | None:
        """The untried change that the replays of the runs so far expect most of, if it would beat them all.

        Failing that, a guess, where the loop still waits after a change that paid, or for a reason that the replay
        is known to underrate.
        """
        sound = [attempt for attempt in self.attempts if not self.objection(attempt)]
        top, tried = max(map(self.gain, sound)), [attempt.plan for attempt in self.attempts]
        hopes = [
            (self.gain(each) * gain, self._merged(each.plan, plan)) for each in sound for gain, plan in _ideas(each)
        ]
        # A change that failed, or did less than it promised, says as much of any plan that contains it.
        failed = [attempt.plan for attempt in self.attempts if self.objection(attempt)]
        hopes = [
            (hope, plan) for hope, plan in hopes if plan not in tried and not any(_has(plan, bad) for bad in failed)
        ]
        hope, plan = max(hopes, key=lambda pair: pair[0], default=(0.0, {}))
        if hope * TIE > top:
            return plan
        guess = self._merged(self.best.plan, _guess(self.best))
        return None if guess in tried or any(_has(guess, bad) for bad in failed) else guess

    def _merged(self, plan: Plan, more: Plan) -> Plan:
        own = {name: loader.settings for name, loader in self.attempts[0].loaders.items()}
        merged = {name: {**plan.get(name, {}), **more.get(name, {})} for name in (plan | more) if name in own}
        changed = {
            name: {k: v for k, v in settings.items() if own[name].get(k) != v} for name, settings in merged.items()
        }
        return {name: settings for name, settings in changed.items() if settings}

    def conclusion(self) -> Json:
        best, first = self.best, self.attempts[0]
        spread = self.gain(best) * math.hypot(best.spread, first.spread) if best is not first else 0.0
        runs = [
            {"settings": each.plan, "gain": self.gain(each) or None, "folder": str(each.trial.folder)}
            | {"error": self.objection(each)}
            for each in self.attempts
        ]
        return dict(
            plain(
                {
                    "schema_version": SCHEMA_VERSION,
                    "settings": best.plan,
                    "gain": self.gain(best),
                    "spread": spread,
                    "memory_bytes": {"before": round(first.memory), "after": round(best.memory)},
                    "edits": [_edit(first.loaders[name], settings) for name, settings in best.plan.items()],
                    "best_run": str(best.trial.folder),
                    "runs": runs,
                }
            )
        )


def _ideas(attempt: Attempt) -> list[tuple[float, Plan]]:
    """Each loader's suggestions with their gains for the job, and the best of every loader together."""
    seconds = sum(loader.seconds for loader in attempt.loaders.values())
    is_short = any(attempt.rate(name) != loader.rate for name, loader in attempt.loaders.items())
    found, joint, saved = [], Plan(), 0.0
    for entry in {entry["name"]: entry for entry in reversed(attempt.trial.loaders) if entry["suggestions"]}.values():
        for place, each in enumerate(each for each in entry["suggestions"] if each["is_setting"]):
            plan = {**each["together"], entry["name"]: each["settings"]}
            theirs = sum(attempt.loaders[name].seconds for name in plan if name in attempt.loaders)
            saving = theirs * (1 - 1 / each["steady_gain" if is_short else "gain"])
            found.append((seconds / (seconds - saving), plan))
            if place == 0 and saving > 0 and not joint.keys() & plan.keys():
                joint, saved = joint | plan, saved + saving
    return [(seconds / (seconds - saved), joint), *found]


def _guess(attempt: Attempt) -> Plan:
    """Twice the workers and a deep queue, for loaders that keep the loop waiting while cores are free."""
    plan = Plan()
    for entry in attempt.trial.loaders:
        loader, is_unpredicted = attempt.loaders.get(entry["name"]), (entry["self_check"] or {}).get("warning")
        is_promising = is_unpredicted or entry["cause"] in _UNDERRATED or entry["name"] in attempt.plan
        if not loader or not is_promising or cores_of(loader).are_full:
            continue
        if wait_share(loader, "loading") < 1 - 1 / _WORTH_AN_EDIT or not (loader.worker_count or is_unpredicted):
            continue
        settings = {loader.worker_setting: max(2, 2 * loader.worker_count)}
        tunable = loader.tunable(loader.completed(settings))
        settings |= {s.name: max(_DEEP, loader.settings[s.name] or 0) for s in tunable if s.role == "depth"}
        if not any(s.needs_code for s in tunable) and not footprint(loader, loader.completed(settings)).obstacle:
            plan[loader.name] = settings
    return plan


def _has(plan: Plan, part: Plan) -> bool:
    return all(settings.items() <= plan.get(name, {}).items() for name, settings in part.items())


def _edit(loader: LoaderTrace, settings: Settings) -> Json:
    risks = [s.risk for s in loader.tunable(loader.completed(settings)) if s.name in settings and s.risk]
    arguments, where = loader.as_the_user_writes(settings)
    place = {"loader": loader.name, "file": loader.facts["file"], "line": loader.facts["line"]}
    return {**place, "arguments": arguments, "where": where, "risks": risks}

"""What `looptrace tune` tries next, and what it concludes. The model picks, and only measurements decide."""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property

from looptrace import words
from looptrace.errors import LooptraceError
from looptrace.experiments import fairness
from looptrace.experiments.runner import NO_LOADER, Proposal, rates_in_words
from looptrace.experiments.trial import Plan, Trial
from looptrace.plugins import Settings
from looptrace.profile.loader import LoaderProfile
from looptrace.simulate.memory import footprint
from looptrace.summary.schema import SCHEMA_VERSION, Json, plain

TIE = 0.97
_WORTH_AN_EDIT = 1.05
_DEEP = 8
_UNDERRATED = ("stragglers", "shallow-prefetch", "consumer-bound")  # A short run meets too few of their rare waits.


@dataclass(eq=False)
class Attempt:
    plan: Plan
    trial: Trial

    @cached_property
    def loaders(self) -> dict[str, LoaderProfile]:
        return {} if self.trial.error else {x.name: x for x in self.trial.job.main_loaders if x.rate}

    def rate(self, name: str) -> float | None:
        """A run that was stopped in its first epoch stands for a far longer one, whose start would not count."""
        if (loader := self.loaders.get(name)) is None:
            return None
        if loader.unseen_device and not self.trial.was_stopped:  # Its queue of steps is done only when the job is.
            last_batch = max(each.active[-1][1] + each.shift for each in self.loaders.values()) / 1e9
            return loader.samples / (loader.seconds + loader.job_seconds - last_batch)
        is_a_beginning = self.trial.was_stopped and loader.epoch_count == 1
        return (is_a_beginning and loader.steady_rate) or loader.rate

    @property
    def memory(self) -> float:
        return sum(footprint(loader, loader.settings).bytes for loader in self.loaders.values())

    @property
    def spread(self) -> float:
        return max(self.loaders.values(), key=lambda loader: loader.seconds).rate_spread


class Tuner:
    """An attempt with no plan is a run of the script's own settings. Each trial is judged against the faster of those
    on either side of it, so that neither a cache that fills nor a machine that slows can pass for a gain."""

    def __init__(self, most_runs: int) -> None:
        self.most_runs, self.attempts, self._proposed = most_runs, list[Attempt](), Plan()
        self._judged: dict[tuple[Attempt, frozenset[str]], Json | None] = {}

    def next_trial(self) -> Proposal | None:
        if (plan := self.next_plan(self.most_runs - len(self.attempts)) if self.attempts else {}) is None:
            return None
        self._proposed = plan
        return Proposal(in_words(plan), str(len(self.attempts) + 1), {}, plan)

    def add(self, trial: Trial) -> str:
        if trial.error and not self.attempts:
            hint = words.when(trial.was_stopped and not trial.loaders, f" {NO_LOADER}")
            raise LooptraceError(f"the job cannot be tuned: {trial.error}.{hint}")
        self.attempts.append(attempt := Attempt(self._proposed, trial))
        if len(self.attempts) == 1:
            return rates_in_words(trial)
        return self.objection(attempt) or f"{self.speed(attempt):.2f}x as fast as the first run"

    def speed(self, attempt: Attempt) -> float:
        """The first run's work at this attempt's rates, as a ratio to the first run."""
        first = self.attempts[0]
        seconds = {name: loader.seconds for name, loader in first.loaders.items()}
        slowing = {name: (first.rate(name) or 1) / (attempt.rate(name) or first.rate(name) or 1) for name in seconds}
        return (
            sum(seconds.values()) / sum(seconds[name] * slowing[name] for name in seconds) if attempt.loaders else 0.0
        )

    def gain(self, attempt: Attempt) -> float:
        return self.speed(attempt) / max(map(self.speed, self._originals_around(attempt)))

    def objection(self, attempt: Attempt) -> str | None:
        return self._unfairness(attempt) or self._change_of_data(attempt)

    def _unfairness(self, attempt: Attempt) -> str | None:
        return fairness.objection(attempt.trial, self.attempts[0].trial, attempt.plan)

    def _change_of_data(self, attempt: Attempt) -> str | None:
        data = self.data(attempt)
        return f"it changes the data: {data['reason']}" if data and data["result"] == "different" else None

    def data(self, attempt: Attempt) -> Json | None:
        """Whether a trial gives the first run's data. A job may differ from itself, and then no setting is to blame."""
        data = self._judge_data(attempt, attempt.plan) if attempt.plan and not attempt.trial.error else None
        again = (self._judge_data(x, attempt.plan) for x in self.attempts[1:] if not (x.plan or self._unfairness(x)))
        if data and data["result"] == "different" and any(own and own["result"] == "different" for own in again):
            return data | {"result": "unknown", "reason": "the script's own settings give other data in each run too"}
        return data

    def _judge_data(self, attempt: Attempt, plan: Plan) -> Json | None:
        if (key := (attempt, frozenset(plan))) not in self._judged:
            self._judged[key] = fairness.judge_data(attempt.trial, self.attempts[0].trial, plan)
        return self._judged[key]

    @property
    def _sound(self) -> list[Attempt]:
        return [attempt for attempt in self.attempts if not self.objection(attempt)]

    def _originals_around(self, attempt: Attempt) -> list[Attempt]:
        """The one before it and, if there has been one, the one after."""
        place, originals = self.attempts.index(attempt), [each for each in self._sound if not each.plan]
        before = [each for each in originals if self.attempts.index(each) < place] or originals[:1]
        return [before[-1], *[each for each in originals if self.attempts.index(each) > place][:1]]

    def _spread(self, attempt: Attempt) -> float:
        original = max(self._originals_around(attempt), key=self.speed)
        return self.gain(attempt) * math.hypot(attempt.spread, original.spread)

    @property
    def best(self) -> Attempt:
        """Of those that tie, the one with the least memory, and then the fewest changes."""
        gains = {each: self.gain(each) for each in self._sound if each.plan}
        gains = {each: gain for each, gain in gains.items() if gain >= max(_WORTH_AN_EDIT, 1 + self._spread(each))}
        if not gains:
            return next(each for each in reversed(self._sound) if not each.plan)
        near = (attempt for attempt, gain in gains.items() if gain >= TIE * max(gains.values()))
        return min(near, key=lambda attempt: (round(attempt.memory / 1e7), sum(map(len, attempt.plan.values()))))

    def next_plan(self, runs_left: int) -> Plan | None:
        """None when there is no more to learn. The last run is kept for the script's own settings."""
        if runs_left > 1 and (plan := self._next_change()):
            return plan
        last = self.attempts[-1]
        since = itertools.takewhile(lambda attempt: attempt.plan, reversed(self.attempts))
        if runs_left and any(not self._unfairness(attempt) for attempt in since):
            return {}
        # The job has changed by itself, so what looked best is tried once more under the new conditions.
        if runs_left > 1 and not last.plan and not self.best.plan and self._drift():
            return max((each for each in self._sound if each.plan), key=self.speed).plan
        return None

    def _drift(self) -> str | None:
        trials = [each for each in self._sound if each.plan]
        around = self._originals_around(self.best if self.best.plan else trials[-1]) if trials else []
        return fairness.drift_in_words(self.speed(around[1]) / self.speed(around[0])) if len(around) > 1 else None

    def _next_change(self) -> Plan | None:
        """The untried change that the simulations of the runs so far expect most of, if it would beat them all.

        Failing that, a guess, where the loop still waits after a change that paid, or for a reason that simulation
        is known to underrate.
        """
        sound = self._sound
        top, tried = max(map(self.speed, sound)), [attempt.plan for attempt in self.attempts]
        hopes = [
            (self.speed(each) * gain, self._merged(each.plan, plan)) for each in sound for gain, plan in _ideas(each)
        ]
        # A change that failed, or did less than it promised, says as much of any plan that contains it.
        failed = [attempt.plan for attempt in self.attempts if attempt.plan and self.objection(attempt)]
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
        runs = [
            {
                "settings": each.plan,
                "gain": None if self.objection(each) else self.gain(each) if each.plan else self.speed(each),
                "folder": str(each.trial.folder),
                "error": self.objection(each),
            }
            for each in self.attempts
        ]
        is_measured, doubt = self._standing(best)
        result = {
            "schema_version": SCHEMA_VERSION,
            "settings": best.plan,
            "gain": (self.gain(best) if is_measured else None) if best.plan else 1.0,
            "spread": self._spread(best) if best.plan and is_measured else 0.0,
            "is_measured": is_measured,
            "doubt": doubt,
            "data": self.data(best),
            "memory_bytes": {"before": round(first.memory), "after": round((best if best.plan else first).memory)},
            "edits": [x for name, settings in best.plan.items() for x in _edits(first.loaders[name], settings)],
            "best_run": str(best.trial.folder),
            "runs": runs,
        }
        return dict(plain(result))

    def _standing(self, best: Attempt) -> tuple[bool, str | None]:
        """Whether the result rests on measurements that nothing else explains, and what stands in its way."""
        first, tried = self.attempts[0], [each for each in self.attempts if each.plan]
        sound = [each for each in tried if not self.objection(each)]
        if not tried:
            costliest = first.trial.loaders[0]
            if self._next_change():
                return False, "No run was left in which to try a setting."
            return (False, costliest["verdict"]) if costliest["cause"] == "unknown" else (True, None)
        if not sound:  # A setting that breaks the job has been measured to do so.
            has_broken = all(
                x.trial.has_crashed or fairness.changes_the_data(x.trial, first.trial) or not self._unfairness(x)
                for x in tried
            )
            hint = " A job that resumes from its checkpoint must start afresh in each run, to be tuned."
            said = f"{in_words(tried[0].plan)} could not be used, since {self.objection(tried[0])}."
            return has_broken, said + words.when(not has_broken and "no effect" not in said, hint)
        if len(self._originals_around(best if best.plan else sound[-1])) < 2:
            fault = next((self.objection(each) for each in self.attempts[1:] if not each.plan), None)
            why = f"could not be measured again, since {fault}" if fault else "were not measured again"
            return False, f"The script's own settings {why}. So the order of the runs may explain any difference."
        if (
            best.plan
            and best.trial.was_stopped
            and (device := next(filter(None, (each.unseen_device for each in best.loaders.values())), None))
        ):
            faster = f"Batches came {self.gain(best):.2f}x as fast"
            return False, f"{faster}, but looptrace cannot see whether {device} kept up with them."
        drift = self._drift()
        return bool(best.plan) or not drift, drift and f"{drift} Each trial is judged against the faster of the two."


def in_words(plan: Plan) -> str:
    changes = "; ".join(f"{words.settings(settings)} for {name}" for name, settings in plan.items())
    return changes or "the script's own settings"


def _ideas(attempt: Attempt) -> list[tuple[float, Plan]]:
    """Each loader's suggestions with their gains for the job, and the best of every loader together."""
    seconds = sum(loader.seconds for loader in attempt.loaders.values())
    is_short = any(attempt.rate(name) != loader.rate for name, loader in attempt.loaders.items())
    found, joint, saved = [], Plan(), 0.0
    for entry in {entry["name"]: entry for entry in reversed(attempt.trial.loaders) if entry["suggestions"]}.values():
        for place, each in enumerate(each for each in entry["suggestions"] if each["is_setting"]):
            plan = {**each["together"], entry["name"]: each["settings"]}
            theirs = sum(attempt.loaders[name].seconds for name in plan if name in attempt.loaders)
            saving = theirs * (1 - 1 / (each["steady_gain" if is_short else "gain"] or each["loading_gain"]))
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
        if not loader or not is_promising or loader.cores.are_full:
            continue
        if loader.wait_share("loading") < 1 - 1 / _WORTH_AN_EDIT or not (loader.model.worker_count or is_unpredicted):
            continue
        settings = {loader.model.worker_setting: max(2, 2 * loader.model.worker_count)}
        tunable = loader.model.tunable(loader.model.completed(settings))
        settings |= {s.name: max(_DEEP, loader.settings[s.name] or 0) for s in tunable if s.role == "depth"}
        if not any(s.needs_code for s in tunable) and not footprint(loader, loader.model.completed(settings)).obstacle:
            plan[loader.name] = settings
    return plan


def _has(plan: Plan, part: Plan) -> bool:
    return all(settings.items() <= plan.get(name, {}).items() for name, settings in part.items())


def _edits(loader: LoaderProfile, settings: Settings) -> list[Json]:
    risks = [s.risk for s in loader.model.tunable(loader.model.completed(settings)) if s.name in settings and s.risk]
    edits: list[Json] = []
    for arguments, where, place in loader.model.edits(settings):
        file, line = place or (loader.file, loader.line)
        about = {"loader": loader.name, "file": file, "line": line}
        edits.append({**about, "arguments": arguments, "where": where, "risks": [] if edits else risks})
    return edits

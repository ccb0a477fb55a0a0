"""What a rule returns, and what it is given."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from looptrace.analysis import gaps
from looptrace.analysis.intervals import Intervals
from looptrace.analysis.measurements import Measurements
from looptrace.analysis.replay.advice import Advisor
from looptrace.analysis.replay.predictor import Predictor, Settings, why_unpredictable
from looptrace.analysis.waits import SHUT_DOWN, START_UP, by_group


@dataclass(frozen=True)
class Finding:
    id: str
    message: str
    advice: str
    evidence: dict[str, Any] = field(default_factory=dict)
    cost_seconds: float | None = None
    window: tuple[int, int] | None = None
    """The stretch of the run that shows it."""
    reason: str | None = None
    """For a cause: the clause that follows "More workers will not help:"."""
    stage: str | None = None
    """For a cause that lies in the user's code: the stage whose speeding up is worth pricing."""
    remedy: tuple[str, Settings] | None = None
    """For a cause that no setting lifts: the remedy in words, and its effect on the replay."""


def unknown(reason: str, advice: str) -> Finding:
    return Finding("unknown", f"No cause can be named: {reason}.", advice, reason=reason)


class Case:
    """One loader under examination."""

    def __init__(self, run: Measurements) -> None:
        self.run = run

    @cached_property
    def gap(self) -> gaps.Gap | None:
        return gaps.in_timing(self.run)

    @cached_property
    def advisor(self) -> Advisor | None:
        return None if why_unpredictable(self.run) else Advisor(Predictor(self.run))

    def gain(self, changes: Settings) -> float:
        return self.advisor.predictor.gain(changes) if self.advisor else 1.0

    @cached_property
    def _one_off(self) -> dict[str, float]:
        """Warm-up that a longer run would not pay again, and so is no limit. In seconds by group."""
        run, whole = self.run, by_group(self.run.wait_seconds)
        is_whole_job = run.epochs["exhausted"].to_list() == [True] and not run.settings.get("persistent_workers")
        if (
            len(run.generations) > 1
            or run.delivered.is_empty()
            or (is_whole_job and whole["start-up"] > run.seconds / 2)
        ):
            return {}
        in_first_epoch = run.account.during(Intervals.of(run.epochs.head(1))).get(START_UP, 0.0)
        one_off = {"start-up": in_first_epoch + run.wait_seconds.get(SHUT_DOWN, 0.0)}
        if run.delivered.height >= 4 * max(2, run.worker_count):  # with fewer, the first round is most of the run
            filling = Intervals.between([(run.epochs["start"][0], run.delivered["wait_end"][0])])
            waited = by_group(run.account.during(filling))
            one_off |= {group: waited[group] for group in ("loading", "transfer", "operators")}
        return one_off

    @property
    def one_off_seconds(self) -> float:
        return sum(self._one_off.values())

    @cached_property
    def waits(self) -> dict[str, float]:
        """The wait that recurs, in seconds by group, largest first."""
        groups = by_group(self.run.wait_seconds).items()
        recurring = ((group, max(0.0, seconds - self._one_off.get(group, 0.0))) for group, seconds in groups)
        return dict(sorted(recurring, key=lambda item: -item[1]))

    def share(self, *groups: str) -> float:
        """Of the loop's time, the part spent waiting for these groups, or for any."""
        seconds = sum(self.waits[group] for group in groups or self.waits)
        return seconds / max(self.run.seconds - self.one_off_seconds, 1e-9)

    @cached_property
    def typical_stretch(self) -> tuple[int, int] | None:
        """A dozen batches from the middle of the run."""
        batches = self.run.delivered
        middle = batches.slice(max(0, batches.height // 2 - 6), 12)
        return (middle["wait_start"][0], middle["wait_end"][-1]) if middle.height else None

"""What a rule returns, and what it is given."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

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


class Case:
    """One loader under examination."""

    def __init__(self, run: Measurements) -> None:
        self.run = run

    @cached_property
    def advisor(self) -> Advisor | None:
        return None if why_unpredictable(self.run) else Advisor(Predictor(self.run))

    def gain(self, changes: Settings) -> float:
        return self.advisor.predictor.gain(changes) if self.advisor else 1.0

    @cached_property
    def one_off_seconds(self) -> float:
        """Start-up that a longer run would not pay again, and so is no limit."""
        run = self.run
        seconds = sum(run.wait_seconds.get(cause, 0.0) for cause in (START_UP, SHUT_DOWN))
        if len(run.generations) > 1:
            return 0.0
        is_whole_job = (
            run.epochs.height == 1 and run.epochs["exhausted"].all() and not run.settings.get("persistent_workers")
        )
        if is_whole_job and seconds > 0.5 * run.seconds:
            return 0.0
        first = Intervals.of(run.epochs.head(1))
        return run.account.during(first).get(START_UP, 0.0) + run.wait_seconds.get(SHUT_DOWN, 0.0)

    @cached_property
    def waits(self) -> dict[str, float]:
        """The wait that recurs, in seconds by group, largest first."""
        groups = by_group(self.run.wait_seconds)
        groups["start-up"] = max(0.0, groups["start-up"] - self.one_off_seconds)
        return dict(sorted(groups.items(), key=lambda item: -item[1]))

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

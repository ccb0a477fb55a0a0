"""What a cause, a hazard or any other finding says."""

from dataclasses import dataclass, field
from typing import Any

from looptrace.analysis.changes import Change
from looptrace.model.trace import LoaderTrace

FEWEST_BATCHES = 8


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
    slow_part: str | None = None
    """For a cause that lies in the user's code: the part whose speeding up is worth pricing."""
    rewrite: tuple[str, Change] | None = None
    """For a cause that no setting lifts: the remedy in words, and its effect on the replay."""


def unknown(reason: str, advice: str) -> Finding:
    return Finding("unknown", f"No cause can be named: {reason}.", advice, reason=reason)


def typical_stretch(loader: LoaderTrace) -> tuple[int, int] | None:
    """A dozen batches from the middle of the run."""
    middle = loader.delivered.slice(max(0, loader.delivered.height // 2 - 6), 12)
    return (middle["wait_start"][0], middle["wait_end"][-1]) if middle.height else None

"""The result of one comparison."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

Result = Literal["identical", "close", "unknown", "different"]

_BEST_FIRST: tuple[Result, ...] = ("identical", "close", "unknown", "different")


@dataclass(frozen=True)
class Outcome:
    result: Result
    reason: str | None = None
    """A clause with no capital and no full stop. For a field, the field is its subject."""
    index: int | None = None
    """Of the first sample that differs, or its position in a stream."""
    distance: float | None = None
    """For `close` values: how far apart they are, as a share of how much they vary."""

    @property
    def passes(self) -> bool:
        return self.result in ("identical", "close")


IDENTICAL = Outcome("identical")


class Judgement(NamedTuple):
    """Of one loader."""

    fields: dict[str, Outcome]
    checks: dict[str, Outcome]
    """Of all that is not one field, such as the order."""
    compared: int = 0
    unit: str = "sample"
    """What `compared` counts."""


def worst(outcomes: Iterable[Outcome]) -> Outcome:
    """Of equally bad ones, the first."""
    return max(outcomes, key=lambda outcome: _BEST_FIRST.index(outcome.result), default=IDENTICAL)

"""Where sampled stacks say that the time went: the costliest lines of each stage."""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec import Struct, structs

from looptrace.profile.graph import Cut


class StackTime(NamedTuple):
    """Sums over some stacks."""

    stacks: float = 0.0
    seconds: float = 0.0
    squares: float = 0.0
    """Of each stack's seconds, for the sampling error."""
    ready: float = 0.0
    """The seconds in which the thread was running, or waiting only for a core."""
    beside_helpers: float = 0.0
    """The seconds in which it was ready or blocked on a lock, as a thread is while its pool works for it."""
    slow_count: float = 0.0
    """Of those that fell in unusually slow samples."""
    slow_seconds: float = 0.0

    @classmethod
    def total(cls, parts: Iterable["StackTime"]) -> "StackTime":
        return cls(*map(sum, zip(*parts, strict=True)))

    def times(self, factor: float) -> "StackTime":
        """The same stacks, each standing for that much more time."""
        return self._replace(
            seconds=self.seconds * factor,
            squares=self.squares * factor**2,
            ready=self.ready * factor,
            beside_helpers=self.beside_helpers * factor,
            slow_seconds=self.slow_seconds * factor,
        )

    def cut_from(self, whole: "StackTime", role: str) -> Cut:
        """What goes from a role's costs if these stacks' time does."""
        blocked, all_blocked = self.seconds - self.ready, whole.seconds - whole.ready
        return Cut(
            role,
            self.ready / (whole.ready or 1),
            blocked / all_blocked if all_blocked > 1e-9 else 0.0,
            2 * self.slow_count > self.stacks,
            self.beside_helpers / (whole.beside_helpers or 1),
        )


class Line(Struct, kw_only=True):
    """One line in one stage. docs/reference.md describes the fields, as those of a hotspot."""

    stage: str
    file: str
    line: int
    function: str
    state: str
    inside: str | None = None
    blocked_on: str | None = None
    source: str | None = None
    detail: str | None = None
    advice: str | None = None
    edit_at: str | None = None
    short_place: str | None = None
    """As `packages.short_place` gives it with the run's own list of libraries."""
    by_role: dict[str, StackTime] = {}
    """A line's time may lie in several of the simulation's costs."""
    remedied: dict[str, StackTime] = {}
    """By role, the time that `advice` would remove from this line and from others. Empty if that is not known."""
    is_cached_by_advice: bool = False
    """Each run of the job would still spend that time once on every sample, to fill the cache."""
    is_state_spared_by_advice: bool = False
    """The workers' state would no longer be sent with every batch either."""

    @property
    def place(self) -> tuple[str, str, int]:
        return self.stage, self.file, self.line

    @property
    def time(self) -> StackTime:
        return StackTime.total(self.by_role.values())


class Lines(Struct, kw_only=True):
    lines: list[Line] = []
    by_stage: dict[str, StackTime] = {}
    """Of all stacks, and not only those of the lines above."""
    by_role: dict[str, StackTime] = {}
    on_other_threads: float = 0.0
    """The seconds for which loading waited for Python threads that were running its work."""


def pooled(tables: list[Lines]) -> Lines:
    """Several ranks' stacks as one sample. Each line is described as in the rank where it took longest."""
    alike: dict[tuple[str, str, int], list[Line]] = {}
    for line in (line for table in tables for line in table.lines):
        alike.setdefault(line.place, []).append(line)
    lines = [_merged(same) for same in alike.values()]
    return Lines(
        lines=lines,
        by_stage=_added(table.by_stage for table in tables),
        by_role=_added(table.by_role for table in tables),
    )


def _merged(same: list[Line]) -> Line:
    longest = max(same, key=lambda line: line.time.seconds)
    remedied = _added(line.remedied for line in same if line.advice == longest.advice)
    return structs.replace(longest, by_role=_added(line.by_role for line in same), remedied=remedied)


def _added(tables: Iterable[dict[str, StackTime]]) -> dict[str, StackTime]:
    parts: dict[str, list[StackTime]] = {}
    for name, time in (item for table in tables for item in table.items()):
        parts.setdefault(name, []).append(time)
    return {name: StackTime.total(times) for name, times in parts.items()}

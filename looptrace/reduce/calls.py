"""Sampled stacks with their frames, added up where they are alike. Costly lines are worked out on these."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple, TypeVar

import polars as pl

from looptrace.format.kernel import LOCK
from looptrace.profile.lines import StackTime
from looptrace.read import Capture
from looptrace.read.origins import Frame, call_paths

LOADING = ("sample", "collate", "sampler", "startup")
"""The stages that do a loader's work. Of other stacks, which are many and deep, only the leading frame is kept."""
NOT_READY = ("blocked", "waiting-for-gil")

_seconds, _is_ready = pl.col("weight") / 1e9, ~pl.col("state").is_in(NOT_READY)
SUMS = {
    "stacks": pl.len(),
    "seconds": _seconds.sum(),
    "squares": (_seconds**2).sum(),
    "ready": (_seconds * _is_ready).sum(),
    "beside_helpers": (_seconds * (_is_ready | pl.col("blocked_on").eq_missing(LOCK))).sum(),
    "slow_count": pl.col("slow").sum(),
    "slow_seconds": (_seconds * pl.col("slow")).sum(),
}
"""The fields of a `StackTime`."""
_ALIKE = ("stage", "role", "state", "blocked_on", "inside", "stack", "file", "line", "function", "is_own", "depth")

Key = TypeVar("Key", bound=Hashable)


class Call(NamedTuple):
    stage: str
    role: str
    state: str
    blocked_on: str | None
    inside: str | None
    frames: tuple[Frame, ...]
    """Outermost first."""
    floor: int
    """Where the frames beneath a loader's call begin, or zero if there is no such call."""
    lead: int | None
    """The frame that is charged for the time, or None if no line should be."""
    time: StackTime
    runs_on: str | None = None
    """Where the work was done, in words, if it was handed on."""

    @property
    def frame(self) -> Frame:
        assert self.lead is not None
        return self.frames[self.lead]

    @property
    def beneath(self) -> tuple[Frame, ...]:
        return () if self.lead is None else self.frames[self.lead + 1 :]

    @property
    def is_ready(self) -> bool:
        return self.state not in NOT_READY


def calls_of(capture: Capture, stacks: pl.DataFrame) -> list[Call]:
    """`stacks` are as `staged` gives them, each with a `role`."""
    alike = stacks.group_by(*_ALIKE, "floor", maintain_order=True).agg(**SUMS)
    paths, calls = call_paths(capture, alike.filter(pl.col("stage").is_in(LOADING))["stack"]), []
    for (
        stage,
        role,
        state,
        blocked_on,
        inside,
        stack,
        file,
        line,
        function,
        is_own,
        depth,
        floor,
        *sums,
    ) in alike.rows():
        if stage in LOADING or line is None:
            frames, first = paths.get(stack, ()), 0 if floor is None else floor + 1
        else:
            frames, first, depth = (Frame(file, line, function, None if is_own else "a library"),), 0, 0
        calls.append(Call(stage, role, state, blocked_on, inside, frames, first, depth, StackTime(*sums)))
    return calls


def seconds(calls: Iterable[Call]) -> float:
    return sum(call.time.seconds for call in calls)


def grouped(calls: Iterable[Call], key: Callable[[Call], Key]) -> dict[Key, list[Call]]:
    """The group that took longest comes first."""
    groups = defaultdict(list)
    for call in calls:
        groups[key(call)].append(call)
    return dict(sorted(groups.items(), key=lambda group: -seconds(group[1])))


def commonest(calls: Iterable[Call], key: Callable[[Call], Key]) -> Key:
    return next(iter(grouped(calls, key)))


def time_by(calls: Iterable[Call], key: Callable[[Call], str]) -> dict[str, StackTime]:
    return {name: StackTime.total(call.time for call in own) for name, own in grouped(calls, key).items()}

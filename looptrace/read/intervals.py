"""Stretches of time as sorted arrays, and the charging of one set of them to causes."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

from looptrace.profile.waits import UNEXPLAINED

Times = NDArray[np.int64]
Shares = NDArray[np.float64]


@dataclass(frozen=True)
class Intervals:
    """Sorted and disjoint. `shares` splits each interval among causes, and sums to one for each."""

    start: Times
    end: Times
    shares: Mapping[str, Shares] = field(default_factory=dict)

    @classmethod
    def of(cls, frame: pl.DataFrame, shares: Mapping[str, pl.Expr] | str | None = None) -> "Intervals":
        """From a table with `start` and `end`. Where rows overlap, the earlier keeps the time."""
        return cls.from_arrays(*_arrays(_timed(frame), shares))

    @classmethod
    def by_worker(
        cls, frame: pl.DataFrame, shares: Mapping[str, pl.Expr] | str | None = None
    ) -> dict[int, "Intervals"]:
        """The same for the rows of each `worker_id`."""
        start, end, columns = _arrays(frame := _timed(frame), shares)
        workers = frame["worker_id"].fill_null(-1).to_numpy()
        rows = {worker: workers == worker for worker in np.unique(workers).tolist()}
        return {
            worker: cls.from_arrays(start[own], end[own], {name: column[own] for name, column in columns.items()})
            for worker, own in rows.items()
        }

    @classmethod
    def from_arrays(cls, start: Times, end: Times, shares: Mapping[str, Shares] | None = None) -> "Intervals":
        order = slice(None) if (start[1:] >= start[:-1]).all() else np.argsort(start, kind="stable")
        end = np.maximum.accumulate(end[order])
        start = np.maximum(start[order], np.concatenate([[np.iinfo(np.int64).min], end[:-1]])[: len(end)])
        kept = end > start
        return cls(start[kept], end[kept], {name: share[order][kept] for name, share in (shares or {}).items()})

    @classmethod
    def between(cls, pairs: Iterable[tuple[int, int]], cause: str | None = None) -> "Intervals":
        start, end = np.array(list(pairs), np.int64).reshape(-1, 2).T
        return cls.from_arrays(start, end, {cause: np.ones(len(start))} if cause else None)

    @classmethod
    def union(cls, parts: Iterable["Intervals"]) -> "Intervals":
        """With the shares that the first part has, which all must have."""
        if not (listed := list(parts)):
            return cls.between([])
        start, end = np.concatenate([each.start for each in listed]), np.concatenate([each.end for each in listed])
        shares = {name: np.concatenate([each.shares[name] for each in listed]) for name in listed[0].shares}
        return cls.from_arrays(start, end, shares)

    def charged_to(self, cause: str) -> "Intervals":
        return Intervals(self.start, self.end, {cause: np.ones(len(self.start))})

    @property
    def extent(self) -> tuple[int, int]:
        return (int(self.start[0]), int(self.end[-1])) if len(self.start) else (0, 0)

    @cached_property
    def seconds(self) -> float:
        return float((self.end - self.start).sum()) / 1e9

    def __and__(self, other: "Intervals") -> "Intervals":
        """The time in both, with this one's shares."""
        first = np.searchsorted(other.end, self.start, "right")
        counts = np.maximum(np.searchsorted(other.start, self.end, "left") - first, 0)
        own = np.repeat(np.arange(len(counts)), counts)
        theirs = np.arange(len(own)) + np.repeat(first - (np.cumsum(counts) - counts), counts)
        return Intervals(
            np.maximum(self.start[own], other.start[theirs]),
            np.minimum(self.end[own], other.end[theirs]),
            {name: share[own] for name, share in self.shares.items()},
        )

    def __sub__(self, other: "Intervals") -> "Intervals":
        limits = np.iinfo(np.int64)
        gaps = np.concatenate([[limits.min], other.end]), np.concatenate([other.start, [limits.max]])
        is_gap = gaps[1] > gaps[0]
        return self & Intervals(gaps[0][is_gap], gaps[1][is_gap])

    def holds(self, ends: Times | pl.Series) -> NDArray[np.bool_]:
        """Whether whatever ended at each of these times did so inside."""
        times = np.asarray(ends)
        return self.covering(times - 1, times) > 0

    def inside(self, spans: pl.DataFrame) -> pl.Series:
        """How much of each span lies inside these intervals."""
        return pl.Series(self.covering(spans["start"].to_numpy(), spans["end"].to_numpy()))

    def covering(self, start: Times, end: Times) -> Times:
        """How much of each of the given stretches lies inside these intervals."""
        if len(self.start) == 1:
            return np.asarray(np.clip(end, self.start[0], self.end[0]) - np.clip(start, self.start[0], self.end[0]))
        before = np.concatenate([[0], np.cumsum(self.end - self.start)])
        starts = np.concatenate([self.start, [np.iinfo(np.int64).max]])

        def covered_until(times: Times) -> Times:
            ended = np.searchsorted(self.end, times, "right")
            return np.asarray(before[ended] + (times - np.minimum(starts[ended], times)))

        return covered_until(end) - covered_until(start)


def _timed(frame: pl.DataFrame) -> pl.DataFrame:
    return frame.drop_nulls(["start", "end"]) if frame["start"].has_nulls() or frame["end"].has_nulls() else frame


def _arrays(frame: pl.DataFrame, shares: Mapping[str, pl.Expr] | str | None) -> tuple[Times, Times, dict[str, Shares]]:
    if isinstance(shares, str):
        columns = {shares: np.ones(frame.height)}
    elif frame.is_empty() or not shares:
        columns = {name: np.empty(0) for name in shares or ()}
    else:
        named = frame.select("start", **{f"share {name}": share.cast(pl.Float64) for name, share in shares.items()})
        columns = {name: named[f"share {name}"].to_numpy() for name in shares}
    return (
        frame["start"].to_numpy().astype(np.int64, copy=False),
        frame["end"].to_numpy().astype(np.int64, copy=False),
        columns,
    )


def charged_pieces(
    time: Intervals, layers: Iterable[Intervals], rest: str = UNEXPLAINED
) -> Iterator[tuple[str, Intervals, Shares]]:
    """Each moment goes to the first layer that covers it, so the parts add up to the whole."""
    for layer in (layer for layer in layers if len(layer.start)):
        pieces = layer & time
        yield from ((cause, pieces, share) for cause, share in pieces.shares.items())
        if len(pieces.start):
            time -= layer
    yield rest, time, np.ones(len(time.start))


def charge(time: Intervals, layers: Iterable[Intervals], rest: str = UNEXPLAINED) -> dict[str, float]:
    """Seconds by cause."""
    charged = charged_pieces(time, layers, rest)
    return total({cause: float((pieces.end - pieces.start) @ share) / 1e9} for cause, pieces, share in charged)


def total(accounts: Iterable[Mapping[str, float]]) -> dict[str, float]:
    seconds: dict[str, float] = {}
    for account in accounts:
        for cause, amount in account.items():
            seconds[cause] = seconds.get(cause, 0.0) + amount
    return seconds

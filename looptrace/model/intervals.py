"""Stretches of time as sorted arrays, and the charging of one set of them to causes."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

Times = NDArray[np.int64]
Shares = NDArray[np.float64]

UNEXPLAINED = "unexplained"


@dataclass(frozen=True)
class Intervals:
    """Sorted and disjoint. `shares` splits each interval among causes, and sums to one for each."""

    start: Times
    end: Times
    shares: Mapping[str, Shares] = field(default_factory=dict)

    @classmethod
    def of(cls, frame: pl.DataFrame, shares: Mapping[str, pl.Expr] | str | None = None) -> "Intervals":
        """From a table with `start` and `end`. Where rows overlap, the earlier keeps the time."""
        parts = {shares: pl.lit(1.0)} if isinstance(shares, str) else shares or {}
        named = (share.cast(pl.Float64).alias(f"share {name}") for name, share in parts.items())
        frame = frame.lazy().drop_nulls(["start", "end"]).select("start", "end", *named).collect()
        frame = frame if frame["start"].is_sorted() else frame.sort("start", maintain_order=True)
        end = np.maximum.accumulate(frame["end"].to_numpy())
        start = np.maximum(frame["start"].to_numpy(), np.concatenate([[np.iinfo(np.int64).min], end[:-1]])[: len(end)])
        kept = end > start
        return cls(start[kept], end[kept], {name: frame[f"share {name}"].to_numpy()[kept] for name in parts})

    @classmethod
    def between(cls, pairs: Iterable[tuple[int, int]], cause: str | None = None) -> "Intervals":
        return cls.of(pl.DataFrame(list(pairs), {"start": pl.Int64, "end": pl.Int64}, orient="row"), cause)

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

    def __or__(self, other: "Intervals") -> "Intervals":
        both = {"start": np.concatenate([self.start, other.start]), "end": np.concatenate([self.end, other.end])}
        return Intervals.of(pl.DataFrame(both))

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


def charged_pieces(
    time: Intervals, layers: Iterable[Intervals], rest: str = UNEXPLAINED
) -> Iterator[tuple[str, Intervals, Shares]]:
    """Each moment goes to the first layer that covers it, so the parts add up to the whole."""
    for layer in layers:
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

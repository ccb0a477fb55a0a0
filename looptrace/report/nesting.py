"""Perfetto drops a span that only partly overlaps another on its thread. This finds those that would."""

from collections.abc import Iterator

import numpy as np
import polars as pl

# Our own spans follow the call stack. The user's spans and steps need not, and give way in this order.
FREE_KINDS = ("span", "step")

_COLUMNS = ("lane", "span", "kind", "start", "end")
_kind = pl.col("kind")


def crossing_spans(spans: pl.DataFrame, samples: pl.DataFrame) -> list[int]:
    """The free spans that must leave their thread's track for the rest to nest."""
    bars = pl.concat([spans.select(_COLUMNS), samples.with_columns(kind=pl.lit("sample")).select(_COLUMNS)])
    at_risk = bars.filter(pl.col("lane").is_in(spans.filter(_kind.is_in(FREE_KINDS))["lane"].unique().to_list()))
    crossing: list[int] = []
    for lane in at_risk.partition_by("lane"):
        moved = list(_crossing(lane.filter(_kind != "step"), _kind == "span"))
        crossing += [*moved, *_crossing(lane.filter(~pl.col("span").is_in(moved)), _kind == "step")]
    return crossing


def _crossing(lane: pl.DataFrame, may_move: pl.Expr) -> Iterator[int]:
    movable = lane.filter(may_move)
    edges = np.sort(np.concatenate([movable["start"], movable["end"]]))
    # Only a bar with such an edge inside it can be crossed, which spares nearly all of them the loop below.
    has_edge = np.searchsorted(edges, lane["start"], "right") < np.searchsorted(edges, lane["end"], "left")
    if not has_edge.any():
        return
    suspects = lane.filter(may_move | pl.Series(has_edge)).sort("start", "end", descending=[False, True])
    stack: list[tuple[int, int, bool]] = []
    for span, start, end, moves in suspects.select("span", "start", "end", may_move).iter_rows():
        while stack and stack[-1][1] <= start:
            stack.pop()
        if stack and stack[-1][1] < end and moves:
            yield span
            continue
        while stack and stack[-1][1] < end and stack[-1][2]:
            yield stack.pop()[0]
        stack.append((span, end, moves))

"""What happened inside samples: gives those spans their fetch, and adds up where the time went."""

from collections.abc import Sequence

import polars as pl

from looptrace.read.tables import Capture, Loader

INSIDE_KINDS = ("transform", "thread", "thread_task", "call", "stream_stage")
_FROM_THE_FETCH = ("loader", "epoch", "batch")

_kind, _duration = pl.col("kind"), pl.col("end") - pl.col("start")


def place_in_fetches(spans: pl.DataFrame) -> pl.DataFrame:
    """Each such span names the thread that it worked for, and belongs to that thread's latest fetch."""
    is_inside = _kind.is_in(INSIDE_KINDS)
    if not spans.select(is_inside.any()).item():
        return spans.with_columns(fetch=pl.lit(None, pl.UInt32))
    fetches = spans.filter(_kind == "fetch").select("process", "start", *_FROM_THE_FETCH, value="tid", fetch="span")
    placed = (
        spans.filter(is_inside)
        .select("span", "process", "value", "start")
        .join_asof(fetches, on="start", by=["process", "value"], check_sortedness=False)
    )
    fetch = pl.repeat(None, spans.height, dtype=pl.UInt32, eager=True).scatter(placed["span"], placed["fetch"])
    inherited = (pl.coalesce(pl.col(name).gather(pl.col("fetch")), name) for name in _FROM_THE_FETCH)
    return spans.with_columns(fetch=fetch).with_columns(inherited)


def time_inside(capture: Capture, loader: Loader, kind: str, left_out: Sequence[int] = ()) -> pl.DataFrame:
    """Where samples' time went, by "transform" or by "call", costliest first: name, site, calls, own, share.

    `own` is wall time in ns, less that of nested spans. Only the fetches that were looked into count, less those
    `left_out`. Among transforms, a row named "loading" holds the rest of those fetches' time before collation.
    """
    spans = capture.spans.filter(_kind == kind, pl.col("loader") == loader.id, _duration > 0)
    spans = spans.filter(~pl.col("fetch").is_in(left_out))
    fetches = capture.spans[spans["fetch"].drop_nulls().unique()].filter(pl.col("outcome") == "done")
    spans = _with_own_time(spans.filter(pl.col("fetch").is_in(fetches["span"].implode())))
    costs = spans.group_by("name", "site").agg(calls=pl.len().cast(pl.Int64), own=pl.col("own").sum())
    if kind == "transform" and costs.height:
        before_collation = fetches.select((pl.coalesce("collate_start", "end") - pl.col("start")).sum()).item()
        loading = {"name": "loading", "own": max(0, before_collation - costs["own"].sum())}
        costs = pl.concat([costs, pl.DataFrame([loading], costs.schema)])
    return costs.with_columns(share=pl.col("own") / pl.col("own").sum()).sort("own", "name", descending=[True, False])


def _with_own_time(spans: pl.DataFrame) -> pl.DataFrame:
    """`spans` nest on each lane, and are in order of start, outermost first."""
    edges = [spans.select("lane", "span", time=time, step=pl.lit(step)) for time, step in (("start", 1), ("end", -1))]
    depths = pl.concat(edges).sort("lane", "time", "step", "span").with_columns(depth=pl.col("step").cum_sum())
    spans = spans.join(depths.filter(pl.col("step") == 1).select("span", "depth"), on="span", maintain_order="left")
    parents = spans.select("lane", "span", depth=pl.col("depth") + 1, parent="span")
    children = spans.join_asof(parents, on="span", by=["lane", "depth"], check_sortedness=False)
    nested = children.group_by(span="parent").agg(nested=_duration.sum())
    return spans.join(nested, on="span", how="left").with_columns(own=_duration - pl.col("nested").fill_null(0))

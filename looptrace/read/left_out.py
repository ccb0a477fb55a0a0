"""Counts the events between the stretches that are read in detail, so that a long run's totals stay exact.

The table of them has a row for each stretch between, subject, kind and epoch: `start` and `end`, the number of
`events`, their `length` in all, and the sum of the `count` of those `counted` that have one. `is_observed` marks
takes that were seen from another thread.
"""

from collections.abc import Iterable

import numpy as np
import polars as pl

from looptrace.format import Kind, Outcome
from looptrace.read.files import EVENT, Records, joined
from looptrace.read.intervals import Intervals

# These come with a worker or an epoch, and are read wherever they lie.
LANDMARKS = (Kind.BUILD, Kind.PREPARE, Kind.RESET, Kind.SPAWN, Kind.WORKER, Kind.WORKER_INIT, Kind.SHUTDOWN)
_NUMBERED = (Kind.WAIT, Kind.TAKE, Kind.SAMPLER)
_COUNTED = (*_NUMBERED, Kind.FETCH, Kind.COLLECT, Kind.FEED, Kind.OPERATOR)
_IS_LANDMARK, _IS_NUMBERED, _IS_COUNTED = (
    np.isin(np.arange(max(Kind) + 1), kinds) for kinds in (LANDMARKS, _NUMBERED, _COUNTED)
)

_KEYS = ("gap", "subject", "kind", "epoch", "is_observed")
_SUMS = pl.col("start").min(), pl.col("end").max(), pl.col("events", "length", "count", "counted").sum()
NONE = pl.DataFrame(
    schema=dict.fromkeys((*_KEYS, "start", "end", "events", "length", "count", "counted"), pl.Int64)
).cast({"is_observed": pl.Boolean})

_kind, _is_done = pl.col("kind"), pl.col("outcome") == "done"


def split(chunks: Iterable[Records], wanted: Intervals) -> tuple[Records, pl.DataFrame]:
    """The events that touch what is `wanted` or mark an epoch's edge, and the table of the rest."""
    kept, counted = [], []
    for events in chunks:
        kind, start, end = (np.ascontiguousarray(events[name]) for name in ("kind", "start", "end"))
        gap = np.searchsorted(wanted.end, start)
        is_kept = end >= np.append(wanted.start, np.iinfo(np.int64).max)[gap]
        if is_kept.all():
            kept.append(events)
            continue
        outcome, batch = events["outcome"], events["batch"]
        is_kept |= _IS_LANDMARK[kind] | (outcome == Outcome.OPEN) | (_IS_COUNTED[kind] & (outcome != Outcome.DONE))
        is_kept |= _IS_NUMBERED[kind] & (batch <= 0)
        kept.append(events[is_kept])
        count = np.ascontiguousarray(events["count"])
        rest = {"gap": gap, "kind": kind, "start": start, "end": end, "length": end - start, "count": count.clip(0)}
        rest |= {name: np.ascontiguousarray(events[name]) for name in ("subject", "epoch")}
        rest |= {"counted": count > 0, "is_observed": (kind == Kind.TAKE) & (events["value"] > 0)}
        table = pl.LazyFrame(rest).filter(pl.Series(_IS_COUNTED[kind] & ~is_kept)).with_columns(events=1)
        counted.append(table.cast(NONE.schema).group_by(_KEYS).agg(_SUMS).collect())
    return joined(kept, EVENT), pl.concat(counted).group_by(_KEYS).agg(_SUMS) if counted else NONE


def before(rows: pl.DataFrame, left_out: pl.DataFrame, *by: str) -> pl.Series:
    """For each row, how many of the events that were left out came before its `start` and match it in `by`."""
    if left_out.is_empty():
        return pl.zeros(rows.height, pl.Int64, eager=True)
    counts = left_out.sort("start").select(*by, "start", before=pl.col("events").cum_sum().over(by))
    ordered = rows.select(*by, "start").with_row_index().sort("start")
    return ordered.join_asof(counts, on="start", by=by, check_sortedness=False).sort("index")["before"].fill_null(0)


def in_all(rows: pl.DataFrame, left_out: pl.DataFrame, *by: str) -> pl.Series:
    """For each row, how many of the events that were left out match it in `by`."""
    return before(rows.select(*by, start=pl.lit(2**62, pl.Int64)), left_out, *by)


def loops_waits(left_out: pl.DataFrame, spans: pl.DataFrame) -> pl.DataFrame:
    """The rows that are a loop's waits for batches. Where a thread prefetches for the loop, they are its takes."""
    is_prefetched = pl.col("loader").is_in(spans.filter(_kind == "prefetch")["loader"].unique().to_list())
    observed, exact = (pl.col("events").filter(part).sum() for part in (pl.col("is_observed"), ~pl.col("is_observed")))
    waits = left_out.filter(pl.when(is_prefetched).then(_kind == "take").otherwise(_kind == "wait"))
    return waits.filter(pl.col("is_observed") == (2 * exact < observed).over("loader"))


def samples_in(waits: pl.DataFrame, left_out: pl.DataFrame, spans: pl.DataFrame, read: pl.DataFrame) -> pl.DataFrame:
    """Adds `samples` to a row of `waits` for each loader and epoch. `read` has the batches and samples that were read.

    A wait seldom knows its batch's size, but a sampler or a fetch does. An epoch's samples are those that they
    counted, less any that were loaded ahead and never taken.
    """
    epoch = ["loader", "epoch"]
    known = spans.filter(_is_done, pl.col("count") > 0).select(*epoch, "kind", "count", counted=1)
    sizes = pl.concat([known, left_out.select(known.columns)], how="vertical_relaxed").group_by(*epoch, "kind").sum()
    found = waits.join(read, on=epoch, how="left").with_columns(pl.col("batches", "samples").fill_null(0))
    taken = pl.col("events") + pl.col("batches")
    estimates = []
    for kind in ("wait", "prefetch", "sampler", "fetch"):
        own = sizes.filter(_kind == kind, pl.col("count") > 0).select(
            *epoch, **{kind: pl.col("count") / pl.col("counted")}
        )
        found = found.join(own, on=epoch, how="left")
        estimates.append(
            pl.when(~pl.col("is_stream") | (kind != "sampler")).then(pl.col(kind) * taken - pl.col("samples"))
        )
    return found.select(*waits.columns, samples=pl.coalesce(*estimates, "events").round().cast(pl.Int64))

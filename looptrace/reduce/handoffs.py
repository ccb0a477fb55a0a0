"""Tells the cost of passing a batch between processes from the delay that its worker's loading adds."""

import numpy as np
import polars as pl

from looptrace.read.intervals import Intervals
from looptrace.reduce.sums import BLOCKED, LENGTH
from looptrace.reduce.trace import LoaderTrace


def held_up_by_loading(loader: LoaderTrace, hand_offs: pl.DataFrame) -> pl.DataFrame:
    """Adds `held_up`: the nanoseconds for which each span was only waiting for its worker's GIL.

    Serialising and receiving both need threads in the worker, which its own loading can keep waiting.
    """
    sent = hand_offs.join(loader.delivered.select("epoch", "batch", sender="worker_id"), ["epoch", "batch"], "left")
    overlap, blocked = beside_own_worker(sent, "sender", loader.fetches, BLOCKED)
    # The other side of the exchange does about as much work again, which is no delay.
    held_up = pl.min_horizontal((LENGTH - 3 * pl.col("cpu")).clip(0).fill_null(0), overlap * (1 - blocked))
    return sent.drop("sender").with_columns(held_up=held_up.cast(pl.Float64))


def beside_own_worker(
    spans: pl.DataFrame, worker: str, work: pl.DataFrame, part: pl.Expr
) -> tuple[pl.Series, pl.Series]:
    """For each span, how much lies inside its `worker`'s spans of `work`, and their share that is `part`."""
    overlap, share = np.zeros(spans.height), np.zeros(spans.height)
    workers, start, end = (spans[name].fill_null(-1).to_numpy() for name in (worker, "start", "end"))
    sums = work.group_by(pl.col("worker_id").fill_null(-1)).agg(share=(part.sum() / LENGTH.sum()).fill_nan(0))
    shares = dict(sums.iter_rows())
    for worker_id, theirs in Intervals.by_worker(work).items():
        own = workers == worker_id
        overlap[own], share[own] = theirs.covering(start[own], end[own]), shares[worker_id]
    return pl.Series(overlap), pl.Series(share)

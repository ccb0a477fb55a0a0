"""Tells the cost of passing a batch between processes from the delay that its worker's loading adds."""

import polars as pl

from looptrace.model.intervals import Intervals
from looptrace.model.trace import BLOCKED, LENGTH, LoaderTrace, share_of


def held_up_by_loading(loader: LoaderTrace, hand_offs: pl.DataFrame) -> pl.DataFrame:
    """Adds `held_up`: the nanoseconds for which each span was only waiting for its worker's GIL.

    Serialising and receiving both need threads in the worker, which its own loading can keep waiting.
    """
    senders = loader.delivered.select("epoch", "batch", sender="worker_id")
    parts = [hand_offs.clear().with_columns(held_up=0.0)]
    for (sender,), sent in hand_offs.join(senders, on=["epoch", "batch"], how="left").group_by("sender"):
        fetches = loader.fetches.filter(pl.col("worker_id").eq_missing(sender))
        overlap = Intervals.of(fetches).inside(sent) * (1 - share_of(fetches, BLOCKED))
        # The other side of the exchange does about as much work again, which is no delay.
        held_up = pl.min_horizontal((LENGTH - 3 * pl.col("cpu")).clip(0).fill_null(0), overlap)
        parts.append(sent.drop("sender").with_columns(held_up=held_up.cast(pl.Float64)))
    return pl.concat(parts)

"""Tells what a stream does once as it runs out from the cost of its samples.

Each worker runs its own copy of the stream to its end, so more workers do not divide that cost: they each pay it. An
example is the sleep with which Hugging Face's `datasets` ends a shuffled stream of Parquet files.
"""

import polars as pl

from looptrace.reduce.first_use import SHORTEST_NS, cut_to_the_usual, stands_out
from looptrace.reduce.sums import BLOCKED, LENGTH

_PASS = ("lane", "epoch")
_MOST_AFTER = 0.1  # of the pass's time before it. A shuffle buffer is still drained after its source has ended.


def split_off_stream_ends(finished: pl.DataFrame, exhausted: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The `finished` fetches with that cost cut out of them, and the parts that were cut out, as spans of their own.

    It may also lie in an `exhausted` fetch, which found the stream's end and brought no batch. A slow sample could
    come last by chance, so the cost must show in most of the passes that reached their end.
    """
    fetches = pl.concat([finished, exhausted]).sort("span")
    if exhausted.is_empty() or fetches.select(LENGTH.max()).item() < SHORTEST_NS:
        return finished, finished.clear()
    own, is_first = LENGTH - pl.col("queued").fill_null(0), pl.struct(_PASS).is_first_distinct()
    is_exhausted = pl.col("outcome") == "exhausted"
    is_longest = own * ~is_first == (own * ~is_first).max().over(_PASS)
    after, before = (own.sum() - own.cum_sum()).over(_PASS), (own.cum_sum() - own).over(_PASS)
    marked = fetches.with_columns(
        is_last=is_longest & ~is_first & is_exhausted.any().over(_PASS) & (after <= _MOST_AFTER * before),
        is_first=is_first,
    ).with_columns(is_ordinary=~(pl.col("is_last") | pl.col("is_first") | is_exhausted))
    # A sleep is told by its blocked time alone, even in a stream that works in long bursts.
    rest, paid = cut_to_the_usual(marked.with_columns(pays=pl.col("is_last") & (stands_out(own) | stands_out(BLOCKED))))
    if 2 * paid.height <= exhausted.join(finished, on=_PASS, how="semi").n_unique(_PASS):
        return finished, finished.clear()
    return rest.filter(~is_exhausted).select(finished.columns), paid.filter(LENGTH > 0).select(finished.columns)

"""Tells a cost that each process pays once, before its first sample, from the cost of its samples.

Such a cost is an index that is built lazily, or a stream that is read up to where a checkpoint left it.
"""

import polars as pl

_SHORTEST_NS = 250_000_000
_FEWEST_OTHERS = 8
_TIMES_THE_USUAL, _TIMES_THE_SLOWEST = 10, 3

_length = pl.col("end") - pl.col("start")
_AMOUNTS = ("cpu", "queued", "process_cpu")


def split_off_first_use(fetches: pl.DataFrame, is_in_a_begun_epoch: pl.Expr) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The fetches with that cost cut out of them, and the parts that were cut out, as spans of their own.

    A thread's first fetch holds one if no later fetch comes near it. One that does may be the next of many shards,
    or the next of a few slow samples, and those recur.
    """
    is_first = (
        pl.struct("lane", "source").is_first_distinct()
        & pl.col("epoch").eq_missing(pl.col("epoch").first().over("process"))
        & is_in_a_begun_epoch.fill_null(True)
    )

    def of_others(amount: pl.Expr) -> pl.Expr:
        return amount.filter(~pl.col("is_first"))

    def usual(amount: pl.Expr) -> pl.Expr:
        return of_others(amount).mean().over("source").cast(pl.Int64)

    if fetches.is_empty() or fetches.select(_length.max()).item() < _SHORTEST_NS:
        return fetches, fetches.clear()
    stands_out = (
        pl.col("is_first")
        & (_length >= pl.max_horizontal(_SHORTEST_NS, _TIMES_THE_USUAL * usual(_length)))
        & (_length >= _TIMES_THE_SLOWEST * of_others(_length).max().over("source"))
        & (of_others(_length).len().over("source") >= _FEWEST_OTHERS)
    )
    marked = fetches.with_columns(is_first=is_first).with_columns(pays=stands_out.fill_null(False))
    ordinary = {name: usual(pl.col(name)) for name in _AMOUNTS} | {
        "start": pl.col("end") - usual(_length),
        "collate_start": pl.col("end") - usual(pl.col("end") - pl.col("collate_start")),
    }
    beyond = {name: (pl.col(name) - ordinary[name]).clip(0) for name in _AMOUNTS} | {"end": ordinary["start"]}
    cut = {name: pl.when("pays").then(amount).otherwise(name) for name, amount in ordinary.items()}
    rest, paid = marked.with_columns(**cut), marked.with_columns(**beyond).filter("pays")
    return rest.select(fetches.columns), paid.select(fetches.columns)

"""Tells a cost that each process pays once, before its first sample, from the cost of its samples.

Such a cost is an index that is built lazily, or a stream that is read up to where a checkpoint left it.
"""

import polars as pl

SHORTEST_NS = 250_000_000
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
    if fetches.is_empty() or fetches.select(_length.max()).item() < SHORTEST_NS:
        return fetches, fetches.clear()
    marked = fetches.with_columns(is_ordinary=~is_first)
    rest, paid = cut_to_the_usual(marked.with_columns(pays=stands_out(_length)))
    return rest.select(fetches.columns), paid.select(fetches.columns)


def stands_out(amount: pl.Expr) -> pl.Expr:
    """Whether a fetch that is not marked `is_ordinary` took far more of this than any of those that are."""
    others = amount.filter(pl.col("is_ordinary"))
    return (
        ~pl.col("is_ordinary")
        & (amount >= pl.max_horizontal(SHORTEST_NS, _TIMES_THE_USUAL * _usual(amount)))
        & (amount >= _TIMES_THE_SLOWEST * others.max().over("source"))
        & (others.len().over("source") >= _FEWEST_OTHERS)
    ).fill_null(False)


def cut_to_the_usual(marked: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Each fetch that `pays` is made like those marked `is_ordinary`. Returns all, and the parts that were cut off."""
    ordinary = {name: _usual(pl.col(name)) for name in _AMOUNTS} | {
        "start": pl.col("end") - _usual(_length),
        "collate_start": pl.col("end") - _usual(pl.col("end") - pl.col("collate_start")),
    }
    beyond = {name: (pl.col(name) - ordinary[name]).clip(0) for name in _AMOUNTS} | {"end": ordinary["start"]}
    cut = {name: pl.when("pays").then(amount).otherwise(name) for name, amount in ordinary.items()}
    return marked.with_columns(**cut), marked.with_columns(**beyond).filter("pays")


def _usual(amount: pl.Expr) -> pl.Expr:
    return amount.filter(pl.col("is_ordinary")).mean().over("source").cast(pl.Int64)

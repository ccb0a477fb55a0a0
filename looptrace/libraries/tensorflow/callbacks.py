"""Gives each call into Python the batch that it was for."""

import polars as pl

from looptrace.read.dialect import Tables
from looptrace.read.elements import place_elements
from looptrace.read.tables import Loader

_KEEP_ORDER_AND_NUMBER = {"map", "batch", "prefetch", "take", "repeat", "zip", "enumerate", "assert_cardinality"}


def place_callbacks(tables: Tables, loaders: list[Loader]) -> Tables:
    """Elements go into batches in order, unless a later stage shuffles, drops, splits or stores them.

    Such an element's batch is not known. It is charged to the one that the loop got next, which it held up.
    """
    tables = _in_order_or_by_time(place_elements(tables, loaders, lambda *_: 1), loaders)
    return tables._replace(spans=_without_a_batch_past_the_end(tables.spans, [loader.id for loader in loaders]))


def _without_a_batch_past_the_end(spans: pl.DataFrame, loaders: list[int]) -> pl.DataFrame:
    """A stage that works ahead of a `take` loads a few elements too many, which were never going to be a batch."""
    is_wait, epoch = pl.col("kind") == "wait", ("loader", "epoch")
    has_ended = (is_wait & (pl.col("outcome") == "exhausted")).any().over(epoch)
    last = pl.col("batch").filter(is_wait & (pl.col("outcome") == "done")).max().over(epoch)
    is_late = pl.col("loader").is_in(loaders) & (pl.col("kind") == "fetch") & has_ended & (pl.col("batch") > last)
    return spans.with_columns(batch=pl.when(is_late).then(last).otherwise("batch"))


def _in_order_or_by_time(tables: Tables, loaders: list[Loader]) -> Tables:
    unordered = pl.lit(False)
    for loader in loaders:
        mixing = (number for number, stage in enumerate(loader.sources) if stage["name"] not in _KEEP_ORDER_AND_NUMBER)
        unordered |= (pl.col("loader") == loader.id) & (pl.col("source") < max(mixing, default=0))
    spans, is_moved = tables.spans, (unordered & (pl.col("kind") == "fetch")).fill_null(False)
    if (moved := spans.filter(is_moved)).is_empty():
        return tables
    got = spans.filter(kind="wait", outcome="done").select("loader", "epoch", got="end", next="batch").sort("got")
    moved = moved.sort("end").join_asof(
        got, left_on="end", right_on="got", by=["loader", "epoch"], strategy="forward", check_sortedness=False
    )
    moved = moved.with_columns(batch=pl.coalesce("next", pl.col("next").max().over("loader", "epoch") + 1, 0))
    return tables._replace(spans=pl.concat([spans.filter(~is_moved), moved.select(spans.columns).cast(spans.schema)]))

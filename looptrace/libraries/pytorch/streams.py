"""Numbers a stream's batches. torch's own numbers also count the tasks that found a worker's stream empty."""

import polars as pl

from looptrace.read import left_out
from looptrace.read.batches import is_of
from looptrace.read.dialect import Tables
from looptrace.read.tables import Loader

_EPOCH = ("loader", "epoch")

_kind, _outcome = pl.col("kind"), pl.col("outcome")


def number_streams(tables: Tables, loaders: list[Loader]) -> Tables:
    if not any(loader.facts.get("stream") for loader in loaders):
        return tables
    is_stream, is_taken = is_of(loaders, "stream"), (_kind == "wait") & (_outcome == "done")
    real = tables.spans.filter(is_stream, is_taken | ((_kind == "fetch") & (_outcome != "exhausted")))
    tasks = (
        real.drop_nulls([*_EPOCH, "task"]).group_by(*_EPOCH, "task").agg(pl.col("start").max(), taken=is_taken.any())
    )
    unread = tables.left_out.filter(_kind == "wait")
    tasks = tasks.with_columns(earlier=left_out.before(tasks, unread, *_EPOCH))
    # A batch whose wait was left out is among those counted as earlier than the next stretch's.
    tasks = tasks.filter(pl.col("taken") | (pl.col("earlier") == left_out.in_all(tasks, unread, *_EPOCH)))
    number = (pl.col("task").rank().over(_EPOCH) - 1 + pl.col("earlier")).cast(pl.Int32)
    spans = tables.spans.join(tasks.select(*_EPOCH, "task", number=number), on=[*_EPOCH, "task"], how="left")
    return tables._replace(
        spans=spans.with_columns(batch=pl.when(is_stream).then("number").otherwise("batch")).drop("number")
    )

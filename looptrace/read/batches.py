"""Each batch's journey, from its sampler to the step that it fed."""

import polars as pl

from looptrace.read.columns import compacted
from looptrace.read.dialect import dialect_of
from looptrace.read.tables import Loader

ADDRESS = ("loader", "epoch", "batch")
HOLDS_THE_LOOP = ("prepare", "reset", "wait")
_STAGES = ("sampler", "dispatch", "fetch", "serialize", "receive", "pin", "collect", "feed", "wait", "step")

_kind, _outcome = pl.col("kind"), pl.col("outcome")
_done_count = pl.when(_outcome == "done").then("count")
# What else a batch's row takes from each stage.
_FACTS = {
    "sampler": {"sampled_size": pl.col("count").max()},
    "dispatch": {"dispatched_to": pl.col("value").max()},
    "fetch": {
        "fetched_size": _done_count.sum(),
        "fetch_cpu": pl.col("cpu").sum(),
        "fetch_queued": pl.col("queued").sum(),
        "collate_start": pl.col("collate_start").max(),
        "detailed": pl.col("detailed").any(),
        "worker_id": pl.col("worker_id").get(pl.col("end").arg_max()),
        "producer": pl.col("lane").get(pl.col("end").arg_max()),
    },
    "serialize": {"bytes": pl.col("value").sum()},
    "wait": {"delivered": (_outcome == "done").any(), "delivered_size": _done_count.max()},
}


def is_of(loaders: list[Loader], fact: str) -> pl.Expr:
    return pl.col("loader").is_in([loader.id for loader in loaders if loader.facts.get(fact)])


def find_batches(spans: pl.DataFrame, loaders: list[Loader]) -> pl.DataFrame:
    """loader, epoch, batch, size, delivered, worker_id, producer (a lane), bytes, fetch_cpu, fetch_queued,
    collate_start, detailed, and a start and an end for each stage, such as fetch_start and fetch_end.

    Where a batch is cut among workers, its fetch runs from the first part's start to the last one's end.
    """
    batches = _by_stage(spans)
    is_dealt = pl.col("loader").is_in([x.id for x in loaders if dialect_of(x.kind).dispatch_names_worker])
    fetched = pl.when(pl.col("fetched_size") > 0).then("fetched_size")
    # Given a BatchSampler as its sampler, a dataset makes a batch of what looks like one item.
    indexed = pl.when(~is_of(loaders, "stream")).then("sampled_size")
    # A framework that reads ahead is still holding its last batch when the loop leaves early.
    exhausted = spans.filter(_kind == "wait", _outcome == "exhausted").select("loader", "epoch", ran_out=True).unique()
    last_delivery = pl.when("delivered").then("wait_end").max().over("loader", "epoch")
    is_held = is_of(loaders, "reads_ahead") & pl.col("ran_out").is_null() & pl.col("wait_end").eq_missing(last_delivery)
    ran_out = batches.select("loader", "epoch").join(exhausted, ["loader", "epoch"], "left", maintain_order="left")
    return compacted(
        batches.with_columns(ran_out["ran_out"])
        .with_columns(
            delivered=pl.col("delivered") & ~is_held,
            size=pl.coalesce("delivered_size", indexed, fetched, "sampled_size").cast(pl.Int64),
            worker_id=pl.coalesce("worker_id", pl.when(is_dealt).then("dispatched_to")).cast(pl.Int32),
        )
        .drop("delivered_size", "fetched_size", "sampled_size", "dispatched_to", "ran_out")
    )


def _by_stage(spans: pl.DataFrame) -> pl.DataFrame:
    """Each stage is summed up alone, so that a run pays only for the stages that it has."""
    own = spans.lazy().filter(_kind.is_in(_STAGES), _outcome != "exhausted").drop_nulls(ADDRESS)
    batches = own.select(ADDRESS).unique().sort(ADDRESS).collect()
    for stage in _STAGES:
        bounds = {f"{stage}_start": pl.col("start").min(), f"{stage}_end": pl.col("end").max()}
        summed = own.filter(_kind == stage).group_by(ADDRESS).agg(**bounds, **_FACTS.get(stage, {})).collect()
        if summed.is_empty():
            batches = batches.with_columns(pl.lit(None, x.dtype).alias(x.name) for x in summed.drop(ADDRESS))
        else:
            batches = batches.hstack(
                batches.select(ADDRESS).join(summed, ADDRESS, "left", maintain_order="left").drop(ADDRESS)
            )
    return batches.select(
        *ADDRESS,
        *(f"{stage}_{bound}" for stage in _STAGES for bound in ("start", "end")),
        pl.col("delivered").fill_null(False),
        pl.col("bytes", "fetch_cpu", "fetch_queued").fill_null(0),
        "collate_start",
        pl.col("detailed").fill_null(False),
        *("worker_id", "producer", "delivered_size", "fetched_size", "sampled_size", "dispatched_to"),
    )

"""Each batch's journey, and the epochs that the loop saw."""

import polars as pl

from looptrace.model.columns import compacted
from looptrace.model.tables import Loader

ADDRESS = ("loader", "epoch", "batch")
HOLDS_THE_LOOP = ("prepare", "reset", "wait")
_STAGES = ("sampler", "dispatch", "fetch", "serialize", "receive", "pin", "collect", "feed", "wait", "step")
_PROMPTLY_NS = 10_000_000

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


def _is_of(loaders: list[Loader], fact: str) -> pl.Expr:
    return pl.col("loader").is_in([loader.id for loader in loaders if loader.facts.get(fact)])


def number_streams(spans: pl.DataFrame, loaders: list[Loader]) -> pl.DataFrame:
    """torch also numbers the tasks that found a worker's stream empty. Count only real batches."""
    if not any(loader.facts.get("stream") for loader in loaders):
        return spans
    is_stream = _is_of(loaders, "stream")
    is_real = ((_kind == "fetch") & (_outcome != "exhausted")) | ((_kind == "wait") & (_outcome == "done"))
    numbers = (
        spans.filter(is_stream, is_real)
        .select("loader", "epoch", "task")
        .drop_nulls()
        .unique()
        .with_columns(number=(pl.col("task").rank().over("loader", "epoch") - 1).cast(pl.Int32))
    )
    spans = spans.join(numbers, on=["loader", "epoch", "task"], how="left")
    return spans.with_columns(batch=pl.when(is_stream).then("number").otherwise("batch")).drop("number")


def find_batches(spans: pl.DataFrame, loaders: list[Loader]) -> pl.DataFrame:
    """loader, epoch, batch, size, delivered, worker_id, producer (a lane), bytes, fetch_cpu, fetch_queued,
    collate_start, detailed, and a start and an end for each stage, such as fetch_start and fetch_end.

    DALI cuts a batch among workers: its fetch runs from the first part's start to the last one's end.
    """
    batches = _by_stage(spans)
    is_torch = pl.col("loader").is_in([loader.id for loader in loaders if loader.kind == "torch"])
    fetched = pl.when(pl.col("fetched_size") > 0).then("fetched_size")
    # Given a BatchSampler as its sampler, a dataset makes a batch of what looks like one item.
    indexed = pl.when(~_is_of(loaders, "stream")).then("sampled_size")
    # A framework that reads ahead is still holding its last batch when the loop leaves early.
    exhausted = spans.filter(_kind == "wait", _outcome == "exhausted").select("loader", "epoch", ran_out=True).unique()
    last_delivery = pl.when("delivered").then("wait_end").max().over("loader", "epoch")
    is_held = (
        _is_of(loaders, "reads_ahead") & pl.col("ran_out").is_null() & pl.col("wait_end").eq_missing(last_delivery)
    )
    ran_out = batches.select("loader", "epoch").join(exhausted, ["loader", "epoch"], "left", maintain_order="left")
    return compacted(
        batches.with_columns(ran_out["ran_out"])
        .with_columns(
            delivered=pl.col("delivered") & ~is_held,
            size=pl.coalesce("delivered_size", indexed, fetched, "sampled_size").cast(pl.Int64),
            worker_id=pl.coalesce("worker_id", pl.when(is_torch).then("dispatched_to")).cast(pl.Int32),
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


def find_epochs(spans: pl.DataFrame) -> pl.DataFrame:
    """From the user's iter() or first request, to exhaustion or else the last delivery."""
    is_wait = _kind == "wait"

    def last_end(where: pl.Expr) -> pl.Expr:
        return pl.when(where).then("end").max()

    # A thread that prefetches may end without telling its loop.
    ran_out = spans.filter(_kind.is_in(["wait", "prefetch"]), _outcome == "exhausted")
    epochs = (
        spans.filter(_kind.is_in(HOLDS_THE_LOOP))
        .drop_nulls(["loader", "epoch"])
        .group_by("loader", "epoch")
        .agg(
            requested=pl.when(_kind != "reset").then("start").min(),
            reset_start=pl.when(_kind == "reset").then("start").min(),
            reset_end=pl.when(_kind == "reset").then("end").min(),
            exhausted_at=pl.when(is_wait & (_outcome == "exhausted")).then("end").min(),
            delivered_at=last_end(is_wait & (_outcome == "done")),
            broke_at=last_end(_outcome.is_in(["open", "raised"])),
        )
    )
    # A DALI iterator's reset() starts the next epoch only if the loop comes straight back.
    is_prompt = (pl.col("requested") - pl.col("reset_end")).is_between(0, _PROMPTLY_NS)
    return (
        epochs.join(ran_out.select("loader", "epoch", ran_out=True).unique(), on=["loader", "epoch"], how="left")
        .select(
            "loader",
            "epoch",
            start=pl.when(is_prompt).then("reset_start").otherwise("requested"),
            end=pl.coalesce(pl.max_horizontal("exhausted_at", "delivered_at"), "broke_at"),
            exhausted=pl.col("ran_out").is_not_null(),
        )
        .drop_nulls()
        .sort("loader", "epoch")
    )

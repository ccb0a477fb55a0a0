"""The epochs that the loop saw, with exact totals of what it got in each, however little of the run was read."""

import polars as pl

from looptrace.read import left_out
from looptrace.read.batches import HOLDS_THE_LOOP, is_of
from looptrace.read.tables import KIND, OUTCOME, Loader

_EPOCH = ["loader", "epoch"]
_PROMPTLY_NS = 10_000_000

_kind, _outcome = pl.col("kind"), pl.col("outcome")


def find_epochs(
    spans: pl.DataFrame, batches: pl.DataFrame, unread: pl.DataFrame, loaders: list[Loader]
) -> pl.DataFrame:
    """`unread` is the table of the events that were left out, and `batches` has `is_dropped` for those about to be."""
    usual = {loader.id: loader.settings.get("batch_size") or 1 for loader in loaders}
    # Only a stream's batch from a worker that could not be reached has no size.
    size = pl.col("size").fill_null(pl.col("loader").replace_strict(usual, default=1, return_dtype=pl.Int64))
    totals = batches.filter("delivered").group_by(_EPOCH)
    found = totals.agg(
        batches=pl.len().cast(pl.Int64),
        samples=size.sum(),
        first_batch=pl.col("wait_end").min(),
        unread_wait=(pl.col("wait_end") - pl.col("wait_start")).filter("is_dropped").sum(),
    )
    calls = spans.select(*_EPOCH, "kind", "outcome", "start", "end")
    if unread.height:
        waits = left_out.loops_waits(unread, spans)
        as_calls = waits.with_columns(kind=pl.lit("wait", KIND), outcome=pl.lit("done", OUTCOME))
        calls = pl.concat([calls, as_calls.select(calls.columns)])
        waits = waits.group_by(_EPOCH).agg(pl.col("events", "length").sum(), is_stream=is_of(loaders, "stream").first())
        more = left_out.samples_in(waits, unread, spans, found)
        more = more.select(*_EPOCH, batches="events", samples="samples", unread_wait=pl.col("length").cast(pl.Int64))
        sums = pl.col("batches", "samples", "unread_wait").sum(), pl.col("first_batch").min()
        found = pl.concat([found, more], how="diagonal").group_by(_EPOCH).agg(sums)
    epochs = _extents(calls).join(found, on=_EPOCH, how="left", maintain_order="left")
    return epochs.with_columns(pl.col("batches", "samples", "unread_wait").fill_null(0))


def _extents(spans: pl.DataFrame) -> pl.DataFrame:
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
    # An iterator's reset() starts the next epoch only if the loop comes straight back.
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

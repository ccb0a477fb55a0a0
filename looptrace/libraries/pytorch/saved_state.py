"""A resumable loader's worker saves its state between a fetch and its hand-off. That is a cost of the batch too."""

import polars as pl

from looptrace.read.dialect import Tables

_BATCH = ("process", "tid", "loader", "epoch", "task")
_kind = pl.col("kind")


def count_in_fetches(tables: Tables) -> Tables:
    """Lengthens each fetch over the saving that followed it, which so becomes the end of its collation."""
    if (saves := tables.spans.filter(_kind == "save_state")).is_empty():
        return tables
    fetches = tables.spans.filter(_kind == "fetch").select("span", *_BATCH, fetched="end")
    # A persistent worker also saves its state as an epoch begins, which follows no fetch.
    following = saves.drop("span").join(fetches, on=_BATCH).filter(pl.col("start") >= pl.col("fetched"))
    added = following.group_by("span").agg(
        saved=pl.col("end").max(), more_cpu=pl.col("cpu").sum(), more_queued=pl.col("queued").sum()
    )
    spans = tables.spans.join(added, on="span", how="left", maintain_order="left").with_columns(
        end=pl.coalesce("saved", "end"),
        cpu=pl.col("cpu") + pl.col("more_cpu").fill_null(0),
        queued=pl.col("queued") + pl.col("more_queued").fill_null(0),
    )
    return tables._replace(spans=spans.drop("saved", "more_cpu", "more_queued"))

"""Where a loader's stages work on single elements, gives each its batch and its worker, and makes it a sample."""

from collections.abc import Callable

import polars as pl

from looptrace.read import left_out
from looptrace.read.dialect import Tables
from looptrace.read.samples import SCHEMA
from looptrace.read.tables import Loader

_kind, _is_done = pl.col("kind"), pl.col("outcome") != "exhausted"


def place_elements(tables: Tables, loaders: list[Loader], dealt_among: Callable[[Loader, int], int]) -> Tables:
    """`dealt_among` says, of a loader's nth link, how many processes take turns to give the loop its elements."""
    spans, samples = tables.spans, tables.samples
    links = [
        (
            loader.id,
            number,
            link["per_batch"],
            link["buffer"],
            link["runs_on"],
            dealt_among(loader, number),
            not link.get("has_any_order"),
        )
        for loader in loaders
        for number, link in enumerate(loader.sources)
        if not link.get("whole_batches")
    ]
    if not links:
        return tables
    schema = {"loader": pl.Int32, "source": pl.Int32, "per_batch": pl.Float64, "buffer": pl.Int64}
    stages = pl.DataFrame(
        links, {**schema, "runs_on": pl.String, "turns": pl.Int64, "is_indexed": pl.Boolean}, orient="row"
    )
    elements = spans.filter(_kind.is_in(["fetch", "collect"])).join(stages, on=["loader", "source"])
    others = spans.filter(~pl.col("span").is_in(elements["span"].implode()))
    unread = tables.left_out.join(stages, on=["loader", "source"], how="left")
    elements = _with_batches(_with_workers(elements.sort(pl.when("is_indexed").then("task"), "start")), spans, unread)
    loaded = elements.filter(_kind == "fetch", _is_done).select(
        "start", "end", fetch="span", index="task", unfinished=pl.col("outcome") != "done"
    )
    samples = pl.concat([samples, loaded], how="diagonal_relaxed").cast(samples.schema).select(*SCHEMA)
    spans = pl.concat([others, elements.select(spans.columns).cast(spans.schema)])
    return tables._replace(spans=spans, samples=samples)


def _with_workers(elements: pl.DataFrame) -> pl.DataFrame:
    """A pool's threads are numbered in each epoch, in the order in which they were started."""
    number = pl.col("tid").rank("dense").over("loader", "source", "epoch") - 1
    return elements.with_columns(
        worker_id=pl.coalesce("worker_id", pl.when(pl.col("runs_on") == "threads").then(number))
    )


def _with_batches(elements: pl.DataFrame, spans: pl.DataFrame, unread: pl.DataFrame) -> pl.DataFrame:
    """Elements go into batches in order. Where a filter drops some, their batches are right only on average."""
    waits = spans.filter(_kind == "wait").group_by("loader", "epoch")
    epochs = waits.agg(batches=(pl.col("outcome") == "done").sum(), exhausted=(pl.col("outcome") == "exhausted").any())
    elements = elements.join(epochs, on=["loader", "epoch"], how="left", maintain_order="left")
    stage, turn = ("loader", "source", "epoch"), pl.when(pl.col("turns") > 1).then("worker_id").otherwise(0)
    elements, unread_elements = elements.with_columns(turn=turn), unread.filter(_kind.is_in(["fetch", "collect"]))
    unread_elements = unread_elements.with_columns(turn=turn)
    count = _is_done.sum().over(stage) + left_out.in_all(elements, unread_elements, *stage)
    batches = pl.col("batches") + left_out.in_all(elements, unread.filter(_kind == "wait"), "loader", "epoch")
    ahead = pl.when("exhausted").then(0).otherwise((pl.col("buffer") + 16 * pl.col("per_batch")) * pl.col("turns"))
    seen = (count - ahead) / batches.clip(1)
    is_off = (seen > 1.1 * pl.col("per_batch") + 1) | (pl.col("exhausted") & (seen < 0.6 * pl.col("per_batch")))
    elements = elements.with_columns(each=pl.when(is_off).then(seen).otherwise("per_batch").clip(1e-3))
    place = pl.int_range(pl.len()).over(*stage, "turn") + left_out.before(elements, unread_elements, *stage, "turn")
    batch = (place / pl.col("each")).floor() * pl.col("turns") + pl.col("turn")
    return elements.with_columns(batch=pl.when(_is_done).then(batch))

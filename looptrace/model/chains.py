"""Where a loader's stages work on single elements, gives each its batch and its worker, and makes it a sample."""

import polars as pl

from looptrace.model.samples import SCHEMA
from looptrace.model.tables import Loader

CHAIN_KINDS = ("grain", "nodes", "watched")

_kind, _is_done = pl.col("kind"), pl.col("outcome") != "exhausted"


def place_elements(
    spans: pl.DataFrame, samples: pl.DataFrame, loaders: list[Loader]
) -> tuple[pl.DataFrame, pl.DataFrame]:
    links = [
        (loader.id, number, link["per_batch"], link["buffer"], link["runs_on"], _dealt_among(loader, number))
        for loader in loaders
        if loader.kind in CHAIN_KINDS
        for number, link in enumerate(loader.sources)
        if not link.get("whole_batches")
    ]
    if not links:
        return spans, samples
    schema = {"loader": pl.Int32, "source": pl.Int32, "per_batch": pl.Float64, "buffer": pl.Int64}
    stages = pl.DataFrame(links, {**schema, "runs_on": pl.String, "turns": pl.Int64}, orient="row")
    elements = spans.filter(_kind.is_in(["fetch", "collect"])).join(stages, on=["loader", "source"])
    others = spans.filter(~pl.col("span").is_in(elements["span"].implode()))
    elements = _with_batches(_with_workers(elements.sort("task", "start")), spans)
    loaded = elements.filter(_kind == "fetch", _is_done).select(
        "start", "end", fetch="span", index="task", unfinished=pl.col("outcome") != "done"
    )
    samples = pl.concat([samples, loaded], how="diagonal_relaxed").cast(samples.schema).select(*SCHEMA)
    return pl.concat([others, elements.select(spans.columns).cast(spans.schema)]), samples


def _dealt_among(loader: Loader, number: int) -> int:
    """Grain's processes each run all that comes before them, and take turns to give the loop an element."""
    later = loader.sources[number:] if loader.kind == "grain" else ()
    return next((link["width"] for link in later if link["runs_on"] == "processes"), 1)


def _with_workers(elements: pl.DataFrame) -> pl.DataFrame:
    """A pool's threads are numbered in each epoch, in the order in which they were started."""
    number = pl.col("tid").rank("dense").over("loader", "source", "epoch") - 1
    return elements.with_columns(
        worker_id=pl.coalesce("worker_id", pl.when(pl.col("runs_on") == "threads").then(number))
    )


def _with_batches(elements: pl.DataFrame, spans: pl.DataFrame) -> pl.DataFrame:
    """Elements go into batches in order. Where a filter drops some, their batches are right only on average."""
    waits = spans.filter(_kind == "wait").group_by("loader", "epoch")
    epochs = waits.agg(batches=(pl.col("outcome") == "done").sum(), exhausted=(pl.col("outcome") == "exhausted").any())
    elements = elements.join(epochs, on=["loader", "epoch"], how="left", maintain_order="left")
    stage, turn = ("loader", "source", "epoch"), pl.when(pl.col("turns") > 1).then("worker_id").otherwise(0)
    ahead = pl.when("exhausted").then(0).otherwise((pl.col("buffer") + 16 * pl.col("per_batch")) * pl.col("turns"))
    seen = (_is_done.sum().over(stage) - ahead) / pl.col("batches").clip(1)
    is_off = (seen > 1.1 * pl.col("per_batch") + 1) | (pl.col("exhausted") & (seen < 0.6 * pl.col("per_batch")))
    elements = elements.with_columns(turn=turn, each=pl.when(is_off).then(seen).otherwise("per_batch").clip(1e-3))
    place = pl.int_range(pl.len()).over(*stage, "turn")
    batch = (place / pl.col("each")).floor() * pl.col("turns") + pl.col("turn")
    return elements.with_columns(batch=pl.when(_is_done).then(batch))

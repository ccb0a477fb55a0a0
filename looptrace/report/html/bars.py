"""The timeline's bars as compressed columns, by row and then by start."""

from dataclasses import asdict
from typing import Any

import polars as pl

from looptrace.read import Capture
from looptrace.read.batches import ADDRESS
from looptrace.report.html.packing import LARGEST_NUMBER, pack_columns, pack_texts
from looptrace.report.html.rows import NO_LOADER, arrange
from looptrace.report.selection import Selection
from looptrace.report.timeline import sample_bars, span_bars

_PLACE = ("lane", "loader", "epoch", "batch", "start", "end", "unfinished")
_SAMPLE_LABEL = {"kind": "sample", "name": "sample", "operator": None, "stage": None, "site": None}


def pack_bars(capture: Capture, selection: Selection) -> dict[str, Any]:
    # A delivery is drawn only for Perfetto's arrows, and a worker's life is the backdrop of its row.
    spans = span_bars(capture, selection).filter(~pl.col("kind").is_in(["deliver", "worker"]))
    spans = _without_phantom_batches(capture, spans)
    is_unnamed_fetch = (pl.col("kind") == "fetch") & (pl.col("name") == "fetch")
    spans = spans.with_columns(name=pl.when(is_unnamed_fetch).then(pl.lit("load")).otherwise("name"))
    labels = spans.select(*_SAMPLE_LABEL).unique(maintain_order=True).with_row_index("label", offset=1)
    spans = spans.join(labels, on=list(_SAMPLE_LABEL), nulls_equal=True, maintain_order="left")
    bars = pl.concat([_of_spans(capture, spans), _of_samples(sample_bars(capture, selection))], how="diagonal_relaxed")
    lane_loader = pl.lit(capture.lanes["loader"]).gather(pl.col("lane"))
    bars = bars.with_columns(owner=pl.coalesce("loader", lane_loader, NO_LOADER).cast(pl.Int32))
    activity = bars.group_by("lane", "owner").agg(first=pl.col("start").min(), last=pl.col("end").max())
    rows, places = arrange(capture, activity)
    bars = bars.join(places, on=["lane", "owner"], maintain_order="left").sort("row", "start", maintain_order=True)
    keys = bars["key"].drop_nulls().unique(maintain_order=True)
    columns = bars.drop("owner", "end").with_columns(
        start=pl.col("start") - pl.col("start").shift(fill_value=0),
        duration=bars["end"] - bars["start"],
        key=pl.col("key").cast(pl.Enum(keys)).to_physical(),
    )
    return {
        "count": bars.height,
        "rows": [asdict(row) for row in rows],
        "labels": [_SAMPLE_LABEL, *labels.drop("label").to_dicts()],
        "keys": pack_texts(keys.to_list()),
        "columns": pack_columns(columns),
        "thinning": selection.thinning and asdict(selection.thinning),
    }


def _without_phantom_batches(capture: Capture, spans: pl.DataFrame) -> pl.DataFrame:
    """A request that found the data at an end has a batch's number, but there is no such batch to follow."""
    found_none = pl.lit(capture.spans["outcome"] == "exhausted").gather(pl.col("span"))
    ends_epoch = found_none & (pl.col("kind") == "wait")
    name = pl.when(ends_epoch).then(pl.lit("end of epoch")).otherwise("name")
    return spans.with_columns(batch=pl.when(~found_none).then("batch"), name=name)


def _of_spans(capture: Capture, spans: pl.DataFrame) -> pl.DataFrame:
    """A wait has samples if it delivered a batch: the batch's size, or zero if that is unknown."""
    sizes = capture.batches.filter("delivered").select(*ADDRESS, end="wait_end", size=pl.col("size").fill_null(0))
    spans = spans.join(sizes, on=[*ADDRESS, "end"], how="left", maintain_order="left")
    spans = spans.with_columns(samples=pl.when(pl.col("kind") == "wait").then("size").otherwise("samples"))
    cpu_us, queued_us = pl.col("cpu") // 1000, pl.col("queued") // 1000
    details = "samples", "bytes", "index_in_batch", "index"
    return spans.select(*_PLACE, "label", *details, cpu_us=cpu_us, queued_us=queued_us, key="indices")


def _of_samples(samples: pl.DataFrame) -> pl.DataFrame:
    """An index too large for JavaScript travels as text."""
    index, dataset_index = pl.col("index"), pl.col("dataset_index")
    fits = index.is_between(-LARGEST_NUMBER, LARGEST_NUMBER)
    return samples.select(
        *_PLACE,
        label=pl.lit(0, pl.UInt32),
        index=pl.when(fits).then(index),
        dataset_index=pl.when(dataset_index.is_between(-LARGEST_NUMBER, LARGEST_NUMBER)).then(dataset_index),
        key=pl.coalesce("key", pl.when(~fits).then(index).cast(pl.String)),
    )

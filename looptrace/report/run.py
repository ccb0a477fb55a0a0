"""A run as data frames, for `looptrace.load()` and the Parquet export."""

from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from looptrace.analysis import summarize
from looptrace.model import Capture
from looptrace.notebook import inline_frame
from looptrace.report.html.page import render_page


class Run:
    """A recorded run. Times are nanoseconds since it began; docs/reference.md lists the columns."""

    def __init__(self, capture: Capture) -> None:
        self._capture = capture

    @property
    def folder(self) -> Path:
        return self._capture.folder

    @cached_property
    def summary(self) -> dict[str, Any]:
        return summarize(self._capture)

    @cached_property
    def samples(self) -> pl.DataFrame:
        columns = ("loader", "epoch", "batch", "index", "dataset_index", "key", "worker_id", "pid", "tid", "lane")
        samples = self._capture.located_samples()
        detailed = self._capture.spans["detailed"].fill_null(False).gather(samples["fetch"])
        return self._named(self._ranked(samples.select(*columns, "start", "end", "unfinished", detailed=detailed)))

    @cached_property
    def batches(self) -> pl.DataFrame:
        ranks = pl.Series([loader.rank for loader in self._capture.loaders], dtype=pl.Int32)
        return self._named(self._capture.batches.with_columns(rank=pl.lit(ranks).gather(pl.col("loader"))))

    @cached_property
    def spans(self) -> pl.DataFrame:
        columns = ("kind", "name", "site", "loader", "epoch", "batch", "worker_id", "pid", "tid", "lane")
        spans = self._capture.spans.select(*columns, "start", "end", "cpu", "queued", "outcome")
        return self._named(self._ranked(spans.cast({"kind": pl.String, "outcome": pl.String})))

    @cached_property
    def lanes(self) -> pl.DataFrame:
        return self._named(self._capture.lanes.drop("process", "has_spans"))

    def __repr__(self) -> str:
        capture = self._capture
        return f"<looptrace run {str(self.folder)!r}: {capture.end / 1e9:.1f} s, {capture.samples.height:,} samples>"

    def _repr_html_(self) -> str:
        return inline_frame(render_page(self._capture, self.summary).decode())

    def _ranked(self, frame: pl.DataFrame) -> pl.DataFrame:
        return frame.with_columns(self._capture.lanes["rank"].gather(frame["lane"]))

    def _named(self, frame: pl.DataFrame) -> pl.DataFrame:
        names = {loader.id: loader.name for loader in self._capture.loaders}
        return frame.with_columns(pl.col("loader").replace_strict(names, default=None, return_dtype=pl.String))

"""A run as data frames, for `looptrace.load()` and the Parquet export."""

from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from looptrace.notebook import inline_frame
from looptrace.read import Capture
from looptrace.read.stack_stages import staged
from looptrace.reduce.run import profile_run
from looptrace.report.html.page import render_page
from looptrace.summary.job import summarize


class Run:
    """A recorded run. Times are nanoseconds since it began; docs/reference.md lists the columns."""

    def __init__(self, capture: Capture) -> None:
        self._capture = capture

    @property
    def folder(self) -> Path:
        return self._capture.folder

    @cached_property
    def summary(self) -> dict[str, Any]:
        return summarize(profile_run(self._capture.folder).job)

    @cached_property
    def samples(self) -> pl.DataFrame:
        columns = ("loader", "epoch", "batch", "index", "dataset_index", "key", "worker_id", "pid", "tid", "lane")
        samples = self._capture.located_samples()
        detailed = self._capture.spans["detailed"].fill_null(False).gather(samples["fetch"])
        return self._named(self._ranked(samples.select(*columns, "start", "end", "unfinished", detailed=detailed)))

    @cached_property
    def batches(self) -> pl.DataFrame:
        ranks = pl.Series([loader.rank for loader in self._capture.loaders], dtype=pl.Int32)
        return self._named(
            self._capture.batches.drop("weight").with_columns(rank=pl.lit(ranks).gather(pl.col("loader")))
        )

    @cached_property
    def spans(self) -> pl.DataFrame:
        columns = ("kind", "name", "site", "loader", "epoch", "batch", "worker_id", "pid", "tid", "lane")
        spans = self._capture.spans.select(
            *columns, "start", "end", "cpu", "queued", "outcome", "index", "index_in_batch"
        )
        return self._named(self._ranked(spans.cast({"kind": pl.String, "outcome": pl.String})))

    @cached_property
    def journeys(self) -> pl.DataFrame:
        batch, place = ["loader", "rank", "epoch", "batch"], ["worker_id", "pid", "tid", "lane", "start", "end"]
        read = self.samples.select("index", *batch, *place, kind=pl.lit("sample"), name=pl.lit(None, pl.String))
        spans = self.spans.select("index", *batch, *place, "kind", "name")
        waits = (
            spans.filter(pl.col("kind") == "wait").drop("index").join(read.select("index", *batch).unique(), on=batch)
        )
        parts = [read, spans, waits.select(read.columns)]
        return pl.concat(parts, how="vertical_relaxed").drop_nulls("index").sort("end")

    @cached_property
    def lanes(self) -> pl.DataFrame:
        return self._named(self._capture.lanes.drop("process", "has_spans"))

    @cached_property
    def stacks(self) -> pl.DataFrame:
        capture, stacks = self._capture, staged(self._capture)
        rows = [(process.id, process.pid, process.worker_id, process.rank) for process in capture.processes]
        schema = {"process": pl.Int32, "pid": pl.Int64, "worker_id": pl.Int32, "rank": pl.Int32}
        frames = capture.frames.group_by("stack").agg(frames=pl.struct("file", "line", "function"))
        stacks = stacks.join(pl.DataFrame(rows, schema, orient="row"), on="process", maintain_order="left")
        stacks = stacks.join(frames, on="stack", how="left", maintain_order="left")
        where = ("time", "weight", "loader", "stage", "rank", "worker_id", "pid", "tid")
        sample = pl.when(pl.col("sample") >= 0).then("sample")
        what = (pl.col("state").cast(pl.String), "blocked_on", "file", "line", "function", "inside", "frames")
        return self._named(stacks.select(*where, sample, "slow", *what))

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

"""Everything that is drawn as a bar, named for people."""

import polars as pl

from looptrace.read import Capture
from looptrace.read.dialect import by_dialect
from looptrace.read.tables import OPERATOR_KINDS
from looptrace.report.selection import Selection

_LABELS = {
    "prepare": "start epoch",
    "serialize": "serialise",
    "pin": "pin memory",
    "save_state": "save state",
    "spawn": "start worker",
    "worker_init": "worker_init_fn",
    "shutdown": "stop workers",
    "feed": "feed sources",
    "collect": "collect from workers",
    "output": "wait for operators",
    "reader_wait": "wait for reader",
    "prefetch": "prefetch a batch",
    "relay": "prefetching thread",
    "put": "queue for the loop",
    "operator_task": "operator task",
    "device_wait": "idle for data",
    "device_step": "step on the GPU",
}
_DELIVERY_NS = 200  # drawn as the last moment of a wait, for arrows to end on
_PLACE = ("span", "lane", "loader", "worker_id", "epoch", "batch")

_kind = pl.col("kind")


def span_bars(capture: Capture, selection: Selection) -> pl.DataFrame:
    """Spans, collation, deliveries and workers' start-up, by start and outermost first.

    kind, name, span (its row in `capture.spans`), lane, start, end, loader, worker_id, epoch, batch, unfinished,
    and where they apply indices, operator, stage, site, thread_index, index_in_batch, index,
    samples, bytes, cpu, queued.
    """
    detailed = selection.spans.filter("is_detailed")
    parts = [_spans(capture, selection), _collations(detailed), _deliveries(detailed), _start_ups(capture, selection)]
    return pl.concat(parts, how="diagonal_relaxed").sort("start", "end", descending=[False, True], maintain_order=True)


def sample_bars(capture: Capture, selection: Selection) -> pl.DataFrame:
    """The samples that have times of their own. They are too many to carry the columns that only spans need."""
    samples = selection.samples.drop_nulls("start")
    return samples.hstack(capture.spans.select(_PLACE)[samples["fetch"]]).drop("fetch")


def _spans(capture: Capture, selection: Selection) -> pl.DataFrame:
    batched = (
        selection.samples.filter(pl.col("start").is_null())
        .group_by(span="fetch")
        .agg(indices=pl.format("[{}]", pl.col("index").cast(pl.String).str.join(",")))
    )
    label = _kind.cast(pl.String).replace(_LABELS)
    for dialect, loaders in by_dialect(capture.loaders).items():
        is_theirs = pl.col("loader").is_in([loader.id for loader in loaders])
        for kind, own in dialect.span_labels.items():
            label = pl.when(is_theirs & (_kind == kind)).then(pl.lit(own)).otherwise(label)
    name = (
        pl.when(_kind == "operator_setup")
        .then(pl.format("{} setup", "name"))
        .when(_kind.is_in(["decode", "reader_wait"]))
        .then(label)
        .when((_kind == "operator") & pl.col("stage").is_in(["mixed", "gpu"]))
        .then(pl.format("{} (host side)", "name"))  # the GPU's own time is not seen
        .when(pl.col("indices").is_not_null())
        .then(pl.lit("__getitems__"))
        .otherwise(pl.coalesce("name", label))
    )
    return selection.spans.join(batched, on="span", how="left", maintain_order="left").select(
        _kind.cast(pl.String),
        name.alias("name"),
        *_PLACE,
        "start",
        "end",
        "cpu",
        "queued",
        "stage",
        "site",
        "indices",
        unfinished=pl.col("outcome").is_in(["open", "raised"]) & (_kind != "worker"),
        operator=pl.when(_kind.is_in(OPERATOR_KINDS)).then("name"),
        thread_index=pl.lit(capture.lanes["thread_index"]).gather(pl.col("lane")),
        index_in_batch="index_in_batch",
        index="index",
        samples=pl.when(_kind.is_in(["fetch", "wait"]) & (pl.col("count") > 0)).then("count"),
        bytes=pl.when(_kind.is_in(["serialize", "send", "spawn"]) & (pl.col("value") > 0)).then("value"),
    )


def _collations(spans: pl.DataFrame) -> pl.DataFrame:
    fetches = spans.drop_nulls("collate_start")
    return _bars(fetches, "collate", pl.min_horizontal("collate_start", "end"), pl.col("end"))


def _deliveries(spans: pl.DataFrame) -> pl.DataFrame:
    waits = spans.filter(_kind == "wait", pl.col("outcome") == "done")
    return _bars(waits, "deliver", pl.max_horizontal("start", pl.col("end") - _DELIVERY_NS), pl.col("end"))


def _start_ups(capture: Capture, selection: Selection) -> pl.DataFrame:
    """From its parent's call to start a worker until the worker's own code runs: the fork, or the imports."""
    spawns = capture.spans.filter(_kind == "spawn").select("loader", pid=pl.col("count").cast(pl.Int64), born="start")
    lifetimes = capture.spans.filter(_kind == "worker").join_asof(
        spawns, left_on="start", right_on="born", by=["loader", "pid"], check_sortedness=False
    )
    first, last = selection.window
    shown = lifetimes.filter(pl.col("born") <= last, pl.col("start") >= first)
    return _bars(shown, "start-up", pl.col("born"), pl.col("start"))


def _bars(spans: pl.DataFrame, kind: str, start: pl.Expr, end: pl.Expr) -> pl.DataFrame:
    return spans.select(*_PLACE, kind=pl.lit(kind), name=pl.lit(kind), start=start, end=end, unfinished=False)

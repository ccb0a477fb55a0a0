"""Each loader's distributions and totals. They use every span that was read, however the timeline is thinned.

In a long run, each span counts for as many as its stretch stands for. The fetches that --detail slowed are left out.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from looptrace.read import Capture
from looptrace.read.inside import time_inside

_PERCENTILES = (50, 90, 99)
_BINS = 60
_SLOWEST = 10
_DISTRIBUTIONS = ("fetch", "wait", "step")
_NAMED_WORK = ("operator", "python_function", "span")
_INSIDE_SAMPLES = ("transform", "call")
_MOST_NAMES = 200

_kind, _duration = pl.col("kind"), (pl.col("end") - pl.col("start")).alias("duration")
_was_slowed = pl.col("detailed").fill_null(False)


def statistics(capture: Capture) -> dict[int, dict[str, Any]]:
    """Per loader: distributions and work by kind of span, and its slowest samples. Times are nanoseconds."""
    found: dict[int, dict[str, Any]] = defaultdict(lambda: {"distributions": {}, "slowest": [], "work": {}})
    for loader, rows, durations in _timed_samples(capture):
        found[loader]["distributions"]["sample"] = distribution(durations, _weights(capture, rows))
        found[loader]["slowest"] = _slowest(capture, rows, durations)
    done = capture.spans.lazy().filter(pl.col("outcome") == "done", ~_was_slowed, pl.col("weight") > 0)
    spans = done.select(_kind, "name", "site", "stage", "loader", "lane", "weight", _duration).collect()
    for (loader, kind), own in spans.filter(_kind.is_in(_DISTRIBUTIONS)).group_by("loader", "kind"):
        found[loader]["distributions"][kind] = distribution(own["duration"].to_numpy(), own["weight"].to_numpy())
    for (loader, kind), work in _named_work(capture, spans).group_by("loader", "kind"):
        found[loader]["work"][kind] = _costliest(work.drop("loader", "kind"))
    for loader, kind in (
        spans.filter(_kind.is_in(_INSIDE_SAMPLES)).select("loader", "kind").drop_nulls().unique().rows()
    ):
        if (work := time_inside(capture, capture.loaders[loader], kind)).height:
            found[loader]["work"][kind] = _costliest(work.select("name", "site", "calls", total="own"))
    return {loader.id: found[loader.id] for loader in capture.loaders}


def _costliest(work: pl.DataFrame) -> dict[str, Any]:
    return {"total": work["total"].sum(), "names": work.sort("total", descending=True).head(_MOST_NAMES).to_dicts()}


def distribution(durations: NDArray[np.int64], weights: NDArray[np.float64]) -> dict[str, Any]:
    """Bins are equal on a log scale, since the tail is what matters and may be a thousand times the median."""
    order = np.argsort(durations)
    ordered, so_far = durations[order], np.append(0, weights[order].cumsum())
    low, high, count = max(int(ordered[0]), 1), int(ordered[-1]) + 1, so_far[-1]
    edges = np.geomspace(low, max(high, 1.1 * low), _BINS + 1)
    below = so_far[np.searchsorted(ordered, np.ceil(edges[1:-1]).astype(np.int64))]
    return {
        "count": round(count),
        "total": round(float(durations @ weights)),
        "longest": int(ordered[-1]),
        **{f"p{share}": int(ordered[np.searchsorted(so_far[1:], share * count / 100)]) for share in _PERCENTILES},
        "edges": edges.round(1).tolist(),
        "counts": np.diff(below, prepend=0, append=count).round().astype(int).tolist(),
    }


def _weights(capture: Capture, samples: NDArray[np.uint32]) -> NDArray[np.float64]:
    return capture.spans["weight"].gather(capture.samples["fetch"].gather(samples)).to_numpy()


def _timed_samples(capture: Capture) -> Iterator[tuple[int, NDArray[np.uint32], NDArray[np.int64]]]:
    """Each loader's samples: their rows, and their durations."""
    owners = capture.spans.select(pl.when(~_was_slowed).then("loader")).to_series()
    is_timed = ~pl.col("unfinished") & pl.col("start").is_not_null() & pl.col("end").is_not_null()
    loader = pl.when(is_timed).then(pl.lit(owners).gather(pl.col("fetch"))).alias("loader")
    rows = capture.samples.select(loader).with_row_index("row").drop_nulls()
    durations = capture.samples.select(_duration).to_series()
    for (owner,), own in rows.partition_by("loader", include_key=False, as_dict=True).items():
        whole = durations if own.height == len(durations) else durations.gather(own["row"])
        yield owner, own["row"].to_numpy(), whole.to_numpy()


def _slowest(capture: Capture, rows: NDArray[np.uint32], durations: NDArray[np.int64]) -> list[dict[str, Any]]:
    least = np.partition(durations, -min(_SLOWEST, len(rows)))[-_SLOWEST:].min()
    slowest: pl.DataFrame = capture.samples[rows[durations >= least]].sort(_duration, descending=True).head(_SLOWEST)
    return (
        slowest.hstack(capture.spans.select("lane", "worker_id", "epoch", "batch")[slowest["fetch"]])
        .with_columns(_duration, index=pl.coalesce("key", pl.col("index").cast(pl.String)))
        .select("index", "dataset_index", "lane", "worker_id", "epoch", "batch", "start", "duration")
        .to_dicts()
    )


def _named_work(capture: Capture, spans: pl.DataFrame) -> pl.DataFrame:
    """The user's spans belong to no loader. They are listed with the loaders that their thread works for."""
    work = spans.filter(_kind.is_in(_NAMED_WORK))
    served = pl.concat([spans.select("lane", "loader"), capture.lanes.select("lane", "loader")]).drop_nulls().unique()
    unowned = work.filter(pl.col("loader").is_null()).drop("loader").join(served, on="lane")
    owned = pl.concat([work.drop_nulls("loader"), unowned], how="diagonal")
    return owned.group_by("loader", "kind", "name", "site", "stage").agg(
        calls=pl.col("weight").sum().round().cast(pl.Int64),
        total=(pl.col("duration") * pl.col("weight")).sum().cast(pl.Int64),
    )

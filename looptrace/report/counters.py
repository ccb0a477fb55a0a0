"""Quantities over time: process, name, time, value. Each value holds until the next."""

import polars as pl

from looptrace.model import Capture

_MEGABYTE = 1e6
_LEVELS = {
    "resident": ("resident memory (MB)", _MEGABYTE),
    "private": ("private memory (MB)", _MEGABYTE),
    "descriptors": ("descriptors", 1),
    "shm_used": ("/dev/shm used (MB)", _MEGABYTE),
}
_RATES = {
    "cpu": ("CPU (cores)", 1e9),
    "disk_read": ("disk read (MB/s)", _MEGABYTE),
    "machine_busy": ("machine CPU (cores)", 1e9),
}
_COLUMNS = ("process", "name", "time", "value")

_gauge = pl.col("gauge")


def counters(capture: Capture) -> pl.DataFrame:
    """The machine's counters go with the first process that has a loader."""
    first = capture.loaders[0].process if capture.loaders else 0
    parts = [_levels(capture), _rates(capture), _thread_rates(capture), _in_flight(capture)]
    points = pl.concat([part.select(_COLUMNS) for part in parts], how="vertical_relaxed")
    return points.with_columns(pl.col("process").fill_null(first)).drop_nulls("value").sort("time", maintain_order=True)


def _scaled(readings: pl.DataFrame, units: dict[str, tuple[str, float]]) -> pl.DataFrame:
    table = pl.DataFrame([(gauge, *unit) for gauge, unit in units.items()], ["gauge", "name", "unit"], orient="row")
    readings = readings.drop("name").with_columns(_gauge.cast(pl.String))
    return readings.join(table, on="gauge", maintain_order="left").with_columns(pl.col("value") / pl.col("unit"))


def _levels(capture: Capture) -> pl.DataFrame:
    return _scaled(capture.readings, _LEVELS)


def _rates(capture: Capture) -> pl.DataFrame:
    return _per_second(capture, _scaled(capture.readings, _RATES))


def _thread_rates(capture: Capture) -> pl.DataFrame:
    """For DALI's threads that have no spans, sampled CPU is all that there is to see."""
    unseen = capture.lanes.filter(pl.col("role").str.starts_with("dali"), ~pl.col("has_spans"))
    readings = capture.readings.filter(_gauge == "thread_cpu").drop("name")
    readings = readings.join(unseen.select("process", "tid", "name"), on=["process", "tid"], maintain_order="left")
    named = readings.with_columns(pl.col("value") / 1e9, name=pl.format("{} CPU (cores), tid {}", "name", "tid"))
    return _per_second(capture, named)


def _per_second(capture: Capture, totals: pl.DataFrame) -> pl.DataFrame:
    """An unchanged total is not written, so fill it in at each of the launcher's visits before dividing."""
    visits = capture.readings.filter(_gauge.is_in(["threads", "machine_busy"])).select("process", "time")
    series = totals.select("process", "name").unique().join(visits, on="process", nulls_equal=True)
    filled = series.join(totals.select(_COLUMNS), on=["process", "name", "time"], how="left", nulls_equal=True)
    total, by = pl.col("value").forward_fill(), ("process", "name")
    rate = (total.diff() / pl.col("time").diff() * 1e9).shift(-1).over(by)
    return filled.sort("time").with_columns(value=rate).filter(pl.col("value").is_finite())


def _in_flight(capture: Capture) -> pl.DataFrame:
    """Batches between dispatch and delivery, and those of them that are finished."""
    loaders = pl.DataFrame(
        [(loader.id, loader.process, loader.name) for loader in capture.loaders],
        {"loader": pl.Int32, "process": pl.Int32, "title": pl.String},
        orient="row",
    )
    batches = capture.batches.filter("delivered", pl.col("dispatch_start").is_not_null()).join(loaders, on="loader")
    changes = [
        batches.drop_nulls(since).select("process", name=pl.format(label, "title"), time=time, value=float(change))
        for label, since in (("{}: batches in flight", "dispatch_start"), ("{}: batches ready", "fetch_end"))
        for time, change in ((since, 1), ("wait_end", -1))
    ]
    return pl.concat(changes).sort("time").with_columns(pl.col("value").cum_sum().over("process", "name"))

"""Quantities over time: process, name, time, value. Each value holds until the next."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from looptrace.read import Capture, Loader

_MEGABYTE = 1e6
_LEVELS = {
    "resident": ("resident memory (MB)", _MEGABYTE),
    "private": ("private memory (MB)", _MEGABYTE),
    "descriptors": ("descriptors", 1),
    "gpu_busy": ("busy (%)", 1),
    "shm_used": ("/dev/shm used (MB)", _MEGABYTE),
}
_RATES = {
    "cpu": ("CPU (cores)", 1e9),
    "disk_read": ("disk read (MB/s)", _MEGABYTE),
    "machine_busy": ("machine CPU (cores)", 1e9),
}
_COLUMNS = ("process", "name", "time", "value")

_gauge = pl.col("gauge")


def counters(capture: Capture, most_queue_points: int | None = None) -> pl.DataFrame:
    """A machine's counters go with the first process on it that has a loader."""
    best_last = sorted(capture.processes, key=lambda process: (process.role == "main", -process.id))
    hosts = {process.launch: process.id for process in best_last}
    host = pl.col("launch").replace_strict(hosts, default=None, return_dtype=pl.Int32)
    gauges = [levels(capture), rates(capture), _thread_rates(capture)]
    parts = [part.with_columns(pl.col("process").fill_null(host)) for part in gauges]
    parts += _named_queues(capture, most_queue_points)
    points = pl.concat([part.select(_COLUMNS) for part in parts], how="vertical_relaxed")
    return points.drop_nulls().sort("time", maintain_order=True)


def averaged(points: pl.DataFrame, start: int, end: int, count: int) -> pl.DataFrame:
    """One counter's mean over each of `count` equal steps. Before its first point a counter is zero."""
    times = np.append(points["time"].to_numpy(), max(end, points["time"].to_numpy().max(initial=0)))
    area = np.concatenate([[0], np.cumsum(points["value"].to_numpy() * np.diff(times))])
    edges = np.linspace(start, max(end, start + count), count + 1)
    return pl.DataFrame(
        {"time": edges[:-1].astype(np.int64), "value": np.diff(np.interp(edges, times, area)) / np.diff(edges)}
    )


def _scaled(readings: pl.DataFrame, units: dict[str, tuple[str, float]]) -> pl.DataFrame:
    table = pl.DataFrame([(gauge, *unit) for gauge, unit in units.items()], ["gauge", "name", "unit"], orient="row")
    readings = readings.rename({"name": "device"}).with_columns(_gauge.cast(pl.String))
    name = pl.concat_str("device", "name", separator=" ", ignore_nulls=True)
    scaled = readings.join(table, on="gauge", maintain_order="left")
    return scaled.with_columns(pl.col("value") / pl.col("unit"), name=name)


def levels(capture: Capture) -> pl.DataFrame:
    return _scaled(capture.readings, _LEVELS)


def rates(capture: Capture) -> pl.DataFrame:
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
    whose = ["launch", "process"]
    visits = capture.readings.filter(_gauge.is_in(["threads", "machine_busy"])).select(*whose, "time")
    series = totals.select(*whose, "gauge", "name").unique().join(visits, on=whose, nulls_equal=True)
    known = totals.select(*whose, "name", "time", "value")
    filled = series.join(known, on=[*whose, "name", "time"], how="left", nulls_equal=True)
    total, by = pl.col("value").forward_fill(), (*whose, "name")
    rate = (total.diff() / pl.col("time").diff() * 1e9).shift(-1).over(by)
    return filled.sort("time").with_columns(value=rate).filter(pl.col("value").is_finite())


def queues(capture: Capture) -> Iterator[tuple[Loader, str, pl.DataFrame]]:
    """Per loader, the batches between dispatch and delivery, and those of them that are finished."""
    batches = capture.batches.select("loader", "delivered", "dispatch_start", "fetch_end", "wait_end")
    for (loader,), own in (
        batches.filter("delivered").drop_nulls("dispatch_start").group_by("loader", maintain_order=True)
    ):
        for name, since in (("batches in flight", "dispatch_start"), ("batches ready", "fetch_end")):
            known = own.drop_nulls(since)
            changes = pl.concat([known.select(time=since, value=1.0), known.select(time="wait_end", value=-1.0)])
            if known.height:
                points = changes.sort("time").with_columns(pl.col("value").cum_sum())
                yield capture.loaders[loader], name, _by_stretch(capture, points) if capture.is_sampled else points


def _by_stretch(capture: Capture, points: pl.DataFrame) -> pl.DataFrame:
    """Between the stretches that were read the queue is not known, so each one's mean holds until the next."""
    first, last = points["time"][0], points["time"][-1]
    stretches = zip(capture.stretches.start.clip(first, last), capture.stretches.end.clip(first, last), strict=True)
    means = [averaged(points, start, end, 1) for start, end in stretches if end > start]
    return pl.concat([*means, points.tail(1)])


def _named_queues(capture: Capture, most_points: int | None) -> Iterator[pl.DataFrame]:
    for loader, name, points in queues(capture):
        if most_points and points.height > (share := most_points // len(capture.loaders) + 1):
            name, points = f"{name} (averaged)", averaged(points, 0, capture.end, share)
        yield points.with_columns(process=pl.lit(loader.process), name=pl.lit(f"{loader.name}: {name}"))

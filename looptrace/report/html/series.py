"""Each loader's queues, CPU and memory over time, averaged to what a chart can show."""

from collections import defaultdict
from typing import Any

import polars as pl

from looptrace.read import Capture
from looptrace.report.counters import averaged, levels, queues, rates

_STEPS = 300
# chart, gauge, whose, and the name of the line. Resident memory would count shared pages once for every worker.
_LINES = (
    ("cpu", "cpu", "main", "training process"),
    ("cpu", "cpu", "worker", "workers"),
    ("cpu", "machine_busy", "machine", "whole machine"),
    ("gpu", "gpu_busy", "machine", "mean of the job's GPUs"),
    ("memory", "resident", "main", "training process"),
    ("memory", "private", "worker", "workers, unshared"),
    ("memory", "shm_used", "machine", "shared (/dev/shm)"),
)


def series(capture: Capture) -> dict[int, dict[str, list[dict[str, Any]]]]:
    """Per loader and chart, lines of name, whose, and values at equal steps from the run's start to its end."""
    charts: dict[int, dict[str, list[dict[str, Any]]]] = {loader.id: defaultdict(list) for loader in capture.loaders}

    def line(name: str, whose: str, points: pl.DataFrame) -> dict[str, Any]:
        values = averaged(points, 0, capture.end, _STEPS)["value"].clip(0).round(2)
        return {"name": name, "whose": whose, "values": values.to_list()}

    for loader, name, points in queues(capture):
        charts[loader.id]["queues"].append(line(name, name, points))
    totals = _totals(capture).partition_by("gauge", "whose", "owner", as_dict=True)
    for loader in (loader for loader in capture.loaders if loader.rank in capture.ranks):
        owners = {"main": loader.process, "worker": loader.id, "machine": capture.processes[loader.process].launch}
        for chart, gauge, whose, name in _LINES:
            if (found := totals.get((gauge, whose, owners[whose]))) is not None:
                charts[loader.id][chart].append(line(name, whose, found))
    return charts


def _totals(capture: Capture) -> pl.DataFrame:
    """Gauges summed over each loader's workers, and averaged over GPUs. A process stops counting when it ends."""
    processes = pl.DataFrame(
        [(p.id, p.role, p.loader if p.role == "worker" else p.id, p.end) for p in capture.processes],
        {"process": pl.Int32, "whose": pl.String, "owner": pl.Int32, "end": pl.Int64},
        orient="row",
    )
    columns = ("launch", "process", "gauge", "name", "time", "value")
    points = pl.concat([part.select(columns) for part in (levels(capture), rates(capture))])
    points = points.join(processes, on="process", how="left").with_columns(
        pl.col("whose").fill_null("machine"),
        pl.col("owner").fill_null(pl.col("launch")),
        pl.col("value") / pl.col("name").n_unique().over("launch", "gauge"),
    )
    counter = ("launch", "process", "name")
    endings = points.group_by(*counter, "gauge", "whose", "owner").agg(
        time=pl.max_horizontal(pl.col("end").max().fill_null(capture.end), pl.col("time").max() + 1), value=0.0
    )
    value = pl.col("value")
    return (
        pl.concat([points.drop("end"), endings], how="diagonal")
        .sort("time")
        .with_columns((value - value.shift(fill_value=0)).over(counter))
        .with_columns(value.cum_sum().over("gauge", "whose", "owner"))
    )

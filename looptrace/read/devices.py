"""Gives each GPU's waits a lane, and the steps that lie between them."""

from typing import Any

import polars as pl

from looptrace.read.tables import KIND, Process

DEVICE_TIDS = 5_000_000
"""A device's lane has this plus the id of the thread that drives it, which is above any that Linux gives."""

_kind = pl.col("kind")


def gpus_by_thread(process: Process) -> dict[int, dict[str, Any]]:
    """Each thread's last `device` note. A job may try out one GPU before it moves its model to another."""
    return {note["tid"]: note for note in process.notes if note["topic"] == "device"}


def place_on_devices(spans: pl.DataFrame) -> pl.DataFrame:
    """A `device_step` runs from one wait to the next, and its value is its exact length."""
    is_wait = _kind == "device_wait"
    if not spans.select(is_wait.any()).item():
        return spans
    prefetches = (_kind == "put").any().over("process", "tid")  # such a thread marks its first few waits
    waits = spans.filter(is_wait, ~prefetches).with_columns(pl.col("tid") + DEVICE_TIDS).sort("span")
    following = {name: pl.col(name).shift(-1).over("process", "tid") for name in ("start", "value")}
    steps = (
        waits.with_columns(
            kind=pl.lit("device_step", KIND), start="end", end=following["start"], value=following["value"]
        )
        .filter(pl.col("batch").is_not_null(), pl.col("value").is_not_null(), pl.col("end") >= pl.col("start"))
        .with_columns(span=pl.int_range(pl.len(), dtype=pl.UInt32) + spans["span"].max() + 1)
    )
    return pl.concat([spans.filter(~is_wait), waits, steps])

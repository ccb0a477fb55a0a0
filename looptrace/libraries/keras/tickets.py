"""Matches each batch's loading to the wait that got it. The probe knows a loading only by its own epoch and index."""

import polars as pl

from looptrace.libraries.keras import TICKETS_IN_AN_EPOCH
from looptrace.read.tables import Loader

_kind, _length = pl.col("kind"), pl.col("end") - pl.col("start")


def with_the_loops_numbers(spans: pl.DataFrame, loaders: list[Loader]) -> pl.DataFrame:
    """Spans that `attach` estimated have the loop's numbers already, and their waits have no tickets."""
    is_ours = pl.col("loader").is_in([loader.id for loader in loaders]).fill_null(False)
    has_workers = pl.col("loader").is_in([loader.id for loader in loaders if loader.facts["runs_on"] != "caller"])
    is_loading = is_ours & _kind.is_in(["fetch", "serialize"])
    thread = pl.col("tid").rank("dense").over("loader", "epoch") - 1
    loads = spans.filter(is_loading).with_columns(worker_id=pl.when(has_workers).then(pl.coalesce("worker_id", thread)))
    waits = spans.filter(is_ours, _kind == "wait", pl.col("value") > 0)
    if waits.height:
        loads = _renumbered(loads, waits)
    is_stop = is_ours & (_kind == "shutdown")
    parts = loads, _after_the_last_batch(spans.filter(is_stop), loads)
    return pl.concat(
        [spans.filter(~is_loading, ~is_stop), *(x.select(spans.columns).cast(spans.schema) for x in parts)]
    )


def _renumbered(loads: pl.DataFrame, waits: pl.DataFrame) -> pl.DataFrame:
    """Those that never reached the loop are numbered on from their epoch's last batch."""
    ticket = (pl.col("epoch").cast(pl.Int64).fill_null(-1) + 2) * TICKETS_IN_AN_EPOCH + pl.col("task")
    taken = waits.select("loader", ticket="value", its_epoch="epoch", its_batch="batch").unique(["loader", "ticket"])
    loads = loads.with_columns(ticket=ticket, epoch=pl.col("epoch").fill_null(0))
    loads = loads.join(taken, on=["loader", "ticket"], how="left")
    loads = loads.join(waits.group_by("loader", "epoch").agg(last=pl.max("batch")), on=["loader", "epoch"], how="left")
    began = pl.when(pl.col("its_batch").is_null()).then(pl.col("start").min().over("loader", "ticket"))
    later = pl.col("last").fill_null(-1) + pl.col("began").rank("dense").over("loader", "epoch")
    return loads.with_columns(began=began).with_columns(
        epoch=pl.coalesce("its_epoch", "epoch"), batch=pl.coalesce("its_batch", later)
    )


def _after_the_last_batch(stops: pl.DataFrame, loads: pl.DataFrame) -> pl.DataFrame:
    """Keras lets its workers finish before it stops them. Until they have, the loop is waiting for loading."""
    ends = loads.select("loader", loaded="end").sort("loaded")
    stops = stops.sort("end").join_asof(ends, left_on="end", right_on="loaded", by="loader", check_sortedness=False)
    stops = stops.with_columns(start=pl.max_horizontal("start", "loaded"))
    return stops.with_columns(cpu=pl.col("cpu").clip(0, _length), queued=pl.col("queued") * 0)

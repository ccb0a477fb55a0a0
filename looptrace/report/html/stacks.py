"""The sampled stacks, packed for the page's flame graphs."""

import json
from typing import Any

import polars as pl

from looptrace.read import Capture
from looptrace.read.stack_stages import STAGES, staged
from looptrace.read.tables import STATE
from looptrace.report.flames import UNREAD, paths_of
from looptrace.report.html.packing import pack_columns, pack_texts

_MOST_STACKS = 200_000


def pack_stacks(capture: Capture) -> dict[str, Any] | None:
    if not capture.stacks.height:
        return None
    stacks = staged(capture)
    if stacks.height > _MOST_STACKS:
        weight = (pl.col("weight") * (stacks.height / _MOST_STACKS)).cast(pl.Int64)
        stacks = stacks.sample(_MOST_STACKS, seed=0).sort("time").with_columns(weight)
    found = paths_of(capture, stacks)
    columns = found.stacks.select(
        "loader",
        "slow",
        "path",
        rank=pl.lit(pl.Series([process.rank for process in capture.processes], dtype=pl.Int32)).gather("process"),
        gap=pl.col("time").floordiv(1000).diff().fill_null(pl.col("time") // 1000),
        weight=pl.col("weight") // 1000,
        stage=pl.col("stage").cast(pl.Enum(STAGES)).to_physical(),
        state=pl.col("state").to_physical(),
    )
    return {
        "count": columns.height,
        "stages": STAGES,
        "states": STATE.categories.to_list(),
        "unread": UNREAD,
        "columns": pack_columns(columns),  # times in microseconds
        "tables": pack_texts([json.dumps(found.paths), json.dumps(found.frames.rows())]),
    }

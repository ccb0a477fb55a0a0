"""Sums over tables of spans: their lengths, and the parts of them spent on the CPU or blocked."""

from typing import NamedTuple

import polars as pl

from looptrace.profile.graph import Role, Work

LENGTH = pl.col("end") - pl.col("start")
BLOCKED = LENGTH - pl.col("cpu") - pl.col("queued").fill_null(0)


class Records(NamedTuple):
    """A stage's cost: the spans in which it worked on batches, or else one figure for every batch."""

    role: Role
    work: pl.DataFrame | Work
    """Spans are as `work_in` gives them."""
    is_assumed: bool = False
    """The run did not have this stage, so its figure is a typical one."""


def work_in(spans: pl.DataFrame, cpu: pl.Expr | None = None, blocked: pl.Expr = BLOCKED) -> pl.DataFrame:
    """Each span's epoch and batch, and its nanoseconds of cpu, blocked, queued and helpers."""
    own = pl.col("cpu") if cpu is None else cpu
    columns = {"cpu": own, "blocked": blocked, "queued": pl.col("queued"), "helpers": pl.col("process_cpu") - own}
    known = spans.drop_nulls("cpu").with_columns(part.alias(name) for name, part in columns.items())
    return known.select("epoch", "batch", pl.col(*columns).cast(pl.Float64).fill_null(0))


def share_of(spans: pl.DataFrame, part: pl.Expr) -> float:
    return float(spans.height and (spans.select((part.sum() / LENGTH.sum()).fill_nan(0)).item() or 0))


def seconds_in(spans: pl.DataFrame, part: pl.Expr = LENGTH) -> float:
    return float(spans.height and (spans.select(part.sum()).item() or 0)) / 1e9

"""CPU time from a clock that moves in ticks, as gVisor's does in ticks of 10 ms.

A span of 3 ms then shows either none or more than its own length. Each such figure is useless, and cutting it to the
span's length would lose most of the CPU time. But a tick is as likely to fall at one moment as at any other, so sums
over many spans are right.
"""

import polars as pl

_IMPOSSIBLE_NS = 1_000_000  # of CPU time beyond a span's length, which no fine clock gives
_LONG_ENOUGH_NS = 100_000_000  # for a span's own count of ticks to be close

_length, _cpu = pl.col("end") - pl.col("start"), pl.col("cpu").clip(0)


def spread_ticks(spans: pl.DataFrame, has_counters: pl.Expr) -> pl.DataFrame:
    """Gives each short span the share of CPU time that all those of its kind, and of about its length, had together.

    Lengths are kept apart so that a rare wait for storage is not given the CPU time of the quick fetches around it.
    """
    is_suspect = has_counters & ~pl.col("sees_queueing")
    if not spans.select((is_suspect & (_cpu > _length + _IMPOSSIBLE_NS)).any()).item():
        return spans
    size = pl.when(is_suspect & _length.is_between(1, _LONG_ENOUGH_NS)).then(_length.log(2).floor())
    alike = "loader", "kind", "source", "name", "size"

    def spread(part: pl.Expr, most: float | None) -> pl.Expr:
        return ((part.sum() / _length.sum()).over(alike).clip(0, most) * _length).cast(pl.Int64, strict=False)

    # The process's CPU time is zero where it was not read, so it is only what that has beyond the thread's that counts.
    helpers = pl.when(pl.col("process_cpu") > 0).then(pl.col("process_cpu") - _cpu).otherwise(0)
    is_short, was_read = pl.col("size").is_not_null(), (pl.col("process_cpu") > 0).any().over(alike)
    return spans.with_columns(size=size).with_columns(
        cpu=pl.when(is_short).then(spread(_cpu, 1)).otherwise("cpu"),
        process_cpu=pl.when(is_short & was_read).then(spread(_cpu, 1) + spread(helpers, None)).otherwise("process_cpu"),
    )

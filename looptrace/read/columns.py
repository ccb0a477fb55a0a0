"""Keeps long tables small. Most of their columns hold one value, or none, which Polars can store just once."""

import polars as pl

_WORTH_COMPACTING = 10_000  # rows


def _is_constant(column: pl.Series) -> bool:
    if column.has_nulls():
        return column.null_count() == len(column)
    return bool(len(column) and column[0] == column[-1] and (column == column[0]).all())


def looked_up(values: pl.Series, rows: pl.Expr) -> pl.Expr:
    """`values[rows]`, under the name of `values`."""
    found = pl.lit(values[0], values.dtype) if _is_constant(values) else pl.lit(values).gather(rows)
    return found.alias(values.name)


def compacted(frame: pl.DataFrame) -> pl.DataFrame:
    """The same table. The saving survives filters, sorts and gathers."""
    if frame.height < _WORTH_COMPACTING:
        return frame
    # Taking a column out of a frame spells it out for good, so only a copy is looked into.
    constant = (column for column in frame.select(pl.all().slice(0)) if _is_constant(column))
    return frame.with_columns(pl.lit(column[0], column.dtype).alias(column.name) for column in constant)

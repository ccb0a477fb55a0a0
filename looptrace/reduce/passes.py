"""The stretches of a loop's time that belong to each of its loaders."""

import numpy as np
import polars as pl

from looptrace.read.intervals import Intervals
from looptrace.read.stretches import Stretches

_FEWEST_IN_A_PASS = 4
_LONGEST_LAST_STEP = 5  # times the usual


def find_passes(
    epochs: pl.DataFrame, loader: int, deliveries: pl.DataFrame, others: list[Intervals], read: Stretches
) -> Intervals:
    """Its epochs, less other loaders' passes inside them, and with the last step of any that was abandoned.

    `deliveries` are all that its loop's thread got, from any loader: loader, start and end, in order. `others` are
    those loaders' epochs.
    """
    passes = Intervals.of(_with_last_steps(epochs, loader, deliveries))
    if not others:
        return passes
    interruptions = _interruptions(loader, deliveries) & read.intervals
    # Between the stretches that were read, a loader is taken to interrupt this one if it did so inside them.
    for other in () if read.is_everything else others:
        shared = other & passes & read.intervals
        if other.seconds < passes.seconds and (shared - interruptions).seconds <= shared.seconds / 2:
            passes -= other - read.intervals
    return passes - interruptions


def _with_last_steps(epochs: pl.DataFrame, loader: int, deliveries: pl.DataFrame) -> pl.DataFrame:
    """A loop that drops its iterator and makes another has trained on the last batch in between."""
    following = pl.col("start").shift(-1)
    gaps = epochs.select(following - pl.col("end")).to_series()
    if epochs["exhausted"].all() or epochs.height < 2:
        return epochs
    own = deliveries.filter(pl.col("loader") == loader)
    steps = (own["start"].shift(-1) - own["end"]).drop_nulls().to_numpy()
    longest = int(_LONGEST_LAST_STEP * np.median(steps)) if len(steps) else 0
    last_step = pl.when(~pl.col("exhausted") & (pl.lit(gaps) <= longest)).then(following)
    return epochs.with_columns(end=pl.max_horizontal("end", last_step))


def _interruptions(loader: int, deliveries: pl.DataFrame) -> Intervals:
    """Runs of other loaders' batches, as validation inside an epoch makes. Zipped loaders alternate more closely."""
    is_own = pl.col("loader") == loader
    runs = deliveries.group_by(is_own.rle_id().alias("run"), maintain_order=True).agg(
        is_own=is_own.first(),
        start=pl.col("start").first(),
        batches=pl.len(),
        turns=pl.len() / pl.col("loader").n_unique(),
    )
    runs = runs.with_columns(end=pl.col("start").shift(-1))
    usual = runs.filter("is_own")["batches"].to_numpy()
    # One batch for every several of another loader's, as in a GAN, is part of that loader's step.
    if not len(usual) or np.median(usual) < 2:
        return Intervals.between([])
    return Intervals.of(runs.filter(~pl.col("is_own"), pl.col("turns") >= _FEWEST_IN_A_PASS))

"""Finds a stream that reads far ahead before its first sample, as a shuffle buffer does, or in bursts."""

import numpy as np
import polars as pl

from looptrace.read.intervals import Shares

_FEWEST_BATCHES = 4
_OWN = pl.col("end") - pl.col("start") - pl.col("queued").fill_null(0)


def batches_held_back(fetches: pl.DataFrame, most_held: float) -> float:
    """Zero unless a worker's first fetch in an epoch is long and there is a buffer to show for it.

    Opening a file makes a first fetch long too. A buffer is also seen in the stream's own variables (`most_held`, in
    batches), or as it drains: the last batches of the epoch then cost next to nothing, where those before
    them did not. If all but the first are cheap, that may have been work of any kind.
    """
    found = []
    for lengths in fetches.group_by("epoch", "worker_id").agg(length=_OWN).head(64)["length"]:
        first, *rest = lengths.to_list()
        if len(rest) < _FEWEST_BATCHES:
            continue
        if _refills_in_bursts(first, np.array(rest)):
            found.append(0.0)
            continue
        held = first / np.mean([first, *rest]) - 1  # the reading is the same in all, and is only done earlier
        has_drained = held >= _FEWEST_BATCHES and np.median(rest[-int(0.8 * held) :]) < 0.25 * first / held
        before_draining = rest[: max(1, len(rest) - round(held))]
        has_drained = has_drained and (most_held > held / 3 or np.median(before_draining) > 0.5 * first / held)
        unfinished = first / max(float(np.median(rest)), 1) - 1
        is_seen = unfinished >= _FEWEST_BATCHES and most_held / 3 < unfinished < 3 * most_held
        found.append(held if has_drained else unfinished if is_seen else 0.0)
    return float(np.median(found)) if found else 0.0


def works_in_bursts(fetches: pl.DataFrame) -> bool:
    """Whether, in most workers, most of the time goes to fetches that stand out and come at regular intervals."""

    def is_bursty(lengths: Shares) -> bool:
        is_burst = lengths > 5 * np.percentile(lengths, 25)
        gaps = np.diff(np.flatnonzero(is_burst))
        if len(gaps) < 2 or (usual := np.median(gaps)) < 2:  # Slow fetches in a row are only a slow stretch.
            return False
        is_regular = np.mean(np.abs(gaps - usual) <= usual / 5) > 0.75
        return bool(is_regular and lengths[is_burst].sum() > lengths.sum() / 2)

    passes = fetches.group_by("epoch", "worker_id", maintain_order=True).agg(length=_OWN).head(64)["length"]
    return 2 * sum(is_bursty(lengths.to_numpy()) for lengths in passes) > len(passes)


def _refills_in_bursts(first: float, rest: Shares) -> bool:
    """A buffer that is emptied and filled again, over and over, does no more before its first batch than later."""
    is_burst = (rest[1:] > 10 * rest[:-1]) & (rest[1:] > first / 10)
    return bool(rest[1:][is_burst].sum() > rest.sum() / 2)

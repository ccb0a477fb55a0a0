"""Costs that explain a cause further, that buy nothing, or that a longer run would not pay."""

import numpy as np
import polars as pl

from looptrace import words
from looptrace.analysis.accounting import LOADING_BLOCKED, recurring_waits, wait_seconds, wait_share
from looptrace.analysis.finding import FEWEST_BATCHES, Finding
from looptrace.analysis.levers import HARDLY_WAITS
from looptrace.analysis.memory import bytes_per_batch
from looptrace.model.intervals import Intervals
from looptrace.model.trace import BLOCKED, LoaderTrace, seconds_in

_LEAST_DISK_BYTES = 20e6  # less may be only libraries being paged in
_TRIVIAL_SAMPLE_S = 30e-6  # little more than indexing a tensor takes
_MUCH = 0.25
_NO_STEP = 0.05  # of a usual step


def per_item_overhead(loader: LoaderTrace) -> Finding | None:
    if (
        loader.fetches.is_empty()
        or loader.delivered.height < FEWEST_BATCHES * loader.epochs.height
        or not loader.samples
    ):
        return None
    waits, fetching = recurring_waits(loader), seconds_in(loader.fetches)
    loading, overhead = fetching * (1 - loader.collate_share), waits["overhead"] + waits["transfer"]
    each = f"Loading a sample takes {words.duration(loading / loader.samples)}"
    is_one_by_one = loader.timed_samples.height > 4 * loader.fetches.height and not loader.facts.get("stream")
    if (
        is_one_by_one
        and loading / loader.samples < _TRIVIAL_SAMPLE_S
        and wait_share(loader, "loading") >= 2 * HARDLY_WAITS
    ):
        message = f"{each}: the time goes in asking for samples one by one, and stacking them again."
        advice = "Index the data with a whole batch of indices at once: slice it in the loop, or define __getitems__."
        return Finding(
            "per-item-overhead",
            message,
            advice,
            {"loading_seconds": loading, "overhead_seconds": fetching},
            waits["loading"],
        )
    if (
        wait_share(loader, "overhead", "transfer") < 2 * HARDLY_WAITS
        or overhead < loading
        or bytes_per_batch(loader) > 1e6
    ):
        return None
    return Finding(
        "per-item-overhead",
        f"{each}, and handling it another {words.duration(overhead / loader.samples)}.",
        f"{loader.larger_batches}, and put fewer separate objects in a batch."
        + words.when(loader.deals_batches, f" Data this cheap may load faster with {loader.worker_setting}=0."),
        {"loading_seconds": loading, "overhead_seconds": overhead},
        overhead,
    )


def cold_cache(loader: LoaderTrace) -> Finding | None:
    if loader.delivered.is_empty():
        return None

    def blocked_per_sample(fetches: pl.DataFrame) -> float:
        return seconds_in(fetches, BLOCKED) / max(float(fetches["count"].fill_null(1).sum()), 1)

    first, is_first = Intervals.of(loader.epochs.head(1)), pl.col("epoch") == loader.epochs["epoch"][0]
    later, read = loader.passes - first, loader.disk_bytes(first)
    if (
        read < _LEAST_DISK_BYTES
        or (waited := wait_seconds(loader, first).get(LOADING_BLOCKED, 0.0)) < HARDLY_WAITS * first.seconds
    ):
        return None
    cold, warm = (blocked_per_sample(loader.fetches.filter(part)) for part in (is_first, ~is_first))
    if later.seconds and (loader.disk_bytes(later) > 0.25 * read * (loader.epochs.height - 1) or warm > cold / 2):
        return None
    sequel = "If the data fits in the page cache, later epochs will be faster than this one."
    if later.seconds:
        blocked = f"{words.duration(cold)}, then {words.duration(warm)}"
        sequel = f"Later epochs found it cached: a sample was blocked for {blocked}."
    return Finding(
        "cold-cache",
        f"The first epoch read {words.size(read)} from disk. {sequel}",
        "Judge settings by a later epoch, and do not take a second run's speed for the effect of a change.",
        {
            "disk_bytes": read,
            "first_epoch_blocked_seconds": cold,
            "later_blocked_seconds": warm if later.seconds else None,
        },
        waited,
        (int(first.start[0]), int(first.end[0])),
    )


def wasted_loading(loader: LoaderTrace) -> Finding | None:
    found = _discarded_by_rank(loader) or dropped_prefetches(loader) or _taken_without_a_step(loader)
    if not found:
        return None
    share, message, advice = found
    return Finding("wasted-loading", message, advice, {"wasted_share": share})


def _discarded_by_rank(loader: LoaderTrace) -> tuple[float, str, str] | None:
    if (ranks := loader.facts.get("keeps_one_in") or 1) == 1:
        return None
    message = (
        f"{loader.phrases['discards'].format(ranks=ranks)} {words.percent(1 - 1 / ranks)} of the loading is wasted."
    )
    return 1 - 1 / ranks, message, loader.phrases["split by rank"]


def dropped_prefetches(loader: LoaderTrace) -> tuple[float, str, str] | None:
    """What is in flight when the job ends is no fault."""
    batches = loader.capture.batches.filter(pl.col("loader") == loader.id, pl.col("fetch_start").is_not_null())
    earlier = batches.filter(pl.col("epoch") < pl.col("epoch").max())
    dropped = earlier.filter(~pl.col("delivered"))
    if dropped["epoch"].n_unique() < 2 or (share := dropped.height / earlier.height) < _MUCH:
        return None
    return (
        share,
        f"The loop left {dropped['epoch'].n_unique()} iterators early, and the batches that workers had loaded ahead "
        f"went with them: {words.percent(share)} of all that was loaded.",
        "Make one iterator and keep calling next() on it. next(iter(loader)) starts the loader afresh every time.",
    )


def _taken_without_a_step(loader: LoaderTrace) -> tuple[float, str, str] | None:
    """Accumulating gradients also takes batches with no step between, but again and again, and alike in every rank."""
    is_skipped = _is_skipped(loader)
    runs = pl.Series(is_skipped).rle().struct.unnest().filter("value")["len"].to_numpy()
    if len(is_skipped) < 4 * FEWEST_BATCHES or (share := float(is_skipped.mean())) < _MUCH:
        return None
    message = f"{words.percent(share)} of the batches were loaded and taken with no step, where the others have one."
    long_runs = runs[runs >= 2 * FEWEST_BATCHES]
    if (
        long_runs.sum() >= _MUCH * len(is_skipped)
        and len(long_runs) <= loader.epochs.height
        and (~is_skipped).sum() >= 4 * len(runs)
    ):
        return (
            share,
            message,
            "To resume, skip indices in the sampler, or restore the loader's state, so that nothing is loaded.",
        )
    peers = [_is_skipped(other) for other in loader.peers]
    if peers and all(len(peer) == len(is_skipped) and (peer | is_skipped).mean() > 0.95 for peer in peers):
        return share, f"{message} Each rank trains on other ones.", "Shard the data by rank before it is loaded."
    return None


def _is_skipped(loader: LoaderTrace) -> np.ndarray:
    steps = loader.delivered.select((pl.col("step_end") - pl.col("step_start")).drop_nulls()).to_series().to_numpy()
    usual = np.percentile(steps, 90) if len(steps) else 0
    return np.asarray(steps < _NO_STEP * usual * (usual > 1e6 and not loader.beside))


RULES = (wasted_loading, cold_cache, per_item_overhead)

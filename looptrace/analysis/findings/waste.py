"""Costs that explain a cause further, or that a longer run would not pay."""

import polars as pl

from looptrace.analysis import words
from looptrace.analysis.evidence import BLOCKED, LENGTH
from looptrace.analysis.findings.causes import HARDLY_WAITS
from looptrace.analysis.findings.finding import Case, Finding
from looptrace.analysis.intervals import Intervals

_LEAST_DISK_BYTES = 20e6  # less may be only libraries being paged in


def per_item_overhead(case: Case) -> Finding | None:
    run = case.run
    overhead = case.waits["overhead"] + case.waits["transfer"]
    collating = (run.fetches.select((pl.col("end") - pl.col("collate_start")).sum()).item() or 0) / 1e9
    loading = (run.fetches.select(LENGTH.sum()).item() or 0) / 1e9 - collating
    per_batch = run.delivered.select(pl.col("bytes").mean()).item() or 0
    if (
        run.fetches.is_empty()
        or case.share("overhead", "transfer") < 2 * HARDLY_WAITS
        or overhead < loading
        or per_batch > 1e6
    ):
        return None
    return Finding(
        "per-item-overhead",
        f"Loading a sample takes {words.duration(loading / run.samples)}, and handling it another "
        f"{words.duration(overhead / run.samples)}.",
        "Work on larger pieces: a greater batch_size, and fewer separate objects in a batch."
        + words.when(run.worker_count > 0 and not run.is_dali, " Data this cheap may load faster with num_workers=0."),
        {"loading_seconds": loading, "overhead_seconds": overhead},
        overhead,
    )


def cold_cache(case: Case) -> Finding | None:
    run = case.run
    if run.delivered.is_empty():
        return None
    first = Intervals.of(run.epochs.head(1))
    later = run.in_epochs - first

    def disk_bytes(time: Intervals) -> float:
        return sum(run.growth("disk_read", process.id, time) or 0 for process in run.workers or [run.main])

    def blocked_per_sample(fetches: pl.DataFrame) -> float:
        return float(fetches.select(BLOCKED.sum()).item() / 1e9 / max(float(fetches["count"].fill_null(1).sum()), 1))

    is_first = pl.col("epoch") == run.epochs["epoch"][0]
    cold, warm = (blocked_per_sample(run.fetches.filter(part)) for part in (is_first, ~is_first))
    read, waited = disk_bytes(first), run.account.during(first).get("loading: blocked", 0.0)
    if read < _LEAST_DISK_BYTES or waited < HARDLY_WAITS * first.seconds:
        return None
    if later.seconds and (disk_bytes(later) > 0.25 * read * (run.epochs.height - 1) or warm > cold / 2):
        return None
    sequel = (
        f"Later epochs found it cached: a sample was blocked for {words.duration(cold)}, then {words.duration(warm)}."
        if later.seconds
        else "If the data fits in the page cache, later epochs will be faster than this one."
    )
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


RULES = (cold_cache, per_item_overhead)

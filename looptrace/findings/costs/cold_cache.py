"""The first epoch read from disk what later ones find in the page cache."""

from looptrace import words
from looptrace.findings.costs._page_cache import slowed_by_the_disk
from looptrace.findings.finding import Case, Finding
from looptrace.profile.waits import HARDLY_WAITS, LOADING_BLOCKED

ORDER = 3

_LEAST_DISK_BYTES = 20e6  # Less may be only libraries being paged in.


def find(case: Case) -> Finding | None:
    loader, cold, warm = case.loader, case.loader.first_epoch_disk, case.loader.later_epochs_disk
    if not loader.batches or cold.bytes < _LEAST_DISK_BYTES:
        return None
    if not warm.seconds and slowed_by_the_disk(loader):  # That finding says more of the same reads.
        return None
    first = loader.epochs[0]
    if (waited := (first.waits or {}).get(LOADING_BLOCKED, 0.0)) < HARDLY_WAITS * cold.seconds:
        return None
    sequel = "If the data fits in the page cache, later epochs will be faster than this one."
    if warm.seconds:
        if (
            warm.bytes > 0.25 * cold.bytes * (loader.epoch_count - 1)
            or warm.blocked_per_sample > cold.blocked_per_sample / 2
        ):
            return None
        blocked = f"{words.duration(cold.blocked_per_sample)}, then {words.duration(warm.blocked_per_sample)}"
        sequel = f"Later epochs found it cached: a sample was blocked for {blocked}."
    return Finding(
        "cold-cache",
        f"The first epoch read {words.size(cold.bytes)} from disk. {sequel}",
        "Judge settings by a later epoch, and do not take a second run's speed for the effect of a change.",
        {
            "disk_bytes": cold.bytes,
            "first_epoch_blocked_seconds": cold.blocked_per_sample,
            "later_blocked_seconds": warm.blocked_per_sample if warm.seconds else None,
        },
        waited,
        (first.start, first.end),
        advice_is="no change",
    )

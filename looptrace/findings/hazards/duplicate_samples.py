"""Several workers of a stream yield the same samples."""

import itertools

from looptrace import words
from looptrace.findings.finding import Case, Finding
from looptrace.findings.hazards._snapshots import snapshots_by_epoch

ORDER = 1

_FEWEST_SHARED_SAMPLES = 4


def find(case: Case) -> Finding | None:
    loader = case.loader
    for workers in snapshots_by_epoch(loader):
        hashes = {
            worker: [h for snapshot in snapshots for h in snapshot["samples"]] for worker, snapshots in workers.items()
        }
        twins = [
            pair for pair in itertools.combinations(sorted(hashes), 2) if _yield_alike(*map(hashes.__getitem__, pair))
        ]
        if twins:
            alike = sorted({worker for pair in twins for worker in pair})
            first, second = (hashes[worker] for worker in twins[0])
            shared = len(set(first) & set(second))
            return Finding(
                "duplicate-samples",
                f"Workers {words.listing([*map(str, alike)])} yield the same data: {shared} of the first "
                f"{min(len(first), len(second))} samples of two of them are identical. The loop sees such a record "
                f"up to {len(alike)} times an epoch.",
                loader.phrases["shard"],
                {"workers": alike, "identical": shared, "compared": min(len(first), len(second))},
                changes_data=True,
            )
    return None


def _yield_alike(first: list[str], second: list[str]) -> bool:
    """Data with few distinct values also repeats within one worker, so that is the measure of chance."""
    shared = len(set(first) & set(second))
    repeats = len(first) - len(set(first)) + len(second) - len(set(second))
    by_chance = 4 * repeats + 2 * (repeats > 0)
    return shared >= max(_FEWEST_SHARED_SAMPLES, 0.03 * min(len(first), len(second))) and shared > by_chance

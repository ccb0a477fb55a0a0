"""Workers draw the same random numbers, from copies of one generator."""

from collections import defaultdict
from collections.abc import Iterator

from looptrace import words
from looptrace.findings.finding import Case, Finding
from looptrace.findings.hazards._snapshots import snapshots_by_epoch
from looptrace.profile.evidence import Snapshot

ORDER = 2


def find(case: Case) -> Finding | None:
    loader = case.loader
    for workers in snapshots_by_epoch(loader):
        copies: dict[tuple[str, ...], list[int]] = defaultdict(list)
        for worker, snapshots in workers.items():
            # A stream that shuffles before it shards needs the same numbers in every worker.
            shuffles = loader.is_stream and snapshots[-1].get("only_orders")
            for mark in () if shuffles else _generators_in_use(snapshots):
                copies[mark].append(worker)
        for (name, *_), alike in copies.items():
            if len(alike) > 1:
                return Finding(
                    "duplicate-rng",
                    f"Workers {words.listing([*map(str, sorted(alike))])} each draw from their own copy of {name}, "
                    "and the copies give the same numbers. Random augmentation repeats across workers.",
                    f"Give it a different seed in each worker: {loader.phrases['seed']}.",
                    {"generator": name, "workers": sorted(alike)},
                    changes_data=True,
                )
    return None


def _generators_in_use(snapshots: list[Snapshot]) -> Iterator[tuple[str, ...]]:
    """Marks that two workers share only if they draw the same numbers.

    A generator counts only if it moves on after the first fetch: one that shuffles the shards alike in
    every worker, and then rests, is used as it should be.
    """
    if len(snapshots) < 3:
        return
    for name, (last_state, last_sequence) in snapshots[-1]["generators"].items():
        start, first = (snapshot["generators"].get(name) for snapshot in snapshots[:2])
        if first is None or first[0] == last_state or first[1] != last_sequence:
            continue
        yield name, "after one fetch", first[0]
        if start is not None and start[1] == first[1]:  # It was never reseeded, though workers may draw unevenly.
            yield name, "at the start", start[0]

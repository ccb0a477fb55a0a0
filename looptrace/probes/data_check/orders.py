"""Describes the indices that a sampler draws, without loading any sample."""

import hashlib
import itertools
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from looptrace.probes.data_check.children import Record, Records
from looptrace.probes.data_check.randomness import Randomness

_MOST_INDICES, _BINS = 100_000, 8


def two_orders(begin: Callable[[], Iterable[list[Any]]], length: int, randomness: Randomness) -> Records:
    """`begin` starts an epoch's batches of keys. An endless one is cut off at a few times the dataset's `length`."""
    first: list[list[Any]] = []
    for epoch in (0, 1):
        randomness.seed("order", epoch)
        batches, drawn, has_ended = [], 0, True
        for batch in begin():
            if drawn >= min(_MOST_INDICES, max(8 * length, 4096)):
                has_ended = False
                break
            batches.append(batch)
            drawn += len(batch)
        record = _description(batches, length) | {"epoch": epoch, "has_ended": has_ended}
        yield record | ({"reunions": _reunions(first, batches)} if epoch else {})
        first = batches


def _description(batches: list[list[Any]], length: int) -> Record:
    """The order inside a batch does not count."""
    keys = list(itertools.chain.from_iterable(batches))
    found = {
        "count": len(keys),
        "distinct": len(set(keys)),
        "batch_sizes": Counter(map(len, batches)).most_common(),
        "order": short_hash([sorted(batch, key=repr) for batch in batches]),
        "members": short_hash(sorted(keys, key=repr)),
    }
    if not keys or not length or not all(type(key) is int for key in keys):
        return found
    middles = [sum(batch) / len(batch) for batch in batches if batch]
    bins = Counter(key * _BINS // length for key in keys)
    return found | {
        "bins": [bins[number] for number in range(_BINS)],
        "span_in_a_batch": sum(max(batch) - min(batch) for batch in batches if batch) / len(middles) / length,
        "step_between_batches": sum(abs(b - a) for a, b in itertools.pairwise(middles)) / len(middles) / length,
    }


def _reunions(first: list[list[Any]], second: list[list[Any]]) -> int:
    """The pairs of samples that share a batch in both epochs. Grouping samples by their length makes many."""
    homes = {key: number for number, batch in enumerate(first) for key in batch}
    groups = (Counter(homes[key] for key in set(batch) if key in homes) for batch in second)
    return sum(size * (size - 1) // 2 for group in groups for size in group.values())


def short_hash(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:12]

"""Finds the loaders that a thread is iterating while it is in its own code, by following references from its frames.

A loop whose loader keeps up spends next to no time inside it, so waiting to see it there could take minutes.
"""

import heapq
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import TypeVar

from looptrace.observe.stacks.objects import Heap, Object

Origin = TypeVar("Origin")

_MOST_OBJECTS, _MOST_ITEMS, _MOST_GLOBALS = 3000, 16, 512
_FARTHEST, _DETOUR = 10, 3
_BESIDE = 3  # Loaders that feed one loop are about as far from it, give or take an `enumerate(zip(...))`.
# What iterators are usually kept in: other iterators, generators, progress bars, containers and frameworks' fetchers.
_LIKELY = re.compile(
    r"(?i)iter|load|fetch|batch|pipe|tqdm|progress|sequential|cycle|"
    r"^(generator|frame|cell|enumerate|zip|map|filter|list|tuple|dict)$"
)
_DEAD_ENDS = re.compile(r"module|type|\w*Meta|\w*function\w*|code|str|bytes|int|float|Tensor|Parameter|numpy\..*")


def find_objects(
    heap: Heap, wanted: "re.Pattern[str]", roots: Iterable[tuple[Origin, Iterable[int]]]
) -> Iterator[tuple[Origin, Object]]:
    """Objects of the `wanted` types, nearest first, each with the origin of the root that led to it."""
    seen: set[int] = set()
    frontier: list[tuple[int, int, Origin, Object]] = []
    order = itertools.count()

    def reach(addresses: Iterable[int], distance: int, origin: Origin) -> None:
        for address in addresses:
            if address not in seen and len(seen) < _MOST_OBJECTS:
                seen.add(address)
                if (found := heap.at(address)) and not _DEAD_ENDS.fullmatch(found.type_name):
                    further = 1 if _LIKELY.search(found.type_name) else _DETOUR
                    heapq.heappush(frontier, (distance + further, next(order), origin, found))

    for origin, addresses in roots:
        reach(addresses, 0, origin)
    farthest = _FARTHEST
    while frontier and frontier[0][0] <= farthest:
        distance, _, origin, found = heapq.heappop(frontier)
        if wanted.fullmatch(found.type_name):
            farthest = min(farthest, distance + _BESIDE)
            yield origin, found
        elif distance < farthest:
            reach(found.referents(_MOST_ITEMS), distance, origin)


def globals_at(heap: Heap, namespace: int) -> list[int]:
    return heap.at(namespace).referents(_MOST_GLOBALS)

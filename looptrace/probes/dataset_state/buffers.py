"""How many samples a stream is holding in its own variables."""

import gc
from collections import deque
from types import FrameType, GeneratorType
from typing import Any

_MOST_OBJECTS = 300
_SMALL = 16


def most_held(iterator: Any) -> int:
    """The length of the longest list that its generators hold, found without running any of their code."""
    pending, seen, longest = deque([iterator]), set[int](), 0
    while pending and len(seen) < _MOST_OBJECTS:
        if id(value := pending.popleft()) in seen:
            continue
        seen.add(id(value))
        if type(value) in (list, deque):
            longest = max(longest, len(value))
        elif type(value) in (GeneratorType, FrameType, map, filter, enumerate, zip):
            pending.extend(gc.get_referents(value)[: 4 * _SMALL])
    return longest

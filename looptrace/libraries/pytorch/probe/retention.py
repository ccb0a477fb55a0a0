"""Inspects a few batches as the loop gets them: what they hold, and whether the loop ever lets them go."""

import sys
import weakref
from collections.abc import Iterator
from typing import Any

from looptrace.libraries.pytorch.probe.frameworks import is_array
from looptrace.record.recorder import Recorder

_FIRST_REPORT, _NEVER = 32, sys.maxsize
_MOST_PARTS, _DEEPEST = 8, 3


class Retention:
    """Keeps weak references to an epoch's batches number 2, 4, 8 and so on."""

    __slots__ = ("_watched", "due")

    def __init__(self, is_watched: bool) -> None:
        self.due = 2 if is_watched else _NEVER
        self._watched: list[weakref.ref[Any]] = []

    def check(self, recorder: Recorder, loader: str, epoch: int, batch: int, data: Any) -> None:
        arrays = list(_arrays(data, _DEEPEST, 1.0))
        size = round(sum(array.nbytes * count for array, count in arrays))
        if self.due == 2:
            tensors = sum(count for array, count in arrays if type(array).__name__ == "Tensor")
            recorder.note("batch", loader=loader, tensors=tensors, bytes=size)
        alive = sum(reference() is not None for reference in self._watched)
        if batch >= _FIRST_REPORT:
            counts = {"batches": batch, "watched": len(self._watched), "alive": alive, "bytes": size}
            recorder.note("retained", loader=loader, epoch=epoch, **counts)
        is_settled = not arrays or (batch >= _FIRST_REPORT and alive < len(self._watched))
        self.due = _NEVER if is_settled else 2 * batch
        if arrays:
            self._watched.append(weakref.ref(max((array for array, _ in arrays), key=lambda array: array.nbytes)))


def _arrays(data: Any, depth: int, count: float) -> Iterator[tuple[Any, float]]:
    """Some of those in a batch, each with how many it stands for."""
    if type(data) in (dict, list, tuple) and depth:
        for _, part in zip(range(_MOST_PARTS), data.values() if type(data) is dict else data, strict=False):
            yield from _arrays(part, depth - 1, count * max(1, len(data) / _MOST_PARTS))
    elif is_array(data) and not getattr(data, "is_nested", False) and "sparse" not in str(getattr(data, "layout", "")):
        yield data, count

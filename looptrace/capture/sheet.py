"""The samples of one fetch. Their keys are written at once, so each then costs one clock reading."""

import json
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import repeat, starmap
from operator import itemgetter, setitem
from time import monotonic_ns
from typing import Any

from looptrace.capture.writer import Writer
from looptrace.format import Layout, Sheet, Stream

_LONGEST_KEY = 120
_SECOND = itemgetter(1)
_SAMPLES, _STAMPS = Stream.SAMPLES, int(Sheet.STAMPS)
_SIZE, _LAYOUT, _COLLATE_START = int(Sheet.SIZE), int(Sheet.LAYOUT), int(Sheet.COLLATE_START)
_INDICES, _DATASET_INDICES, _TEXT_KEYS = (
    int(Layout.INDICES),
    int(Layout.DATASET_INDICES),
    int(Layout.TEXT_KEYS),
)


class SampleSheet:
    __slots__ = ("_items", "_next_stamp", "_size", "_words", "position")

    def __init__(
        self,
        writer: Writer,
        size: int,
        keys: Sequence[Any] | None = None,
        dataset_keys: Sequence[Any] | None = None,
    ) -> None:
        layout, tail = (0, b"") if keys is None else _encode(keys, dataset_keys)
        head = 8 * (_STAMPS + size + 1)
        end = head + len(tail)
        buffer, offset, self.position = writer.reserve(_SAMPLES, end)
        buffer[offset + head : offset + end] = tail
        self._words = words = memoryview(buffer)[offset : offset + head].cast("q")
        words[_SIZE] = self._size = size
        words[_LAYOUT] = layout
        self._next_stamp = _STAMPS
        self._items: Iterable[Any] | None = None

    def stamp(self) -> None:
        """Mark the boundary between one sample and the next."""
        if self._next_stamp <= _STAMPS + self._size:
            self._words[self._next_stamp] = monotonic_ns()
            self._next_stamp += 1

    def start_collating(self) -> None:
        self._words[_COLLATE_START] = monotonic_ns()

    def set_process_cpu(self, nanoseconds: int) -> None:
        self._words[Sheet.PROCESS_CPU] = nanoseconds

    def standing_in_for(self, items: Iterable[Any]) -> "SampleSheet":
        """Act as `items` in the library's own loop, which then times itself by asking for the next one."""
        self._items = items
        return self

    def mark_detailed(self) -> None:
        self._words[_LAYOUT] |= Layout.DETAILED

    def surround_last(self, hand_over: Callable[[Any], Iterator[Any]]) -> bool:
        """Have the last item yielded by `hand_over`. False if the sheet is not standing in for the items."""
        if self._items is not None:
            self._items = _with_last_from(hand_over, self._items, self._size)
        return self._items is not None

    def boundaries(self) -> list[int]:
        """When samples and collation began and ended, so far."""
        return sorted(filter(None, self._words[_COLLATE_START:]))

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[Any]:
        """A stamp before each item, and one as they run out. No Python runs in between, for speed."""
        clock = starmap(monotonic_ns, repeat(()))
        words: Any = self._words
        stamps = map(setitem, repeat(words), range(_STAMPS, len(words)), clock)
        return map(_SECOND, zip(stamps, self._items or (), strict=False))


def _with_last_from(hand_over: Callable[[Any], Iterator[Any]], items: Iterable[Any], count: int) -> Iterator[Any]:
    for number, item in enumerate(items, 1):
        yield from hand_over(item) if number == count else (item,)


def _encode(keys: Sequence[Any], dataset_keys: Sequence[Any] | None) -> tuple[int, bytes]:
    indices = _as_integers(keys)
    if indices is None:
        text = json.dumps([_describe(key)[:_LONGEST_KEY] for key in keys]).encode()
        return _TEXT_KEYS, len(text).to_bytes(8, "little") + text + bytes(-len(text) % 8)
    mapped = None if dataset_keys is None else _as_integers(dataset_keys)
    return (_INDICES, indices) if mapped is None else (_INDICES | _DATASET_INDICES, indices + mapped)


def _as_integers(keys: Sequence[Any]) -> bytes | None:
    try:
        return array("q", keys).tobytes()
    except (TypeError, OverflowError, ValueError, RuntimeError):
        return None


def _describe(key: Any, depth: int = 0) -> str:
    """A key as text, without running the user's `__repr__` or walking far."""
    kind = type(key)
    if isinstance(key, str):
        return str.__getitem__(key, slice(_LONGEST_KEY))
    if kind in (int, float, bool, type(None)):
        return repr(key)
    if kind is bytes:
        return repr(key[:_LONGEST_KEY])
    if kind.__module__.partition(".")[0] == "pathlib" or (kind.__module__ == "numpy" and key.ndim == 0):
        return str(key)
    if depth < 2 and (kind is list or isinstance(key, tuple)):
        parts = [_describe(part, depth + 1) for part in key[:6]] + ["..."] * (len(key) > 6)
        return ("[{}]" if kind is list else "({})").format(", ".join(parts))
    return f"<{kind.__name__}>"

"""The samples of one fetch. Their keys are written at once, so each then costs one clock reading."""

import functools
import json
import struct
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from time import monotonic_ns
from typing import Any

from looptrace.capture.writer import Writer
from looptrace.format import Layout, Sheet, Stream

_LONGEST_KEY = 120
_NOT_AN_INDEX = (struct.error, TypeError, OverflowError, ValueError, RuntimeError)
_SAMPLES = Stream.SAMPLES
_LAYOUT, _PROCESS_CPU, _COLLATE_START, _STAMPS = map(
    int, (Sheet.LAYOUT, Sheet.PROCESS_CPU, Sheet.COLLATE_START, Sheet.STAMPS)
)
_INDICES, _DATASET_INDICES, _TEXT_KEYS = map(int, (Layout.INDICES, Layout.DATASET_INDICES, Layout.TEXT_KEYS))


@functools.lru_cache(64)
def _indexed_sheet(size: int) -> struct.Struct:
    return struct.Struct(f"<2q{8 * (size + 3)}x{size}q")


class SampleSheet:
    __slots__ = ("_at", "_items", "_stamped", "_words", "position", "size")

    def __init__(
        self,
        writer: Writer,
        size: int,
        keys: Sequence[Any] | None = None,
        dataset_keys: Sequence[Any] | None = None,
    ) -> None:
        self.size = size
        self._stamped = 0
        self._items: Iterable[Any] | None = None
        is_written = False
        if keys and dataset_keys is None and type(keys[0]) is int:  # the usual case, in one call
            whole = _indexed_sheet(size)
            segment, offset = writer.reserve(_SAMPLES, whole.size)
            try:
                whole.pack_into(segment.buffer, offset, size, _INDICES, *keys)
                is_written = True
            except _NOT_AN_INDEX:
                pass
        if not is_written:
            layout, tail = (0, b"") if keys is None else _encode(keys, dataset_keys)
            head = 8 * (_STAMPS + size + 1)
            segment, offset = writer.reserve(_SAMPLES, head + len(tail))
            segment.buffer[offset + head : offset + head + len(tail)] = tail
            struct.pack_into("<2q", segment.buffer, offset, size, layout)
        self._words, self._at, self.position = segment.words, offset >> 3, segment.file_offset + offset

    def stamp(self) -> None:
        """Mark the boundary between one sample and the next."""
        if self.size and self._stamped <= self.size:
            self._words[self._at + _STAMPS + self._stamped] = monotonic_ns()
            self._stamped += 1

    def start_collating(self) -> None:
        self._words[self._at + _COLLATE_START] = monotonic_ns()

    def set_process_cpu(self, nanoseconds: int) -> None:
        self._words[self._at + _PROCESS_CPU] = nanoseconds

    def standing_in_for(self, items: Iterable[Any]) -> "SampleSheet":
        """Act as `items` in the library's own loop, which then times itself by asking for the next one."""
        self._items = items
        return self

    def mark_detailed(self) -> None:
        self._words[self._at + _LAYOUT] |= Layout.DETAILED

    def surround_last(self, hand_over: Callable[[Any], Iterator[Any]]) -> bool:
        """Have the last item yielded by `hand_over`. False if the sheet is not standing in for the items."""
        if self._items is not None:
            self._items = _with_last_from(hand_over, self._items, self.size)
        return self._items is not None

    def boundaries(self) -> list[int]:
        """When samples and collation began and ended, so far."""
        return sorted(filter(None, self._words[self._at + _COLLATE_START : self._at + _STAMPS + self.size + 1]))

    def __len__(self) -> int:
        return self.size

    def __iter__(self) -> Iterator[Any]:
        """A stamp before each item, and one after the last."""
        words, at, now = self._words, self._at + _STAMPS, monotonic_ns
        last = at + self.size
        words[at] = now()
        for item in self._items or ():
            yield item
            if at < last:  # the dataset may have lengthened the list
                at += 1
                words[at] = now()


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
    except _NOT_AN_INDEX:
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

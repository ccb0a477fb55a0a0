"""The samples of one fetch. Their keys are written at once, so each then costs one clock reading."""

from collections.abc import Iterable, Iterator, Sequence
from time import monotonic_ns
from typing import Any

from looptrace.format import Block, Stream
from looptrace.record.keys import encode_keys
from looptrace.record.writer import Writer

_SAMPLES = Stream.SAMPLES
_SIZE, _LAYOUT, _COLLATE_START, _STAMPS = map(int, (Block.SIZE, Block.LAYOUT, Block.COLLATE_START, Block.STAMPS))


class SampleBlock:
    """Given `items`, it stands in for them in the library's own loop, which times itself by asking for the next."""

    __slots__ = ("_at", "_stamped", "_words", "items", "position", "size")

    def __init__(
        self, writer: Writer, size: int, keys: Sequence[Any] | None, dataset_keys: Sequence[Any] | None
    ) -> None:
        layout, tail = (0, b"") if keys is None else encode_keys(keys, dataset_keys)
        head = 8 * (_STAMPS + size + 1)
        segment, offset = writer.reserve(_SAMPLES, head + len(tail))
        segment.buffer[offset + head : offset + head + len(tail)] = tail
        self._words, self._at, self.position = segment.words, offset // 8, segment.file_offset + offset
        self._words[self._at + _SIZE] = self.size = size
        self._words[self._at + _LAYOUT] = layout
        self._stamped = 0
        self.items: Iterable[Any] | None = None

    def stamp(self) -> None:
        """Mark the boundary between one sample and the next."""
        if self.size and self._stamped <= self.size:
            self._words[self._at + _STAMPS + self._stamped] = monotonic_ns()
            self._stamped += 1

    def start_collating(self) -> None:
        self._words[self._at + _COLLATE_START] = monotonic_ns()

    def read(self, word: int, /) -> int:
        return self._words[self._at + word]

    def write(self, word: int, value: int, /) -> None:
        self._words[self._at + word] = value

    def __len__(self) -> int:
        return self.size

    def __iter__(self) -> Iterator[Any]:
        """A stamp before each item, and one after the last. Then collation begins."""
        words, at, now = self._words, self._at + _STAMPS, monotonic_ns
        last = at + self.size
        self.stamp()
        for item in self.items or ():
            yield item
            if at < last:  # the dataset may have lengthened the list
                at += 1
                words[at] = now()
        self.start_collating()

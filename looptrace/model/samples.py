"""Unpacks the blocks that fetches point at."""

import json

import numpy as np
import polars as pl
from numpy.typing import NDArray

from looptrace.format import Block, Kind, Layout, Outcome
from looptrace.model.reader import CaptureFile, valid_text

Integers = NDArray[np.int64]

SCHEMA = {
    "fetch": pl.UInt32,
    "start": pl.Int64,
    "end": pl.Int64,
    "index": pl.Int64,
    "dataset_index": pl.Int64,
    "key": pl.String,
    "unfinished": pl.Boolean,
}


class Blocks:
    """The blocks of one validated file."""

    def __init__(self, file: CaptureFile) -> None:
        self._words = file.words
        self.rows = np.flatnonzero((file.events["kind"] == Kind.FETCH) & (file.events["value"] > 0))
        self._at = file.events["value"][self.rows] // 8
        self._size, self._layout = self.header(Block.SIZE), self.header(Block.LAYOUT)
        self._outcome = file.events["outcome"][self.rows]

    def header(self, field: Block) -> Integers:
        values: Integers = self._words[self._at + field]
        return values

    def samples(self, first_row: int, shift: int) -> pl.DataFrame:
        """A sample that never returned has a null end."""
        words, size = self._words, self._size
        block = np.repeat(np.arange(len(size), dtype=np.uint32), size)
        stamp = np.arange(len(block)) + (self._at + Block.STAMPS - (np.cumsum(size) - size))[block]
        start, end = words[stamp], words[stamp + 1]
        stride = size[block]
        frame = pl.DataFrame(
            {
                "fetch": (self.rows + first_row).astype(np.uint32)[block],
                "start": _where(start != 0, start + shift),
                "end": _where(end != 0, end + shift),
                "index": self._column(Layout.INDICES, block, stamp + stride + 1),
                "dataset_index": self._column(Layout.DATASET_INDICES, block, stamp + 2 * stride + 1),
                "key": self._text_keys(),
                "unfinished": (start != 0) & (end == 0),
            },
            schema=SCHEMA,
        )
        # A fetch that ended normally in the middle of a sample had only found the end of its stream.
        was_cut_off = np.isin(self._outcome, (Outcome.OPEN, Outcome.RAISED))[block]
        is_batched = ((self.header(Block.STAMPS) == 0) & (self._layout & (Layout.INDICES | Layout.TEXT_KEYS) != 0))[
            block
        ]
        return frame.filter((end != 0) | ((start != 0) & was_cut_off) | is_batched)

    def _column(self, flag: Layout, block: NDArray[np.uint32], at: Integers) -> pl.Series:
        has_it = self._layout & flag > 0
        if not has_it.any():
            return pl.repeat(None, len(block), dtype=pl.Int64, eager=True)
        return _where(has_it[block], self._words.take(at, mode="clip"))

    def _text_keys(self) -> pl.Series:
        if not (self._layout & Layout.TEXT_KEYS).any():
            return pl.repeat(None, int(self._size.sum()), dtype=pl.String, eager=True)
        keys: list[str | None] = []
        for at, size, layout in zip(self._at.tolist(), self._size.tolist(), self._layout.tolist(), strict=True):
            found = self._read_keys(at + Block.STAMPS + size + 1) if layout & Layout.TEXT_KEYS else []
            keys += found if len(found) == size else [None] * size
        return pl.Series(keys, dtype=pl.String)

    def _read_keys(self, at: int) -> list[str]:
        try:
            length = int(self._words[at])
            return [valid_text(str(key)) for key in json.loads(self._words[at + 1 :].view(np.uint8)[:length].tobytes())]
        except (ValueError, IndexError, TypeError, RecursionError):
            return []


def _where(is_known: NDArray[np.bool_], values: Integers) -> pl.Series:
    series = pl.Series(values)
    return series if is_known.all() else pl.select(pl.when(pl.Series(is_known)).then(series)).to_series()

"""Unpacks the blocks that fetches point at."""

import json
from collections.abc import Iterator

import numpy as np
import polars as pl
from numpy.typing import NDArray

from looptrace.format import Block, Kind, Layout, Outcome
from looptrace.read.columns import compacted
from looptrace.read.files import Records, valid_text

Integers = NDArray[np.int64]

_AT_A_TIME = 500_000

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
    """The blocks of some events of one file, as `Validated.blocks` gives them."""

    def __init__(self, events: Records, words: Integers) -> None:
        self._words = words
        self.rows = np.flatnonzero((events["kind"] == Kind.FETCH) & (events["value"] > 0))
        self._at = events["value"][self.rows]
        self._size, self._layout = self.header(Block.SIZE), self.header(Block.LAYOUT)
        self._outcome = events["outcome"][self.rows]

    def header(self, field: Block) -> Integers:
        values: Integers = self._words[self._at + field]
        return values

    def samples(self, first_row: int, shift: int) -> Iterator[pl.DataFrame]:
        """A part at a time, since unpacking takes several times the memory of its result."""
        cuts = np.flatnonzero(np.diff(np.cumsum(self._size) // _AT_A_TIME)) + 1
        for blocks in np.split(np.arange(len(self.rows), dtype=np.uint32), cuts):
            yield compacted(self._samples_of(blocks, first_row, shift))

    def _samples_of(self, blocks: NDArray[np.uint32], first_row: int, shift: int) -> pl.DataFrame:
        """A sample that never returned has a null end."""
        words, size = self._words, self._size[blocks]
        block, first_stamp = np.repeat(blocks, size), self._at[blocks] + Block.STAMPS
        stamp = np.arange(len(block)) + np.repeat(first_stamp - (np.cumsum(size) - size), size)
        start, end = words[stamp], words[stamp + 1]
        stride, layout = self._size[block], self._layout[block]
        frame = pl.DataFrame(
            {
                "fetch": (self.rows[block] + first_row).astype(np.uint32),
                "start": _where(start != 0, start + shift),
                "end": _where(end != 0, end + shift),
                "index": self._column(layout & Layout.INDICES > 0, stamp + stride + 1),
                "dataset_index": self._column(layout & Layout.DATASET_INDICES > 0, stamp + 2 * stride + 1),
                "key": self._text_keys(blocks),
                "unfinished": (start != 0) & (end == 0),
            },
            schema=SCHEMA,
        )
        # A fetch that ended normally in the middle of a sample had only found the end of its stream.
        was_cut_off = np.repeat(np.isin(self._outcome[blocks], (Outcome.OPEN, Outcome.RAISED)), size)
        is_batched = np.repeat(words[first_stamp] == 0, size) & (layout & (Layout.INDICES | Layout.TEXT_KEYS) != 0)
        return frame.filter((end != 0) | ((start != 0) & was_cut_off) | is_batched)

    def _column(self, has_it: NDArray[np.bool_], at: Integers) -> pl.Series:
        if not has_it.any():
            return pl.repeat(None, len(at), dtype=pl.Int64, eager=True)
        return _where(has_it, self._words.take(at, mode="clip"))

    def _text_keys(self, blocks: NDArray[np.uint32]) -> pl.Series:
        places, sizes, layouts = self._at[blocks], self._size[blocks], self._layout[blocks]
        if not (layouts & Layout.TEXT_KEYS).any():
            return pl.repeat(None, int(sizes.sum()), dtype=pl.String, eager=True)
        keys: list[str | None] = []
        for at, size, layout in zip(places.tolist(), sizes.tolist(), layouts.tolist(), strict=True):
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

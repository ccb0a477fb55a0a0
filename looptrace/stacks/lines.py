"""Decodes a code object's line table: which line each stretch of its bytecode came from."""

from bisect import bisect_right
from collections.abc import Iterator
from functools import lru_cache

_Stretch = tuple[int, int | None]  # its length in bytes, and its line


class LineTable:
    def __init__(self, table: bytes, first_line: int, minor: int) -> None:
        self._stretches = (_pairs if minor == 10 else _locations)(table, first_line)
        self._ends = [0]
        self._lines: list[int | None] = [None]

    def line_at(self, offset: int) -> int | None:
        """None for an offset outside the code, or an instruction that the compiler added."""
        # Only as far as is needed: a module's table can have thousands of entries.
        while self._ends[-1] <= offset:
            try:
                length, line = next(self._stretches)
            except (StopIteration, IndexError):
                return None
            self._ends.append(self._ends[-1] + length)
            self._lines.append(line)
        return self._lines[bisect_right(self._ends, offset)]


line_table = lru_cache(4096)(LineTable)  # workers run the same code


def _pairs(table: bytes, line: int) -> Iterator[_Stretch]:
    """Python 3.10: a length and a signed change of line, in which -128 means no line."""
    for length, change in zip(table[::2], memoryview(table).cast("b")[1::2], strict=False):
        if change == -128:
            yield length, None
        else:
            line += change
            yield length, line


def _locations(table: bytes, line: int) -> Iterator[_Stretch]:
    """From 3.11. Only an entry's first byte has its top bit set; it holds the entry's form and its length."""
    for at, byte in enumerate(table):
        if byte < 128:
            continue
        form, length = byte >> 3 & 15, 2 * ((byte & 7) + 1)
        if form in (13, 14):
            line += _signed_varint(table, at + 1)
        elif form in (11, 12):
            line += form - 10
        yield length, None if form == 15 else line


def _signed_varint(table: bytes, at: int) -> int:
    value = shift = 0
    while True:
        value |= (table[at] & 63) << shift
        if not table[at] & 64:
            return -(value >> 1) if value & 1 else value >> 1
        at, shift = at + 1, shift + 6

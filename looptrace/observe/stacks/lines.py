"""Decodes a code object's line table: which line each stretch of its bytecode came from.

Tables run to thousands of entries and few are ever asked for, so no Python statement runs for each entry.
"""

import re
from bisect import bisect_right
from functools import lru_cache
from itertools import accumulate
from typing import Protocol


class LineTable(Protocol):
    def line_at(self, offset: int) -> int | None:
        """None for an offset outside the code, or an instruction that the compiler added."""


@lru_cache(4096)  # workers run the same code
def line_table(table: bytes, first_line: int, minor: int) -> LineTable:
    return _Pairs(table, first_line) if minor == 10 else _Locations(table, first_line)


class _Pairs:
    """Python 3.10: each entry is a length in bytes and a signed change of line, in which -128 means no line."""

    def __init__(self, table: bytes, first_line: int) -> None:
        self._first_line = first_line
        self._ends = list(accumulate(table[:-1:2]))
        self._changes = table[1::2]

    def line_at(self, offset: int) -> int | None:
        entry = bisect_right(self._ends, offset)
        if offset < 0 or entry == len(self._ends) or self._changes[entry] == 0x80:
            return None
        return self._first_line + sum(memoryview(self._changes[: entry + 1].replace(b"\x80", b"")).cast("b"))


# From 3.11, only an entry's first byte has its top bit set. Its next four bits are the entry's form, and the last
# three its length. Forms 11 and 12 go on by one and two lines, 13 and 14 by a varint, and 15 has no line.
_NOT_FIRST_BYTES = bytes(range(128))
_FORM = bytes(byte >> 3 & 15 for byte in range(256))
_LENGTH = bytes(2 * ((byte & 7) + 1) for byte in range(256))
_VARINT_AFTER_FIRST_BYTE = re.compile(rb"[\xe8-\xf7]([\x40-\x7f]*[\x00-\x3f])")


class _Locations:
    def __init__(self, table: bytes, first_line: int) -> None:
        first_bytes = table.translate(None, _NOT_FIRST_BYTES)
        self._first_line = first_line
        self._forms = first_bytes.translate(_FORM)
        self._ends = list(accumulate(first_bytes.translate(_LENGTH)))
        self._varints: list[bytes] = _VARINT_AFTER_FIRST_BYTE.findall(table)

    def line_at(self, offset: int) -> int | None:
        entry = bisect_right(self._ends, offset)
        if offset < 0 or entry == len(self._ends) or self._forms[entry] == 15:
            return None
        count = self._forms[: entry + 1].count
        long_changes = sum(map(_signed, self._varints[: count(13) + count(14)]))
        return self._first_line + count(11) + 2 * count(12) + long_changes


@lru_cache(4096)
def _signed(varint: bytes) -> int:
    value = sum((byte & 63) << 6 * place for place, byte in enumerate(varint))
    return -(value >> 1) if value & 1 else value >> 1

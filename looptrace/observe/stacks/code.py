"""Reads code objects, and the strings that they point at, out of another process."""

import os
import struct
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from looptrace.format import WRAPPER_MARK
from looptrace.observe.stacks.layouts import Layout
from looptrace.observe.stacks.lines import LineTable, line_table
from looptrace.observe.stacks.symbols import Symbols

_OBJECT = struct.Struct("<8xQq8xB")  # type, length and, in a string, its flags
_WORD, _INT = struct.Struct("<Q"), struct.Struct("<i")
_BYTES_HEADER = 32
_FIRST_READ = 256  # enough for most objects
_LONGEST_TEXT, _LONGEST_TABLE = 4096, 1 << 22
_COMPACT, _ASCII = 32, 64
_ENCODINGS = {1: "latin-1", 2: "utf-16-le", 4: "utf-32-le"}
_MOST_CACHED = 20_000


class Function(NamedTuple):
    file: str
    name: str
    first_line: int


@dataclass(frozen=True, slots=True)
class Code:
    function: Function
    lines: LineTable
    instructions: int
    """The address of the first."""
    is_lasting: bool
    """It is from a module's file. Code from `exec` or a notebook's cell is soon freed, and its address used again."""


class CodeReader:
    def __init__(
        self,
        read: Callable[[int, int], bytes],
        layout: Layout,
        symbols: Symbols,
        forked_from: "CodeReader | None",
        root: str = "",
    ) -> None:
        """`root` is the way to the process's files, if it is in a container."""
        self._read, self._root = read, root
        self._layout = layout
        self._types = symbols["PyCode_Type"], symbols["PyUnicode_Type"], symbols["PyBytes_Type"]
        self._cached: dict[tuple[int, ...], Code] = forked_from._cached if forked_from else {}

    def code(self, address: int, namespace: int) -> Code | None:
        """None unless a whole code object is there. `namespace` is the address of the globals that it runs in."""
        layout = self._layout
        try:
            header = self._read(layout.line_table + 8, address)
            if _OBJECT.unpack_from(header)[0] != self._types[0]:
                return None
            (first_line,) = _INT.unpack_from(header, layout.first_line)
            pointers = [_WORD.unpack_from(header, at)[0] for at in (layout.file, layout.name, layout.line_table)]
            if code := self._cached.get(key := (address, namespace, first_line, *pointers)):
                return code
            function = Function(self.text(pointers[0]).removesuffix(WRAPPER_MARK), self.text(pointers[1]), first_line)
            lines = line_table(self._bytes(pointers[2]), first_line, layout.minor)
        except (struct.error, ValueError, KeyError):
            return None
        instructions = address + layout.bytecode
        if layout.minor == 10:
            instructions = _WORD.unpack_from(header, layout.bytecode)[0] + _BYTES_HEADER
        code = Code(function, lines, instructions, _is_module(self._root, function.file))
        if code.is_lasting and function.name != "<module>":
            if len(self._cached) >= _MOST_CACHED:
                self._cached.clear()
            self._cached[key] = code
        return code

    def offset(self, code: Code, instruction: int) -> int:
        """In bytes, from a frame's record of its instruction: an index in 3.10, and later an address."""
        return 2 * instruction if self._layout.minor == 10 else instruction - code.instructions

    def is_exit(self, code: Code, offset: int) -> bool:
        """A frame that has returned or yielded stays in memory, resting on the instruction that did so."""
        opcode = self._read(1, code.instructions + offset)
        return not opcode or opcode[0] in self._layout.exits

    def text(self, address: int) -> str:
        """Raises a ValueError, a KeyError or a struct.error unless a whole string is there."""
        data = self._read(_FIRST_READ, address)
        kind, length, flags = _OBJECT.unpack_from(data)
        if kind != self._types[1] or not flags & _COMPACT or not 0 <= length <= _LONGEST_TEXT:
            raise ValueError("not a string")
        width, start = flags >> 2 & 7, self._layout.ascii_header if flags & _ASCII else self._layout.unicode_header
        return self._body(address, data, start, length * width).decode(_ENCODINGS[width], "surrogatepass")

    def _bytes(self, address: int) -> bytes:
        data = self._read(_FIRST_READ, address)
        kind, length, _ = _OBJECT.unpack_from(data)
        if kind != self._types[2] or not 0 <= length <= _LONGEST_TABLE:
            raise ValueError("not a bytes object")
        return self._body(address, data, _BYTES_HEADER, length)

    def _body(self, address: int, data: bytes, start: int, size: int) -> bytes:
        body = data[start : start + size] if start + size <= len(data) else self._read(size, address + start)
        if len(body) < size:
            raise ValueError("cut short")
        return body


@lru_cache(4096)
def _is_module(root: str, file: str) -> bool:
    return file.startswith("<frozen ") or (file.endswith(".py") and os.path.exists(root + file))

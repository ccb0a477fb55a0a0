"""Finds CPython's global variables in another process, from the symbols that its executable or libpython exports.

Extension modules link against these, so stripped builds have them too. pyelftools takes longer to import than a
short job's whole allowance for stacks, and only one table is needed.
"""

import mmap
import os
import struct
from functools import lru_cache

_WANTED = ("_PyRuntime", "PyType_Type", "PyCode_Type", "PyUnicode_Type", "PyBytes_Type", "Py_Version", "Py_NewRef")

_ELF64_LITTLE_ENDIAN = b"\x7fELF\x02\x01"
_HEADER = struct.Struct("<32xQQ6xHHHH")  # where the program and section headers are, their sizes and counts
_SEGMENT = struct.Struct("<I4xQQ")  # type, offset, address
_SECTION = struct.Struct("<4xI16xQQI")  # type, offset, size, linked section
_SYMBOL = struct.Struct("<I2xHQ8x")  # name, section, address
_LOADED_SEGMENT, _DYNAMIC_SYMBOLS = 1, 11

Symbols = dict[str, int]


def python_symbols(pid: int) -> Symbols:
    """Their addresses in that process. Empty if it is not Python, or has yet to load libpython."""
    executable = os.readlink(f"/proc/{pid}/exe")
    found: Symbols = {}
    with open(f"/proc/{pid}/maps", errors="surrogateescape") as maps:
        for line in maps:
            if not line.endswith(executable + "\n") and "/libpython3" not in line:
                continue
            extent, _, offset, _, inode, path = line.rstrip("\n").split(maxsplit=5)
            if int(offset, 16) == 0:
                source = f"/proc/{pid}/exe" if path == executable else f"/proc/{pid}/root{path}"
                start = int(extent.partition("-")[0], 16)
                exported = _exports(_Binary(source, path, inode))
                found = {name: start + at for name, at in exported.items()} | found
                if "_PyRuntime" in found:
                    return found
    return {}


class _Binary:
    """The same file, by whichever process's /proc folder it is reached."""

    def __init__(self, source: str, path: str, inode: str) -> None:
        self.source = source
        self._identity = path, inode

    def __hash__(self) -> int:
        return hash(self._identity)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Binary) and self._identity == other._identity


@lru_cache(256)
def _exports(binary: _Binary) -> Symbols:
    """As distances from the start of the file's first mapping."""
    with open(binary.source, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        try:
            return _parse(data) if data[:6] == _ELF64_LITTLE_ENDIAN else {}
        except (struct.error, StopIteration, IndexError):
            return {}


def _parse(data: mmap.mmap) -> Symbols:
    segments_at, sections_at, segment_size, segment_count, section_size, section_count = _HEADER.unpack_from(data)
    segments = (_SEGMENT.unpack_from(data, segments_at + n * segment_size) for n in range(segment_count))
    base = next(address - offset for kind, offset, address in segments if kind == _LOADED_SEGMENT)
    sections = [_SECTION.unpack_from(data, sections_at + n * section_size) for n in range(section_count)]
    _, table_at, table_size, link = next(section for section in sections if section[0] == _DYNAMIC_SYMBOLS)
    _, names_at, names_size, _ = sections[link]
    names = data[names_at : names_at + names_size]
    wanted = {}
    for name in _WANTED:
        at = -1
        while (at := names.find(name.encode() + b"\0", at + 1)) >= 0:  # it may also end a longer name
            wanted[at] = name
    symbols = _SYMBOL.iter_unpack(data[table_at : table_at + table_size]) if wanted else ()
    return {wanted[name]: address - base for name, section, address in symbols if name in wanted and section}

"""Reads a few of another process's Python objects: a frame's variables, an instance's attributes, and integers.

The process runs on meanwhile, so any address may be stale. Whatever cannot be read reads as `NOTHING`, and so do its
attributes and items, which lets a caller follow a chain of them and check only its end.
"""

import struct
from array import array
from collections.abc import Iterator
from typing import NamedTuple

from looptrace.observe.stacks.interpreter import Interpreter

_HEADER = struct.Struct("<I4xQqIII")  # references, type, size and, in an integer, its first digits
_TYPE = struct.Struct("<8xQ8xQqq120xQ112xq")  # its own type, name, basic size, item size, flags, offset of the dict
_KEYS_3_10 = struct.Struct("<8xq16xq")  # slots, entries
_KEYS = struct.Struct("<9xBB13xq")  # log2 of the bytes in the index, whether all keys are strings, entries
_INLINE_VALUES, _MANAGED_DICT, _LIST, _TUPLE, _DICT, _METATYPE = (1 << bit for bit in (2, 4, 25, 26, 29, 31))
_UNTAGGED = ~7  # From 3.14, a frame's variables have tags in their low bits.
_DIGIT_BITS, _MOST_DIGITS = 30, 3
_MOST_ENTRIES, _MOST_SLOTS, _MOST_CACHED = 2048, 256, 20_000
_INSIDE_A_GENERATOR = 512  # bytes
_FAULTS = (struct.error, ValueError, KeyError, IndexError)


class _Type(NamedTuple):
    name: str = ""
    size: int = 0
    item_size: int = 0
    flags: int = 0
    dict_offset: int = 0


class Object:
    __slots__ = ("_attributes", "_header", "_heap", "_type", "address")

    def __init__(self, heap: "Heap | None", address: int, kind: _Type, header: tuple[int, ...]) -> None:
        self._heap, self.address, self._type, self._header = heap, address, kind, header
        self._attributes: tuple[dict[str, int], array[int]] | None = None

    def __bool__(self) -> bool:
        return self.address != 0

    @property
    def type_name(self) -> str:
        return self._type.name

    @property
    def number(self) -> int | None:
        """Its value, if it is a whole number or a truth value of up to 90 bits."""
        if self._heap is None or self._type.name not in ("int", "bool"):
            return None
        _, _, size, *digits = self._header
        count, is_negative = (size >> 3, size & 3 == 2) if self._heap.layout.minor >= 12 else (abs(size), size < 0)
        if not 0 <= count <= _MOST_DIGITS:
            return None
        value = digits[0] if count == 1 else sum(x << _DIGIT_BITS * place for place, x in enumerate(digits[:count]))
        return -value if is_negative else value

    @property
    def length(self) -> int | None:
        """If it is a list or a tuple."""
        return self._header[2] if self._type.flags & (_LIST | _TUPLE) else None

    def address_of(self, name: str) -> int:
        """Of one of its own attributes, or zero. They are all read together, as the first is asked for."""
        if self._heap is None:
            return 0
        if self._attributes is None:
            keys, values = self._heap.entries(self.address, self._type)
            self._attributes = self._heap.places_of(keys), values
        places, values = self._attributes
        return values[place] if (place := places.get(name, len(values))) < len(values) else 0

    def attribute(self, *names: str) -> "Object":
        """With several names, each is an attribute of the one before."""
        found = self
        for name in names:
            found = found._heap.at(found.address_of(name)) if found._heap else found
        return found

    def items(self, most: int = _MOST_ENTRIES) -> list["Object"]:
        """If it is a list or a tuple."""
        return list(map(self._heap.at, self._item_addresses(most))) if self._heap else []

    def referents(self, most_items: int) -> list[int]:
        """The addresses that it may refer to. For a type that is written in C, these are all its words."""
        if self._heap is None or self._type.flags & (_LIST | _TUPLE):
            return list(self._item_addresses(most_items))
        values = self._heap.entries(self.address, self._type)[1]
        if self._type.flags & _DICT:
            return list(values[:most_items])
        # A generator's frame lies inside it, and before 3.11 is an object whose size varies.
        size = self._type.size + _INSIDE_A_GENERATOR * bool(self._type.item_size)
        return [*values, *(word & _UNTAGGED for word in self._heap.words(self.address, size // 8)[2:])]

    def _item_addresses(self, most: int) -> "array[int]":
        if self._heap is None or not self.length:
            return array("Q")
        in_a_list = self._type.flags & _LIST
        first = self._heap.word(self.address + 24) if in_a_list else self.address + self._heap.layout.tuple_items
        return self._heap.words(first, min(self.length, most))


NOTHING = Object(None, 0, _Type(), ())


class Heap:
    """One process's objects. A fork has its parent's types and names at the same addresses, so it can share those."""

    def __init__(self, interpreter: Interpreter, forked_from: "Heap | None" = None) -> None:
        self.layout, self._read, self._text = interpreter.layout, interpreter.read, interpreter.codes.text
        self._types: dict[int, _Type] = forked_from._types if forked_from else {}
        self._places: dict[bytes, dict[str, int]] = forked_from._places if forked_from else {}
        self._variables: dict[int, dict[str, int]] = forked_from._variables if forked_from else {}

    def at(self, address: int) -> Object:
        """`NOTHING` unless a live object seems to be there."""
        if address < 4096 or address % 8 or not (data := self._read(_HEADER.size, address)):
            return NOTHING
        header = _HEADER.unpack(data.ljust(_HEADER.size, b"\0"))  # A small object may end its mapping.
        kind = header[0] and (self._types.get(header[1]) or self._type_at(header[1]))
        return Object(self, address, kind, header) if kind else NOTHING

    def address_in(self, frame: int, code: int, name: str) -> int:
        """What a variable holds, in a frame that is running this code. Zero if it is not bound."""
        place = self._variables_of(code).get(name)
        return 0 if place is None else self.word(frame + self.layout.locals + 8 * place) & _UNTAGGED

    def value_at(self, address: int) -> Object:
        """A variable that a closure uses holds a cell, which holds its value."""
        found = self.at(address)
        return self.at(self.word(found.address + 16)) if found.type_name == "cell" else found

    def referents_of_frame(self, frame: int, code: int) -> Iterator[int]:
        """Its variables and its evaluation stack, which is where a `for` loop keeps its iterator."""
        depth = int.from_bytes(self._read(4, code + self.layout.stack_size), "little")
        cells = 8 * (self.layout.minor == 10)  # which lie between the two, and whose names are kept apart
        count = min(len(self._variables_of(code)) + cells + depth, _MOST_SLOTS)
        return (word & _UNTAGGED for word in self.words(frame + self.layout.locals, count))

    def word(self, address: int) -> int:
        return int.from_bytes(self._read(8, address), "little")

    def words(self, address: int, count: int) -> "array[int]":
        data = self._read(8 * count, address) if 0 < count <= 3 * _MOST_ENTRIES else b""
        return array("Q", data[: len(data) // 8 * 8])

    def entries(self, address: int, kind: _Type) -> tuple["array[int]", "array[int]"]:
        """The addresses of the keys and values of a dict, or of the names and values of an instance's attributes."""
        try:
            keys, values = self._storage(address, kind)
            if self.layout.minor == 10:
                slots, count = _KEYS_3_10.unpack(self._read(_KEYS_3_10.size, keys))
                first, width = keys + _KEYS_3_10.size + slots * (1 if slots < 256 else 2 if slots < 65536 else 4), 3
            else:
                index_bits, has_only_strings, count = _KEYS.unpack(self._read(_KEYS.size, keys))
                first, width = keys + _KEYS.size + (1 << index_bits), 2 if has_only_strings else 3
            count = min(count, _MOST_ENTRIES)
            table = self.words(first, width * count)
            return table[width - 2 :: width], self.words(values, count) if values else table[width - 1 :: width]
        except _FAULTS:
            return array("Q"), array("Q")

    def places_of(self, names: "array[int]") -> dict[str, int]:
        """Names of attributes and variables are interned, so the same addresses are the same names."""
        if (places := self._places.get(key := names.tobytes())) is None:
            if len(self._places) >= _MOST_CACHED:
                self._places.clear()
            places = self._places[key] = {self._name(address): place for place, address in enumerate(names)}
        return places

    def _storage(self, address: int, kind: _Type) -> tuple[int, int]:
        """Where the keys are, and where the values are if they are kept apart from the keys."""
        minor, values = self.layout.minor, 0
        if kind.flags & _DICT:
            dictionary = address
        elif minor == 10 or not kind.flags & _MANAGED_DICT:
            dictionary = self.word(address + kind.dict_offset) if kind.dict_offset > 0 else 0
        else:
            values, dictionary = self.words(address - 32, 2)
            if minor == 12:  # One word holds either, and its low bit says which.
                values, dictionary = (dictionary + 1, 0) if dictionary & 1 else (0, dictionary)
            elif minor >= 13:
                values = address + kind.size if kind.flags & _INLINE_VALUES else 0
        if dictionary:
            keys, values = self.words(dictionary + 32, 2)
        elif values and self.layout.shared_keys:
            keys = self.word(self.word(address + 8) + self.layout.shared_keys)
        else:
            raise ValueError("it has no attributes of its own")
        return keys, values and values + 8 * (minor >= 13)  # From 3.13, an array of values has a header.

    def _variables_of(self, code: int) -> dict[str, int]:
        if (places := self._variables.get(code)) is None:
            names = self.at(self.word(code + self.layout.local_names))
            places = self._variables[code] = self.places_of(names._item_addresses(_MOST_ENTRIES))
        return places

    def _name(self, address: int) -> str:
        try:
            return self._text(address)
        except _FAULTS:
            return ""

    def _type_at(self, address: int) -> _Type | None:
        try:
            metatype, name, size, item_size, flags, dict_offset = _TYPE.unpack(self._read(_TYPE.size, address))
            if not _TYPE.unpack(self._read(_TYPE.size, metatype))[4] & _METATYPE:
                return None
            text = self._read(128, name).partition(b"\0")[0].decode()
        except _FAULTS:
            return None
        if not text.replace(".", "_").isidentifier():
            return None
        kind = self._types[address] = _Type(text, size, item_size, flags, dict_offset)
        return kind

"""Takes a batch apart into named fields, and fingerprints each."""

import dataclasses
import enum
import hashlib
import os
import struct
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from looptrace.probes.data_check.measures import measures_of, measures_of_list
from looptrace.probes.introspection import attributes

Fingerprint = dict[str, Any]


class Array(NamedTuple):
    """A NumPy array that stands for a library's own, with its type as that library names it."""

    values: Any
    type: str


CONVERTERS: list[Callable[[Any], Any]] = []
"""Each turns one library's objects into an `Array` or into plain containers, and returns others as they are."""

_DEEPEST, _MOST_FIELDS = 12, 128
_TYPE_NAMES = {bool: "bool", int: "int64", float: "float64", str: "text", bytes: "bytes", type(None): "None"}
_PRINTABLE = {"datetime", "decimal", "fractions", "uuid"}


def fingerprints(batch: Any) -> dict[str, Fingerprint]:
    """Of a batch with very many fields, the later ones share one hash."""
    found = {name: _fingerprint(leaf, n < _MOST_FIELDS) for n, (name, leaf) in enumerate(leaves(batch))}
    if len(found) <= _MOST_FIELDS:
        return found
    first, rest = list(found.items())[:_MOST_FIELDS], list(found.items())[_MOST_FIELDS:]
    is_read = all("hash" in each for _, each in rest)
    others = {
        "type": "fields",
        "shape": [len(rest)],
        **({"hash": _hash(repr(sorted(rest)).encode())} if is_read else {}),
    }
    return {**dict(first), "(further fields)": others}


def row_hashes(batch: Any, rows: int | None) -> dict[str, list[str]]:
    """For each field, a hash of each of its `rows`. With None, the batch is one sample."""
    found = {}
    for name, leaf in leaves(batch):
        values = leaf.values if type(leaf) is Array else leaf
        if rows is None:
            found[name] = [_fingerprint(leaf, False).get("hash", "")]
        elif (type(leaf) is list or (type(leaf) is Array and values.ndim)) and len(values) == rows:
            found[name] = [_hash(row.tobytes() if hasattr(row, "tobytes") else ascii(row).encode()) for row in values]
    return found


def leaves(value: Any, name: str = "batch", depth: int = _DEEPEST) -> Iterator[tuple[str, Any]]:
    """Each is an `Array`, a scalar, a list of scalars of one type, or something that cannot be read."""
    parts: list[tuple[str, Any]] = []
    if type(value := _plain(value)) is Array or type(value) in _TYPE_NAMES:
        pass
    elif isinstance(value, Mapping):
        parts = sorted(((f"[{_plain(key)!r}]", part) for key, part in value.items()), key=lambda pair: pair[0])
        value = value or []
    elif isinstance(value, list | tuple):
        items = [str(item) if isinstance(item, str) else item for item in value]
        if len(kinds := set(map(type, items))) > 1 or not kinds <= _TYPE_NAMES.keys():
            parts = [(f"[{place}]", part) for place, part in enumerate(value)]
        value = items
    elif not (callable(value) or isinstance(value, Iterator)):
        parts = [(f".{key}", part) for key, part in sorted(attributes(value).items())]
    if not (parts and depth):
        yield name, tuple(value) if parts and type(value) is list else value
        return
    for key, part in parts:
        yield from leaves(part, name + key, depth - 1)


def _plain(value: Any) -> Any:
    if type(value) in _TYPE_NAMES or type(value) in (list, tuple, dict):
        return value
    for convert in CONVERTERS:
        value = convert(value)
    if isinstance(value, enum.Enum):
        return _plain(value.value)
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, str | bytes | bytearray | memoryview):
        return str(value) if isinstance(value, str) else bytes(value)
    if isinstance(value, range | set | frozenset):
        return list(value) if isinstance(value, range) else sorted(value, key=repr)
    if type(value).__module__ in _PRINTABLE or isinstance(value, type | complex | slice):
        return repr(value)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return value if isinstance(value, Mapping | list | tuple) else _as_an_array(value)


def _as_an_array(value: Any) -> Any:
    """By the methods that arrays, pictures, tables, sparse matrices and graphs have in common."""
    kind = type(value)
    if hasattr(kind, "toarray"):
        value = value.toarray()
    elif hasattr(kind, "columns") and hasattr(kind, "to_numpy"):
        return {str(column): value[column].to_numpy() for column in value.columns}
    elif hasattr(kind, "getpalette") and value.mode == "P":
        return {"indices": sys.modules["numpy"].asarray(value), "palette": value.getpalette()}
    elif not any(hasattr(kind, name) for name in ("__array__", "__array_interface__")):
        return next((getattr(value, name)() for name in ("to_dict", "tolist") if hasattr(kind, name)), value)
    if (numpy := sys.modules.get("numpy")) is None:
        return {"mode": value.mode, "size": value.size, "pixels": value.tobytes()} if hasattr(kind, "mode") else value
    if isinstance(value, numpy.ma.MaskedArray):
        return {"data": value.data, "mask": numpy.ma.getmaskarray(value)}
    array = numpy.asarray(value)
    if array.dtype.names:
        return {name: array[name] for name in array.dtype.names}
    return array.tolist() if array.dtype.kind in "OUST" else Array(array, array.dtype.name)


def _fingerprint(leaf: Any, is_measured: bool) -> Fingerprint:
    if type(leaf) is Array:
        values = leaf.values.astype(leaf.values.dtype.newbyteorder("="), copy=False)
        found = {"type": leaf.type, "shape": list(values.shape), "hash": _hash(values.tobytes())}
        return found | (measures_of(values) if is_measured else {})
    items, shape = (leaf, [len(leaf)]) if type(leaf) is list else ([leaf], [])
    if (kind := type(items[0]) if items else type(None)) not in _TYPE_NAMES:
        return {"type": kind.__name__, "shape": shape}
    # A list of numbers gets the fingerprint of an array of them.
    code = {bool: "?", float: "d", int: "q"}.get(kind)
    if code is None or (kind is int and max(map(abs, items)) >= 2**63):
        return {"type": _TYPE_NAMES[kind], "shape": shape, "hash": _hash(ascii(items).encode())}
    found = {"type": _TYPE_NAMES[kind], "shape": shape, "hash": _hash(struct.pack(f"{len(items)}{code}", *items))}
    return found | (measures_of_list(items) if is_measured else {})


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]

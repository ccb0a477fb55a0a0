"""Checksums of a bounded part of the user's data. No code of theirs runs, and no tensor operation."""

import itertools
import mmap
import sys
import zlib
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from looptrace.probes.introspection import attributes, is_a, is_scalar

LONGEST_LIST = 256
"""A longer list of numbers or strings is only sampled."""

_MOST_ELEMENTS, _MOST_FIELDS = 1024, 64
_DEEPEST, _WIDEST = 3, 16


def bounded(scalar: Any) -> object:
    if type(scalar) in (str, bytes) and len(scalar) > 512:
        return len(scalar), scalar[:: len(scalar) // 256], scalar[:128]
    return hash(scalar) if type(scalar) is int and scalar.bit_length() > 256 else scalar


def is_tensor(value: object) -> bool:
    """A subclass does not count, since reading even its shape may run its `__torch_function__`."""
    return type(value) is getattr(sys.modules.get("torch"), "Tensor", None)


def array_in_memory(value: Any) -> Any:
    """A NumPy array as it is, or a CPU tensor's bytes as one, which must not outlive the tensor. Otherwise None."""
    if (numpy := sys.modules.get("numpy")) is None:
        return None
    if type(value) is numpy.ndarray:
        owner = value
        while is_a(owner, numpy.ndarray) and owner.base is not None:
            owner = owner.base
        return None if value.dtype.hasobject or is_a(owner, mmap.mmap) else value
    if not (is_tensor(value) and value.device.type == "cpu") or value.is_nested or value.is_quantized:
        return None
    try:  # Not tensor.numpy(), after which the tensor could no longer be resized.
        size, address = value.element_size(), value.data_ptr()
        layout = {"shape": tuple(value.shape), "strides": tuple(size * step for step in value.stride())}
    except RuntimeError:  # It is sparse, or has no storage.
        return None
    interface = {**layout, "typestr": f"|V{size}", "data": (address, True), "version": 3}
    return numpy.asarray(SimpleNamespace(__array_interface__=interface)) if address else None


def fields(value: Any, name: str = "", depth: int = _DEEPEST) -> Iterator[tuple[str, Any]]:
    """The arrays, scalars and lists of scalars in a sample or a batch, and whatever cannot be looked into."""
    parts: Any = ()
    if is_a(value, dict):
        parts = list(itertools.islice(dict.values(value), _WIDEST))
    elif is_a(value, (list, tuple)):
        parts = (list if is_a(value, list) else tuple).__getitem__(value, slice(_WIDEST))
        parts = () if type(value) is list and all(map(is_scalar, parts)) else parts
    elif not (is_scalar(value) or _has_its_data_in_c(value)):
        parts = list(attributes(value).values())[:_WIDEST]
    if not (parts and depth):
        yield name, value
        return
    for position, part in enumerate(parts):
        yield from fields(part, f"{name}/{position}", depth - 1)


def _has_its_data_in_c(value: object) -> bool:
    """Arrays and pictures do, and their attributes say nothing of what they hold."""
    return any("__array__" in vars(kind) or "__array_interface__" in vars(kind) for kind in type(value).__mro__)


def field_checksum(value: Any) -> int | None:
    """None for what cannot be read. The order of a list's items does not count."""
    if (array := array_in_memory(value)) is not None:
        return zlib.crc32(array.flat[:: array.size // _MOST_ELEMENTS | 1].tobytes(), array.size)
    if is_scalar(value):
        return checksum_of_plain(bounded(value))
    if type(value) is list:
        items = value if len(value) <= LONGEST_LIST else value[:: len(value) // LONGEST_LIST]
        if all(map(is_scalar, items)):
            return checksum_of_plain((len(value), sorted(repr(bounded(item)) for item in items)))
    numpy = sys.modules.get("numpy")
    return zlib.crc32(numpy.generic.tobytes(value)) if numpy and is_a(value, numpy.generic) else None


def checksum(value: Any) -> int | None:
    """None if any of its fields cannot be read."""
    parts = [field_checksum(field) for _, field in itertools.islice(fields(value), _MOST_FIELDS)]
    return None if None in parts else checksum_of_plain(parts)


def checksum_of_plain(value: object) -> int:
    """Of our own lists and tuples of scalars."""
    return zlib.crc32(ascii(value).encode())

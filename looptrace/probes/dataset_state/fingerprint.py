"""Hashes of a stream's first samples, to tell whether workers yield the same ones."""

import hashlib
import itertools
import time
from typing import Any

from looptrace.format import Shared
from looptrace.probes.checksums import bounded
from looptrace.probes.introspection import attributes, class_names, is_a, is_scalar
from looptrace.record import session

_MOST_SAMPLES = 256
_ALLOWANCE_NS = 20_000_000
_DEEPEST, _WIDEST, _MOST_ELEMENTS = 3, 16, 256


def digest(value: object) -> str:
    """A short hash of plain values, which is the same in every process of a run.

    Its key is erased as the run ends, so nobody can test guesses at a value, such as a dataset's password, against it.
    """
    key = b"%d" % recorder.flags[Shared.HASH_KEY] if (recorder := session.recorder()) else b""
    return hashlib.blake2b(repr(value).encode(errors="replace"), digest_size=6, key=key).hexdigest()


class SampleHashes:
    def __init__(self) -> None:
        self._new: list[str] = []
        self._count = self._spent = 0

    def add(self, samples: list[Any]) -> None:
        for sample in samples:
            if self._count >= _MOST_SAMPLES or self._spent > _ALLOWANCE_NS:
                return
            began = time.thread_time_ns()
            self._new.append(digest(_outline(sample, _DEEPEST)))
            self._count += 1
            self._spent += time.thread_time_ns() - began

    def take(self) -> list[str]:
        taken, self._new = self._new, []
        return taken


def _outline(value: Any, depth: int) -> object:
    """A bounded part of a sample, as plain values."""
    if is_scalar(value):
        return bounded(value)
    kinds = class_names(value)
    if type(value).__name__ in ("Tensor", "ndarray") and kinds & {("torch", "Tensor"), ("numpy", "ndarray")}:
        return _elements(value)
    if ("numpy", "generic") in kinds:
        return value.tobytes()[:512]
    if depth == 0:
        return type(value).__name__
    parts: Any
    if is_a(value, dict):
        parts = dict.values(value)
    elif is_a(value, (list, tuple)):
        parts = (list if is_a(value, list) else tuple).__iter__(value)
    else:
        parts = attributes(value).values()
    return [_outline(part, depth - 1) for part in itertools.islice(parts, _WIDEST)]


def _elements(array: Any) -> object:
    """An even grid of elements, taken as a view so that nothing large is copied."""
    if str(getattr(array, "device", "cpu")) != "cpu" or str(array.dtype) == "object":
        return None
    try:
        per_axis = max(2, int(_MOST_ELEMENTS ** (1 / max(1, array.ndim))))
        grid = tuple(slice(None, None, max(1, length // per_axis)) for length in array.shape)
        first_row = (*[slice(1)] * (array.ndim - 1), slice(64))[: array.ndim]  # the grid may see only padding
        return tuple(array.shape), array[grid].tolist(), array[first_row].tolist()
    except (RuntimeError, TypeError, NotImplementedError):  # sparse, nested or quantised
        return None

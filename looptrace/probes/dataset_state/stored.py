"""The samples that a dataset keeps in memory, and whether another rank's dataset keeps the same."""

import itertools
import sys
from typing import Any

from looptrace.probes.checksums import array_in_memory, checksum, checksum_of_plain
from looptrace.probes.dataset_state.fingerprint import digest
from looptrace.probes.dataset_state.snapshot import NOISE, ORDERING, SMALL, Sight, is_users_class
from looptrace.probes.introspection import class_names, is_a

ROWS_SAMPLED = 16

_ASKS_FOR_ITS_RANK = {"get_rank", "environ", "getenv", "process_index", "getpid", "gethostname"}
_READS_DATA = {"__getitem__", "__iter__", "read", "execute", "begin"}  # as tables, files and databases do
_SEEN_THROUGH = {("torch", "Dataset"), ("torch", "Module"), ("builtins", "type")}
# Launchers have keys of their own, so only a checksum with no key can be compared across them. One byte of it is kept,
# which is too little to confirm a guess at an attribute such as a password.
_KEPT_BITS = 0xFF


def length_of(container: Any) -> int | None:
    """None unless it is a list, tuple, dict or array."""
    base: Any = next((kind for kind in (list, tuple, dict) if is_a(container, kind)), None)
    if base:
        return int(base.__len__(container))
    array = array_in_memory(container)
    return len(array) if array is not None and array.ndim else None


def some_rows(container: Any) -> dict[int, Any]:
    """By position. They are the same ones for as long as its length stays the same, or a dict only grows."""
    if is_a(container, dict):
        return dict(enumerate(list(itertools.islice(dict.values(container), ROWS_SAMPLED))))
    step = (length_of(container) or 0) // ROWS_SAMPLED | 1
    if (array := array_in_memory(container)) is not None:
        return {at: array[at, ...] for at in range(0, len(array), step)[:ROWS_SAMPLED]}
    base: Any = list if is_a(container, list) else tuple
    rows = base.__getitem__(container, slice(0, step * ROWS_SAMPLED, step))
    return {step * at: row for at, row in enumerate(rows)}


def identity(sight: Sight) -> tuple[str, int] | None:
    """A hash and a checksum that datasets share if an index means the same sample in both. None if that is unclear."""
    if not sight.is_complete or sight.names & (_ASKS_FOR_ITS_RANK | ORDERING):
        return None
    contents, has_samples = sight.scalars.copy(), False
    for path, value in sight.objects.items():
        length = length_of(value)
        if (length or 0) > SMALL:
            contents[path], has_samples = (length, *map(checksum, some_rows(value).values())), True
        elif array_in_memory(value) is not None or _is_a_numpy_scalar(value):
            contents[path] = (checksum(value),)
        elif type(value) is range:
            contents[path] = (value.start, value.stop, value.step)
        elif length is None and _hides_data(value):
            return None
    read = [part for part in contents.values() if type(part) is tuple]
    # A dataset that keeps no samples and draws random numbers may be making its samples up.
    if any(None in part for part in read) or (sight.names & NOISE and not has_samples):
        return None
    return digest(whole := sorted(contents.items())), checksum_of_plain(whole) & _KEPT_BITS


def _is_a_numpy_scalar(value: object) -> bool:
    return "numpy" in sys.modules and is_a(value, sys.modules["numpy"].generic)


def _hides_data(value: object) -> bool:
    if type(value) is set and not value:  # Every torch module has one.
        return False
    reads_data = any(_READS_DATA & vars(kind).keys() for kind in type(value).__mro__ if not is_users_class(kind))
    return reads_data and not class_names(value) & _SEEN_THROUGH

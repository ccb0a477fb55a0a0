"""Catches loading in the act of changing a stored sample that had already changed in an earlier epoch.

A few rows of each container are read as an epoch begins. Only if some differ from before are fetches watched at all.
Filling a cache changes a row once, and what the loop or `set_epoch` changes does not change during a fetch.
"""

import contextlib
import itertools
import sys
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from looptrace.probes.checksums import LONGEST_LIST, array_in_memory, field_checksum, fields, is_tensor
from looptrace.probes.dataset_state.snapshot import SMALL, Sight
from looptrace.probes.dataset_state.stored import length_of, some_rows
from looptrace.record.probe import Hook
from looptrace.record.recorder import Attachments

_LAST_EPOCH = 2
_MOST_CONTAINERS, _MOST_FIELDS = 8, 8
# A fetch that asks for a watched row by its index is always watched. Others are watched within this allowance.
_FIRST_ALLOWANCE_NS, _SHARE_OF_THE_TIME, _WHOLE_ALLOWANCE_NS = 10_000_000, 0.005, 200_000_000
_OUR_REFERENCES = 2  # a suspect's, and getrefcount's argument

_first_looks = Attachments()


class _Field(NamedTuple):
    checksum: int | None
    row_id: int | None
    """None for a row of one large array, and so is `own_id`."""
    own_id: int | None
    is_array: bool
    length: int


_Fields = dict[tuple[int, str], _Field]
"""By the row's position and the field's place in it."""


@dataclass
class _Suspect:
    path: str
    container: Any
    place: tuple[str, int] | None
    changed: _Fields
    """As this epoch found them."""
    at_first: _Fields
    is_shared: bool


class MutationWatch:
    """One process's dataset over one epoch."""

    def __init__(self, sight: Sight, dataset: Any, epoch: int, note: Callable[..., None], in_worker: bool) -> None:
        self._note, self._began, self._spent = note, time.monotonic_ns(), 0
        self.suspects = _suspects(sight, dataset, in_worker and epoch > 0) if epoch <= _LAST_EPOCH else []

    def around_fetch(self, keys: Any) -> Hook:
        watched = self._before_fetch(indices := _indices(keys)) if self.suspects else ()
        yield None
        for suspect, before in watched:
            if how := _how_it_changed(suspect, before, _read(suspect.container), indices):
                self._note(name=suspect.path, length=length_of(suspect.container), how=how, place=suspect.place)
                self.suspects = []
                return

    def _before_fetch(self, indices: set[int]) -> list[tuple[_Suspect, _Fields]]:
        # A container that the dataset has let go of must not be kept alive.
        self.suspects = [each for each in self.suspects if sys.getrefcount(each.container) > _OUR_REFERENCES]
        began = time.monotonic_ns()
        allowance = min(_WHOLE_ALLOWANCE_NS, _FIRST_ALLOWANCE_NS + _SHARE_OF_THE_TIME * (began - self._began))
        watched = [
            (suspect, _read(suspect.container))
            for suspect in self.suspects
            if any(row in indices for row, _ in suspect.changed) or (self._spent < allowance and not suspect.is_shared)
        ]
        self._spent += 2 * (time.monotonic_ns() - began) * bool(watched)  # They are read again after the fetch.
        return watched


def _indices(keys: Any) -> set[int]:
    return {key for key in (keys if type(keys) is list else [keys]) if type(key) is int}


def _suspects(sight: Sight, dataset: Any, is_a_later_worker: bool) -> list[_Suspect]:
    lengths = {path: length for path, value in sight.objects.items() if (length := length_of(value)) is not None}
    large = [path for path, length in lengths.items() if length > SMALL][:_MOST_CONTAINERS]
    now = {path: _read(sight.objects[path]) for path in large}
    if (first := _first_looks.get(dataset)) is None:
        first = {path: (id(sight.objects[path]), length, now.get(path, {})) for path, length in lengths.items()}
        with contextlib.suppress(TypeError):  # A plain list has no weak references, and no code that could change it.
            _first_looks.set(dataset, first)
    found = []
    for path, current in now.items():
        container, (own_id, length, at_first) = sight.objects[path], first.get(path, (None, 0, {}))
        # An array that grows may be resized in place, which NumPy refuses to do while anyone else refers to it.
        if own_id != id(container) or (length != lengths[path] and array_in_memory(container) is not None):
            continue
        # A new worker cannot know what earlier ones changed, but only shared memory keeps their changes.
        is_shared = is_a_later_worker and is_tensor(container) and container.is_shared()
        # Rows that began alike were blank: they are counters, or the slots of a cache.
        alike = Counter((name, field.checksum) for (_, name), field in at_first.items())
        changed = {
            key: field
            for key, field in current.items()
            if (old := at_first.get(key)) is None
            or (alike[key[1], old.checksum] == 1 and (is_shared or old.checksum != field.checksum))
        }
        if changed:
            found.append(_Suspect(path, container, sight.place_of(path), changed, at_first, is_shared))
    return found


def _read(container: Any) -> _Fields:
    """Single numbers are left out, unless they are an array of floats: they are as often counts or positions."""
    array = array_in_memory(container)
    if array is not None and array.ndim == 1 and "float" not in str(container.dtype):
        return {}
    found = {}
    for position, row in some_rows(container).items():
        for name, value in itertools.islice(fields(row), _MOST_FIELDS):
            is_array, is_list = array_in_memory(value) is not None, type(value) is list
            if is_array or type(value) is str or (is_list and len(value) <= LONGEST_LIST):
                row_id, own_id = (id(row), id(value)) if array is None else (None, None)
                length = len(value) if is_list else 0
                found[position, name] = _Field(field_checksum(value), row_id, own_id, is_array, length)
    return found


def _how_it_changed(suspect: _Suspect, before: _Fields, after: _Fields, indices: set[int]) -> str | None:
    """Whether a sample's own object was "edited", or its place in the container "overwritten"."""
    differing = [key for key, old in before.items() if key in after and after[key].checksum != old.checksum]
    if 2 * len({row for row, _ in differing}) > len({row for row, _ in before}):
        return None  # It is a scratch buffer, or it was shuffled or refilled.
    for key in differing:
        old, new = before[key], after[key]
        if old != suspect.changed.get(key) or not 0 <= new.length - old.length <= 2:  # A queue shrinks, or is refilled.
            continue
        if suspect.is_shared and key[0] not in indices:  # Another process may have done it.
            continue
        if key not in suspect.at_first and not (old.is_array and new.own_id == old.own_id):
            continue  # Loading put it there, and may be putting a fresh one in its place.
        return "edited" if old.row_id is not None and new.row_id == old.row_id else "overwritten"
    return None

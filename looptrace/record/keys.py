"""A batch's keys as bytes: indices as they are, and anything else as short text that holds no credential."""

import json
from array import array
from collections.abc import Sequence
from typing import Any

from looptrace.format import Layout
from looptrace.record.interruptions import pass_on_if_the_programs
from looptrace.redaction import safe_key

_LONGEST_KEY, _LONGEST_READ = 120, 4096
_INDICES, _DATASET_INDICES, _TEXT_KEYS = map(int, (Layout.INDICES, Layout.DATASET_INDICES, Layout.TEXT_KEYS))


def encode_keys(keys: Sequence[Any], dataset_keys: Sequence[Any] | None) -> tuple[int, bytes]:
    """Returns a block's layout, and what follows its stamps."""
    indices = _as_integers(keys)
    if indices is None:
        text = json.dumps([_describe(key)[:_LONGEST_KEY] for key in keys]).encode()
        return _TEXT_KEYS, len(text).to_bytes(8, "little") + text + bytes(-len(text) % 8)
    mapped = None if dataset_keys is None else _as_integers(dataset_keys)
    return (_INDICES, indices) if mapped is None else (_INDICES | _DATASET_INDICES, indices + mapped)


def _as_integers(keys: Sequence[Any]) -> bytes | None:
    try:
        return array("q", keys).tobytes()
    except (TypeError, OverflowError, ValueError, RuntimeError) as error:
        pass_on_if_the_programs(error)
        return None


def _describe(key: Any, depth: int = 0) -> str:
    """A key as text, without running the user's `__repr__` or walking far."""
    kind = type(key)
    if isinstance(key, str):
        return safe_key(str.__getitem__(key, slice(_LONGEST_READ)))
    if kind in (int, float, bool, type(None)):
        return repr(key)
    if kind is bytes:
        return f"b'{safe_key(key[:_LONGEST_READ].decode('latin-1'))}'"
    if kind.__module__.partition(".")[0] == "pathlib" or (kind.__module__ == "numpy" and key.ndim == 0):
        return safe_key(str(key)[:_LONGEST_READ])
    if depth < 2 and (kind is list or isinstance(key, tuple)):
        parts = [_describe(part, depth + 1) for part in key[:6]] + ["..."] * (len(key) > 6)
        return ("[{}]" if kind is list else "({})").format(", ".join(parts))
    return f"<{kind.__name__}>"

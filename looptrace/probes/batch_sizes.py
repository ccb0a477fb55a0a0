"""How many samples a batch holds, where no sampler says. None of the user's code is run to find out."""

import itertools
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from looptrace.format import UNKNOWN
from looptrace.probes.introspection import attributes, class_names, is_a, is_scalar

_ARRAYS = {("numpy", "ndarray"), ("torch", "Tensor"), ("jaxlib", "ArrayImpl"), ("cupy", "ndarray")}
_ARRAYS |= {("tensorflow", "EagerTensor")}
_TABLES = {("pandas", "DataFrame"), ("pandas", "Series"), ("polars", "DataFrame"), ("pyarrow", "_Tabular")}
_FEW_COLUMNS, _MOST_COLUMNS = 3, 8
_DEEPEST, _WIDEST = 3, 16
_CHANNELS = (1, 3)


class _Column(NamedTuple):
    shape: tuple[int, ...]
    """Empty for a single value."""
    dtype: str | None = None
    """None for what is no array."""


def samples_in(batch: Any, batch_size: int | None = None) -> int:
    """Of something that is known to be a batch."""
    if batch_size and type(batch) is list:
        return len(batch)
    return rows if (rows := rows_in(batch)) != UNKNOWN else batch_size or 1


def rows_in(batch: Any) -> int:
    """The length that most of its columns have."""
    lengths = [column.shape[0] for column in _columns(batch, _DEEPEST) if column.shape]
    if not lengths or lengths.count(lengths[0]) * 2 > len(lengths):
        return lengths[0] if lengths else UNKNOWN
    return Counter(lengths).most_common(1)[0][0]


def bytes_in(batch: Any, depth: int = _DEEPEST) -> int:
    """Of its first few arrays."""
    if class_names(batch) & _ARRAYS:
        return size if type(size := getattr(batch, "nbytes", 0)) is int else 0
    parts = itertools.islice(_parts(batch), _WIDEST) if depth and not is_scalar(batch) else ()
    return sum(bytes_in(part, depth - 1) for part in parts)


def rows_if_a_batch(item: Any) -> int:
    """With batch_size=None, a dataset may yield batches or single samples. UNKNOWN unless this is clearly a batch.

    A batch's columns are all as long as each other, and at least one is a stack of arrays, and not one picture.
    """
    columns = list(_columns(item, _DEEPEST))
    lengths = {column.shape[:1] for column in columns}
    if len(lengths) != 1 or lengths == {()}:
        return UNKNOWN
    shapes = [column.shape for column in columns]
    is_a_picture = all(len(shape) == 3 and (shape[0] in _CHANNELS or shape[2] in _CHANNELS) for shape in shapes)
    return shapes[0][0] if max(map(len, shapes)) > 1 and not is_a_picture else UNKNOWN


def _columns(value: Any, depth: int) -> Iterator[_Column]:
    if is_scalar(value):
        yield _Column(())
    elif column := _as_a_column(value):
        yield column
    elif depth:
        for part in itertools.islice(_parts(value), _WIDEST):
            yield from _columns(part, depth - 1)


def _parts(value: Any) -> Iterator[Any]:
    if is_a(value, dict):
        return iter(dict.values(value))
    if is_a(value, (list, tuple)):
        return (list if is_a(value, list) else tuple).__iter__(value)
    return (part for name, part in attributes(value).items() if not name.startswith("_"))


def _as_a_column(value: Any) -> _Column | None:
    if type(value) in (list, tuple):
        return _Column((len(value),)) if _holds_samples(value) else None
    if type(value) is dict:
        return None
    kinds = class_names(value)
    if kinds & _ARRAYS:
        return None if getattr(value, "is_nested", False) else _Column(tuple(value.shape), str(value.dtype))
    if kinds & _TABLES:
        return _Column(tuple(value.shape))
    if ("nvidia", "Batch") in kinds:
        return _Column((int(value.batch_size),))
    if ("torch_geometric", "Batch") in kinds:
        return _Column((attributes(value).get("_num_graphs") or 1, 1))
    return _Column(()) if ("numpy", "generic") in kinds else None


def _holds_samples(items: list[Any] | tuple[Any, ...]) -> bool:
    """Or else columns, as in (inputs, labels). Samples are alike, and columns differ in all but their length."""
    first = items[:_MOST_COLUMNS]
    if len({type(item) for item in first}) > 1:
        return len(items) > _MOST_COLUMNS
    if not first or len(items) > _MOST_COLUMNS or is_scalar(first[0]):
        return True
    if type(first[0]) in (list, tuple):  # ([inputs], [labels]), or else rows
        return type(items) is list and (len(items) > _FEW_COLUMNS or type(first[0]) is tuple)
    arrays = [column for item in first if (column := _as_a_column(item)) and column.shape]
    if len(arrays) < len(first):
        return type(items) is list
    if type(items) is tuple:
        return False
    if len({array.shape[0] for array in arrays}) > 1:
        return len(items) > _FEW_COLUMNS
    are_alike = len({(array.dtype, len(array.shape)) for array in arrays}) == 1
    shape, dtype = arrays[0]
    are_tokens = len(shape) == 2 and str(dtype).endswith(("int64", "int32")) and len(items) < _MOST_COLUMNS
    are_tables = len(shape) == 2 and len({array.shape for array in arrays}) > 1
    return are_alike and len(items) > _FEW_COLUMNS and not (are_tokens or are_tables)

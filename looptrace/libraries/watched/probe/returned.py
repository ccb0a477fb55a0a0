"""Whether what a watched function has returned is a batch, or something that yields batches."""

from typing import Any

from looptrace.format import UNKNOWN
from looptrace.probes.batch_sizes import rows_in
from looptrace.probes.introspection import class_names

_CONTAINERS = (list, tuple, dict, set, frozenset, str, bytes, bytearray, range, memoryview)
_OF_A_BATCH = {"keys", "shape", "dtype"}
_ALREADY_TRACED = {
    *(("grain", name) for name in ("IterDataset", "MapDataset", "DataLoader")),
    *(("tensorflow", name) for name in ("DatasetV2", "IteratorBase", "NumpyIterator")),
    ("torch", "DataLoader"),
    ("torch", "_BaseDataLoaderIter"),
    ("torchdata", "Loader"),
    ("nvidia", "_DaliBaseIterator"),
}


def is_already_traced(source: Any) -> bool:
    return bool(class_names(source) & _ALREADY_TRACED)


def may_yield_batches(result: Any) -> bool:
    """A batch can often be iterated too. If one is mistaken for more, the reader tells by how few elements it had."""
    if issubclass(kind := type(result), _CONTAINERS):
        return False
    members = {name for base in kind.__mro__ for name in vars(base)}
    if "__next__" in members:
        return True
    if "__iter__" not in members or members & _OF_A_BATCH:
        return False
    return not members & {"__getitem__", "__dataclass_fields__"} or rows_in(result) == UNKNOWN

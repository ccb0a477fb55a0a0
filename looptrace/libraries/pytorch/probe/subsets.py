"""Looks beneath `Subset`s, where that cannot change what the program gets."""

import sys
from typing import Any

from looptrace.libraries.pytorch.probe.frameworks import PLAIN_SEQUENCES, is_array
from looptrace.record.interruptions import pass_on_if_the_programs
from looptrace.record.tracebacks import drop_this_frame, unseen_by_warnings

_METHODS = ("__getitem__", "__getitems__")


def is_torchs(function: Any) -> bool:
    """By its globals, since `functools.wraps` gives a replacement the original's name and module."""
    return str(getattr(function, "__globals__", {}).get("__name__")).startswith("torch.utils.data.")


def through_subsets(dataset: Any, keys: list[Any]) -> list[tuple[Any, list[Any]]]:
    """Each plain Subset, and last the dataset beneath them, with the keys that it will be asked for."""
    layers = [(dataset, keys)]
    while is_plain_subset(subset := layers[-1][0]):
        try:
            layers.append((subset.dataset, [subset.indices[key] for key in layers[-1][1]]))
        except (IndexError, TypeError, ValueError, RuntimeError) as error:  # let torch raise it in its own way
            pass_on_if_the_programs(error)
            return layers[:1]
    return layers


def timed_within(subsets: list[Any], keys: Any) -> Any:
    """A twin of the outermost of nested Subsets, whose innermost is given `keys`. Tracebacks show each as before."""
    kind, twin = sys.modules["torch.utils.data.dataset"].Subset, _WithKeys(subsets[-1], keys)
    for subset in reversed(subsets[:-1]):
        inner, twin = twin, object.__new__(kind)  # the program may have patched __init__
        twin.dataset, twin.indices = inner, subset.indices
    return twin


class _WithKeys:
    def __init__(self, subset: Any, keys: Any) -> None:
        self._subset, self._keys = subset, keys

    @unseen_by_warnings
    def __getitems__(self, _: object) -> Any:
        try:
            return self._subset.__getitems__(self._keys)
        except BaseException as error:
            drop_this_frame(error)
            raise


def is_plain_subset(dataset: Any) -> bool:
    """Whether nothing of the program's runs when it is indexed: no override, patch, property or lazy indices."""
    kind: Any = type(dataset)
    if not issubclass(kind, sys.modules["torch.utils.data.dataset"].Subset):
        return False
    if kind.__getattribute__ is not object.__getattribute__ or hasattr(kind, "dataset") or hasattr(kind, "indices"):
        return False
    fields = vars(dataset)
    is_patched = any(
        name in fields or (hasattr(kind, name) and not is_torchs(getattr(kind, name))) for name in _METHODS
    )
    indices = fields.get("indices")
    return not is_patched and "dataset" in fields and (type(indices) in PLAIN_SEQUENCES or is_array(indices))

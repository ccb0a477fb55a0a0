"""Takes the place of a callable of the program's, such as a `collate_fn`, in the library's object that calls it."""

import operator
from collections.abc import Callable
from typing import Any


class StandIn:
    """A call goes to the wrapper that `timed` made. Attributes, pickles and copies are those of what it wraps."""

    __slots__ = ("__call__", "__weakref__")  # As a slot, `__call__` adds no frame.
    __call__: Callable[..., Any]

    def __init__(self, wrapper: Callable[..., Any]) -> None:
        object.__setattr__(self, "__call__", wrapper)

    def __getattribute__(self, name: str) -> Any:
        return object.__getattribute__(self, name) if name == "__reduce_ex__" else getattr(original_of(self), name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(original_of(self), name, value)

    def __delattr__(self, name: str) -> None:
        delattr(original_of(self), name)

    def __eq__(self, other: object) -> Any:
        return original_of(self) == original_of(other)

    def __hash__(self) -> int:
        return hash(original_of(self))

    def __repr__(self) -> str:
        return repr(original_of(self))

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return operator.getitem, ((original_of(self),), 0)


def wrapper_in(function: object) -> Any:
    """None for anything but a stand-in."""
    return object.__getattribute__(function, "__call__") if type(function) is StandIn else None


def original_of(function: Any) -> Any:
    """Anything but a stand-in is its own original."""
    return wrapper.__wrapped__ if (wrapper := wrapper_in(function)) else function

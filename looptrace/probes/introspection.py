"""Reading the user's objects without running any of their code."""

import functools
import itertools
from types import BuiltinFunctionType, FunctionType, GetSetDescriptorType, MemberDescriptorType, MethodType
from typing import Any

_SCALARS = frozenset(map(id, (bool, int, float, str, bytes, type(None))))
_FUNCTIONS = frozenset((FunctionType, MethodType, BuiltinFunctionType, functools.partial))
_MOST_ATTRIBUTES = 100


def is_scalar(value: object) -> bool:
    """Its class is looked up by identity, since comparing classes may run a metaclass's `__eq__`."""
    return id(type(value)) in _SCALARS


def is_a(value: object, kinds: type | tuple[type, ...]) -> bool:
    """Like `isinstance`, which would run the program's code if a proxy defines `__class__`."""
    return issubclass(type(value), kinds)


def class_names(value: object) -> set[tuple[str, str]]:
    """The (top-level package, name) of each of an object's classes, to know libraries that we do not import."""
    return {(str(kind.__module__).partition(".")[0], kind.__name__) for kind in type(value).__mro__}


def attributes(value: object) -> dict[str, Any]:
    """What an instance stores, in its dict and its slots. No property or `__getattr__` runs."""
    found: dict[str, Any] = {}
    for kind in type(value).__mro__:
        declared = vars(kind)
        if is_a(declared.get("__dict__"), (GetSetDescriptorType, MemberDescriptorType)):
            stored = declared["__dict__"].__get__(value)
            found.update(itertools.islice(dict.items(stored), _MOST_ATTRIBUTES) if is_a(stored, dict) else ())
        for name, slot in declared.items() if "__slots__" in declared else ():
            if type(slot) is MemberDescriptorType:
                try:
                    found[name] = slot.__get__(value)
                except AttributeError:  # an empty slot
                    continue
    return {name: item for name, item in found.items() if type(name) is str}


def name_of(work: Any) -> str:
    """A function's name, or else the name of the object's class."""
    if type(work) not in _FUNCTIONS:
        return type(work).__name__
    return name_of(work.func) if type(work) is functools.partial else str(getattr(work, "__name__", "function"))

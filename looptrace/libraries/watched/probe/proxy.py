"""A stand-in for an object whose own code we cannot intercept, such as a list, a generator or an `lru_cache`."""

import copy
import operator
import sys
from collections.abc import Callable, Mapping
from types import FunctionType, MethodType
from typing import Any

from looptrace.record.tracebacks import drop_this_frame, unseen_by_warnings

# Special methods that concern a class, or that the stand-in needs for itself.
_NOT_FORWARDED = {"__class__", "__new__", "__init__", "__del__", "__init_subclass__", "__subclasshook__", "__slots__"}
_NOT_FORWARDED |= {"__class_getitem__", "__getattribute__", "__getattr__", "__reduce_ex__", "__copy__", "__get__"}
_OWN = ("__reduce_ex__", "__iter__", "__next__", "__call__")


class Proxy:
    """Passes everything on to the object that it stands for, and claims its class."""

    __slots__ = ("__weakref__", "source", "title")

    def __getattribute__(self, name: str) -> Any:
        if name in _OWN and hasattr(source_of(self), name):
            return object.__getattribute__(self, name)
        return getattr(source_of(self), name)

    def __copy__(self) -> Any:
        return copy.copy(source_of(self))

    def __reduce_ex__(self, protocol: Any) -> Any:
        """A copy is of the object itself. What pickles by its name does so whichever of the two has that name."""
        source = source_of(self)
        reduced = source.__qualname__ if type(source) is FunctionType else source.__reduce_ex__(protocol)
        if isinstance(reduced, str) and _named(source.__module__, reduced) is not self:
            return operator.getitem, ((source,), 0)
        return reduced


def source_of(value: Any) -> Any:
    return object.__getattribute__(value, "source") if issubclass(type(value), Proxy) else value


def title_of(proxy: Proxy) -> str:
    return str(object.__getattribute__(proxy, "title"))


def stand_in(kind: type, source: Any, title: str) -> Any:
    proxy: Any = object.__new__(kind)
    object.__setattr__(proxy, "source", source)
    object.__setattr__(proxy, "title", title)
    return proxy


def proxy_class(kind: type, own_methods: Mapping[str, Callable[..., Any]]) -> type:
    """Python looks special methods up on the class, so each kind of object needs one that has just its own."""
    special = {name: member for base in reversed(kind.__mro__) for name, member in vars(base).items()}
    methods: dict[str, Any] = {
        name: None if member is None else forward(name)
        for name, member in special.items()
        if name[:2] == name[-2:] == "__" and name not in _NOT_FORWARDED and (name == "__hash__" or callable(member))
    }
    if "__get__" in special:  # it is a method, if it is found on a class
        methods["__get__"] = lambda self, instance, _=None: self if instance is None else MethodType(self, instance)
    return type(kind.__name__, (Proxy,), {"__slots__": (), "__module__": kind.__module__, **methods, **own_methods})


def forward(name: str) -> Callable[..., Any]:
    @unseen_by_warnings
    def method(self: Proxy, /, *arguments: Any, **options: Any) -> Any:
        source = source_of(self)
        try:
            given = arguments if name == "__call__" else map(source_of, arguments)
            result = getattr(type(source), name)(source, *given, **options)
        except BaseException as error:
            drop_this_frame(error)
            raise
        return self if result is source and name != "__call__" else result

    return method


def _named(module: str, name: str) -> Any:
    found: Any = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, part, None)
    return found

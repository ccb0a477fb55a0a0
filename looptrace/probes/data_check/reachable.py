"""The objects that a dataset can use while it loads, in an order that is the same in every run."""

import functools
import gc
import itertools
import sys
from collections.abc import Iterable, Iterator
from types import CellType, CodeType, FunctionType, GeneratorType, MethodType, ModuleType
from typing import Any

from looptrace.probes.callers import is_users_file
from looptrace.probes.introspection import attributes, is_a, is_scalar

_MOST_OBJECTS, _WIDEST, _DEEPEST = 20_000, 64, 16


def reachable(roots: Iterable[object]) -> Iterator[tuple[str, Any]]:
    """Each with the name of the library's class that holds it. That is empty for the user's, which may be renamed."""
    pending, seen = [("", root, 0) for root in reversed(list(roots))], dict[int, object]()
    while pending and len(seen) < _MOST_OBJECTS:
        owner, value, depth = pending.pop()
        if is_scalar(value) or id(value) in seen or depth > _DEEPEST:
            continue
        seen[id(value)] = value
        yield owner, value
        kind: Any = value if is_a(value, type) else type(value)
        if kind.__module__ not in ("builtins", "functools"):
            owner = "" if _is_the_users(sys.modules.get(kind.__module__)) else kind.__name__
        pending += ((owner, part, depth + 1) for part in reversed(list(_parts(value))))


def _is_the_users(module: object) -> bool:
    fields = getattr(module, "__dict__", {})
    return fields.get("__name__") == "__main__" or is_users_file(fields.get("__file__") or "<frozen")


def _parts(value: Any) -> Iterator[Any]:
    if is_a(value, dict):
        yield from itertools.islice(dict.values(value), _WIDEST)
    elif is_a(value, (list, tuple)):
        yield from itertools.islice((list if is_a(value, list) else tuple).__iter__(value), _WIDEST)
    if type(value) is FunctionType:
        yield from (value.__closure__, value.__defaults__, value.__kwdefaults__, vars(value).get("__wrapped__"))
        yield from _named_by(value.__code__, value.__globals__)
    elif type(value) is GeneratorType and (frame := value.gi_frame):
        yield from (*frame.f_locals.values(), *_named_by(frame.f_code, frame.f_globals))
    elif type(value) is CellType:
        yield from gc.get_referents(value)  # An empty one has none.
    elif type(value) is MethodType:
        yield from (value.__self__, value.__func__)
    elif type(value) is functools.partial:
        yield from (value.func, value.args, value.keywords)
    elif is_a(value, type):
        is_the_users = _is_the_users(sys.modules.get(value.__module__))
        members = (
            getattr(x, "__func__", x) if is_a(x, (staticmethod, classmethod)) else x for x in vars(value).values()
        )
        yield from (each for each in members if is_the_users or "random" in str(type(each).__module__))
        yield from value.__bases__
    elif not is_a(value, ModuleType):
        yield from (*attributes(value).values(), type(value))


def _named_by(code: CodeType, scope: dict[str, Any]) -> Iterator[Any]:
    """The globals that the user's function names, also in the user's other modules."""
    if not is_users_file(code.co_filename):
        return
    for value in (scope[name] for name in code.co_names if name in scope):
        if is_a(value, ModuleType) and _is_the_users(value):
            yield from (vars(value)[name] for name in code.co_names if name in vars(value))
        yield value
    for inner in code.co_consts:
        if type(inner) is CodeType:
            yield from _named_by(inner, scope)

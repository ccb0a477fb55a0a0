"""A bounded walk over a dataset and the code that it runs. It keeps only sizes and hashes."""

import dis
import functools
import itertools
import os
import sysconfig
from collections import deque
from collections.abc import Iterator
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from looptrace.probes.dataset_state.generators import GeneratorReader, global_generators
from looptrace.probes.dataset_state.peek import SCALARS, attributes, bounded, digest, is_a

_MOST_OBJECTS = 400
_DEEPEST = 6
_SMALL = 16  # the items of a larger container are data: touching them would copy their pages
_SLOTS_SAMPLED = 64
_ENTRY_POINTS = ("__getitem__", "__getitems__", "__iter__", "__next__", "__call__", "forward")
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep
_LRU_CACHE = type(functools.lru_cache(len))

Children = Iterator[tuple[str, Any]]


class Surveyor:
    def __init__(self) -> None:
        self._generators = GeneratorReader()

    def survey(self, dataset: Any) -> dict[str, dict[str, Any]]:
        """By path: `scalars` (hashes), `lengths`, `stores` (entries, limit, misses) and `generators`."""
        found: dict[str, dict[str, Any]] = {"scalars": {}, "lengths": {}, "stores": {}, "generators": {}}
        roots = [("dataset", dataset), *((name, g) for name, g in global_generators().items() if g is not None)]
        pending = deque((path, value, 0) for path, value in roots)
        seen: dict[int, object] = {}
        for _ in range(_MOST_OBJECTS):
            if not pending:
                break
            path, value, depth = pending.popleft()
            if type(value) in SCALARS:
                found["scalars"][path] = digest(bounded(value))
            elif id(value) not in seen:
                seen[id(value)] = value
                if not self._measure(path, value, found) and depth < _DEEPEST:
                    pending.extend((name, child, depth + 1) for name, child in _children(path, value))
        return found

    def _measure(self, path: str, value: Any, found: dict[str, dict[str, Any]]) -> bool:
        """Returns whether there is nothing more to see inside."""
        if type(value) is _LRU_CACHE:
            info = value.cache_info()
            found["stores"][path] = info.currsize, info.maxsize, info.misses
        elif is_a(value, dict):
            found["stores"][path] = dict.__len__(value), None, None
        elif is_a(value, list):
            found["lengths"][path] = length = list.__len__(value)
            if length > _SMALL:  # it may be a cache made as [None] * n
                slots = list.__getitem__(value, slice(None, None, max(1, length // _SLOTS_SAMPLED) | 1))
                filled = sum(slot is not None for slot in slots)
                found["stores"][f"{path}[:{length}]"] = length * filled // len(slots), None, None
        elif generator := self._generators.read(path, value):
            found["generators"][path] = generator
            return True
        return False


def _children(path: str, value: Any) -> Children:
    if is_a(value, (dict, list, tuple)):
        yield from _items(path, value)
    elif type(value) is FunctionType:
        yield from _reached_by(value)
    elif type(value) is MethodType:
        yield from ((path, value.__func__), (f"{path}.__self__", value.__self__))
    elif type(value) is functools.partial:
        yield from ((path, value.func), (f"{path}.args", value.args), (f"{path}.keywords", value.keywords))
    elif type(value) is _LRU_CACHE:
        yield path, value.__wrapped__
    elif not is_a(value, (type, ModuleType)) and _package(type(value)) not in (
        "multiprocessing",
        "threading",
        "logging",
    ):
        yield from ((f"{path}.{name}", item) for name, item in attributes(value).items())
        yield from _class_members(type(value))


def _package(kind: type) -> str:
    return str(kind.__module__).partition(".")[0]


def _items(path: str, container: Any) -> Children:
    base: Any = next(kind for kind in (dict, list, tuple) if is_a(container, kind))
    if base.__len__(container) > _SMALL:
        return
    if base is not dict:
        yield from ((f"{path}[{position}]", item) for position, item in enumerate(base.__iter__(container)))
        return
    for position, (key, item) in enumerate(list(dict.items(container))):
        is_name = type(key) is str and key.isidentifier() and len(key) < 30  # other keys may be data
        yield f"{path}[{key!r}]" if is_name else f"{path}[#{position}]", item


def _class_members(kind: type) -> Children:
    """The methods that loading a sample can reach, and the class attributes that they name."""
    wanted = list(_ENTRY_POINTS)
    for name in wanted:
        for owner in kind.__mro__:
            if name not in vars(owner):
                continue
            member = vars(owner)[name]
            member = member.__func__ if type(member) in (staticmethod, classmethod) else member
            function = member.__wrapped__ if type(member) is _LRU_CACHE else member
            if type(function) is FunctionType and _is_users(function.__code__):
                wanted += (used for used in _names(function.__code__)[1] if used not in wanted)
            elif name in _ENTRY_POINTS:
                continue
            yield f"{owner.__name__}.{name}", member


def _reached_by(function: FunctionType) -> Children:
    """The globals, defaults and closure of one of the user's functions."""
    code = function.__code__
    if not _is_users(code):
        return
    global_names, attribute_names = _names(code)
    for name in filter(function.__globals__.__contains__, global_names):
        value = function.__globals__[name]
        if type(value) is ModuleType:
            members = vars(value) if _is_users_file(vars(value).get("__file__") or _STANDARD_LIBRARY) else {}
            yield from ((f"{name}.{used}", members[used]) for used in attribute_names if used in members)
        elif is_a(value, type):
            yield from ((f"{name}.{used}", vars(value)[used]) for used in attribute_names if used in vars(value))
        else:
            yield name, value
    yield f"{function.__name__}.__defaults__", function.__defaults__ or ()
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        try:
            yield f"{function.__name__}.{name}", cell.cell_contents
        except ValueError:  # not assigned yet
            continue


def _is_users(code: CodeType) -> bool:
    return _is_users_file(code.co_filename)


def _is_users_file(path: str) -> bool:
    return "-packages" + os.sep not in path and not path.startswith((_STANDARD_LIBRARY, "<frozen"))


@functools.lru_cache(maxsize=512)
def _names(code: CodeType) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The globals that code reads, and every name that it uses, nested code included."""
    nested = [_names(constant) for constant in code.co_consts if type(constant) is CodeType]
    read = (step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL")
    return (
        tuple(dict.fromkeys(itertools.chain(read, *(names[0] for names in nested)))),
        tuple(dict.fromkeys(itertools.chain(code.co_names, *(names[1] for names in nested)))),
    )

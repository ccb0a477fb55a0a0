"""A bounded walk over a dataset and the code that it runs. It keeps only sizes and hashes."""

import dis
import functools
import itertools
import re
import sys
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from looptrace.probes.callers import STANDARD_LIBRARY, is_users_file
from looptrace.probes.checksums import bounded
from looptrace.probes.dataset_state.files import inherited_position, raw_file
from looptrace.probes.dataset_state.fingerprint import digest
from looptrace.probes.dataset_state.generators import GeneratorReader, global_generators
from looptrace.probes.introspection import attributes, is_a, is_scalar
from looptrace.redaction import is_plain_name

_MOST_OBJECTS = 400
_DEEPEST = 10
SMALL = 16  # the items of a larger container are data: touching them would copy their pages
_SLOTS_SAMPLED = 64
_ENTRY_POINTS = ("__getitem__", "__getitems__", "__iter__", "__next__", "__call__", "forward")
_ATTRIBUTE_READS = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR")
_READS_BY_NAME = {"getattr", "vars", "__dict__"}
ORDERING = {"shuffle", "sample", "permutation", "randperm", "randrange", "randint", "integers", "choice"}
NOISE = {"random", "rand", "randn", "normal", "standard_normal", "uniform", "gauss", "beta", "binomial"}
_HARMLESS_BASES = ("builtins", "typing", "torch", "collections", "abc")
NOT_ENTERED = {"multiprocessing", "threading", "logging"}
"""The packages and modules whose objects hold no state of the user's. A library's probe may add to them."""
LRU_CACHE = type(functools.lru_cache(len))

Children = Iterator[tuple[str, Any]]


class Sight(NamedTuple):
    """All that one walk came across. It refers to the user's objects, so only its `snapshot` may be kept."""

    snapshot: dict[str, Any]
    scalars: dict[str, object]
    objects: dict[str, Any]
    """By path, like `scalars`."""
    code: list[CodeType]
    """The user's functions that loading can reach."""
    names: set[str]
    """The attributes that they read."""
    is_complete: bool

    def place_of(self, path: str) -> tuple[str, int] | None:
        """The first line of that code to name the object at this path."""
        name = re.sub(r"\[.*?\]", "", path).rpartition(".")[2]
        return next(filter(None, (_first_mention(code, name) for code in self.code)), None)


class Inspector:
    def __init__(self) -> None:
        self._generators = GeneratorReader()

    def snapshot(self, dataset: Any, collate: Any = None) -> dict[str, Any]:
        """By path: `scalars` (hashes), `lengths`, `stores` (entries, limit, misses), `generators` and
        inherited `files` (offset, size).

        `only_orders` says that the user's code draws on generators to put things in order, and not for noise.
        """
        return self.look(dataset, collate).snapshot

    def look(self, dataset: Any, collate: Any = None) -> Sight:
        found: dict[str, dict[str, Any]] = {"scalars": {}, "lengths": {}, "stores": {}, "generators": {}, "files": {}}
        roots = {"dataset": dataset, "collate_fn": collate, **global_generators()}
        pending = deque((path, value, 0) for path, value in roots.items() if value is not None)
        seen: dict[int, object] = {}
        scalars: dict[str, object] = {}
        objects: dict[str, Any] = {}
        code: list[CodeType] = []
        read: set[str] = set()
        of_users_classes: list[str] = []
        for _ in range(_MOST_OBJECTS):
            if not pending:
                break
            path, value, depth = pending.popleft()
            if is_scalar(value):
                scalars[path] = bounded(value)
            elif id(value) not in seen:
                seen[id(value)] = value
                objects.setdefault(path, value)
                if type(value) is FunctionType and _is_users(value.__code__):
                    code.append(value.__code__)
                    read.update(_names(value.__code__)[1], _READS_BY_NAME.intersection(_names(value.__code__)[0]))
                if _is_all_users_code(type(value)):
                    of_users_classes += (f"{path}.{name}" for name in attributes(value))
                if not self._measure(path, value, found) and depth < _DEEPEST:
                    pending.extend((name, child, depth + 1) for name, child in _children(path, value))
        # What loading never reads cannot go stale.
        for path in of_users_classes if not pending and not read & _READS_BY_NAME else ():
            if path.rpartition(".")[2] not in read:
                scalars.pop(path, None)
                found["lengths"].pop(path, None)
        if any(type(value).__module__ == "multiprocessing.synchronize" for value in seen.values()):
            found["files"].clear()  # a lock may guard the seek and the read together
        found["scalars"] = {path: digest(value) for path, value in scalars.items()}
        snapshot = {**found, "only_orders": bool(read & ORDERING) and not read & NOISE}
        return Sight(snapshot, scalars, objects, code, read, is_complete=not pending)

    def _measure(self, path: str, value: Any, found: dict[str, dict[str, Any]]) -> bool:
        """Returns whether there is nothing more to see inside."""
        if type(value) is LRU_CACHE:
            info = value.cache_info()
            found["stores"][path] = info.currsize, info.maxsize, info.misses
        elif is_a(value, Counter) or (type(value) is defaultdict and value.default_factory is int):
            return True  # a tally, which saves no work
        elif is_a(value, dict):
            found["stores"][path] = dict.__len__(value), None, None
        elif is_a(value, list):
            found["lengths"][path] = length = list.__len__(value)
            if length > SMALL:  # it may be a cache made as [None] * n
                slots = list.__getitem__(value, slice(None, None, max(1, length // _SLOTS_SAMPLED) | 1))
                filled = sum(slot is not None for slot in slots)
                found["stores"][f"{path}[:{length}]"] = length * filled // len(slots), None, None
        elif file := raw_file(value):
            if position := inherited_position(file):
                found["files"][path] = position
            return True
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
    elif type(value) is LRU_CACHE:
        yield path, value.__wrapped__
    elif not is_a(value, (type, ModuleType)) and NOT_ENTERED.isdisjoint(_homes(type(value))):
        yield from ((f"{path}.{name}", item) for name, item in attributes(value).items())
        yield from _class_members(type(value))


def _is_all_users_code(kind: type) -> bool:
    """Whether this class loads samples, and by no code that we cannot read."""
    if kind.__module__ == "builtins" or not is_users_class(kind):
        return False
    entries = (next((vars(o)[name] for o in kind.__mro__ if name in vars(o)), None) for name in _ENTRY_POINTS)
    functions = [entry for entry in entries if type(entry) is FunctionType]
    # torch's Dataset gives every stream a __getitem__ that only raises.
    real = [function for function in functions if function.__qualname__ != "Dataset.__getitem__"]
    if not (real and all(_is_users(function.__code__) for function in real)):
        return False
    return all(_package(base) in _HARMLESS_BASES for base in kind.__mro__ if not is_users_class(base))


def is_users_class(kind: type) -> bool:
    return is_users_file(getattr(sys.modules.get(str(kind.__module__)), "__file__", None) or "main")


def _package(kind: type) -> str:
    return str(kind.__module__).partition(".")[0]


def _homes(kind: type) -> tuple[str, str]:
    return _package(kind), str(kind.__module__)


def _items(path: str, container: Any) -> Children:
    base: Any = next(kind for kind in (dict, list, tuple) if is_a(container, kind))
    if base.__len__(container) > SMALL:
        first = list.__getitem__(container, 0) if base is list else None
        if not (is_scalar(first) or is_a(first, (dict, list, tuple))):  # one of many datasets or transforms
            yield f"{path}[0]", first
        return
    if base is not dict:
        yield from ((f"{path}[{position}]", item) for position, item in enumerate(base.__iter__(container)))
        return
    for position, (key, item) in enumerate(list(dict.items(container))):
        is_name = type(key) is str and len(key) < 30 and is_plain_name(key)  # other keys may be data
        yield f"{path}[{key!r}]" if is_name else f"{path}[#{position}]", item


def _class_members(kind: type) -> Children:
    """The methods that loading a sample can reach, and the class attributes that they name."""
    wanted = list(_ENTRY_POINTS)
    for name in wanted:
        for owner in kind.__mro__:
            if name not in vars(owner):
                continue
            member: Any = vars(owner)[name]
            member = member.fget if type(member) is property else member
            member = member.__func__ if is_a(member, (staticmethod, classmethod)) else member
            function = member.__wrapped__ if type(member) is LRU_CACHE else member
            if type(function) is FunctionType and _is_users(function.__code__):
                wanted += (used for used in _names(function.__code__)[1] if used not in wanted)
            elif name in _ENTRY_POINTS:
                continue
            yield f"{owner.__name__}.{name}", member
            if not (type(function) is FunctionType and name in _names(function.__code__)[1]):
                break  # it does not call the method that it overrides


def _reached_by(function: FunctionType) -> Children:
    """The globals, defaults and closure of one of the user's functions."""
    code = function.__code__
    if not _is_users(code):
        return
    global_names, attribute_names = _names(code)
    for name in filter(function.__globals__.__contains__, global_names):
        value = function.__globals__[name]
        if type(value) is ModuleType:
            members = vars(value) if is_users_file(vars(value).get("__file__") or STANDARD_LIBRARY) else {}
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
    return is_users_file(code.co_filename)


@functools.lru_cache(maxsize=512)
def _first_mention(code: CodeType, name: str) -> tuple[str, int] | None:
    if name not in (*code.co_names, *code.co_freevars):
        return None
    at = next((step.offset for step in dis.get_instructions(code) if step.argval == name and "LOAD" in step.opname), -1)
    return next(((code.co_filename, line) for start, end, line in code.co_lines() if line and start <= at < end), None)


@functools.lru_cache(maxsize=512)
def _names(code: CodeType) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The globals and the attributes that code reads, nested code included."""
    nested = [_names(constant) for constant in code.co_consts if type(constant) is CodeType]
    steps = list(dis.get_instructions(code))
    global_names = [step.argval for step in steps if step.opname == "LOAD_GLOBAL"]
    attribute_names = [step.argval for step in steps if step.opname in _ATTRIBUTE_READS]
    return (
        tuple(dict.fromkeys(itertools.chain(global_names, *(names[0] for names in nested)))),
        tuple(dict.fromkeys(itertools.chain(attribute_names, *(names[1] for names in nested)))),
    )

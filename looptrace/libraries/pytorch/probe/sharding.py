"""Looks for evidence that a stream divides itself among workers. Without that, every worker yields all of it."""

import dis
import functools
import itertools
import re
from collections import deque
from collections.abc import Iterator
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from looptrace.format import WRAPPER_MARK
from looptrace.probes.callers import STANDARD_LIBRARY, is_users_file
from looptrace.probes.introspection import attributes, is_a, is_scalar

_MOST_OBJECTS, _WIDEST = 600, 16
_USERS = "the user's"
_SEEDING = re.compile(r"(?:manual_)?seed\w*|default_rng|Random(?:State)?|SeedSequence")
_DIVIDING = re.compile(r"(?i)slice|shard|split|chunk|partition")
_ENTRY_POINTS = ("__iter__", "__next__", "__call__")


def shards_itself(dataset: Any, worker_init_fn: Any) -> bool:
    """Whether code that loading can reach asks which worker it is in, and how many there are.

    Asking which is not enough, since that is also how a stream seeds its augmentation.
    """
    pending, seen, names = deque([dataset, worker_init_fn]), set[int](), set[str]()
    while pending and len(seen) < _MOST_OBJECTS:
        if is_scalar(value := pending.popleft()) or id(value) in seen:
            continue
        seen.add(id(value))
        if type(value) is FunctionType:
            names.update(set(_names_in(value.__code__)) - ({"num_workers"} if _only_seeds(value.__code__) else set()))
            names.update(_imported_names(value))
        if type(value).__name__ == "ShardingFilterIterDataPipe" or {"get_worker_info", "num_workers"} <= names:
            return True
        pending.extend(_reached_from(value))
    return False


def _imported_names(function: FunctionType) -> Iterator[str]:
    """The real names of the functions that it calls, which it may have imported under others."""
    called = map(function.__globals__.get, _names_in(function.__code__))
    return (each.__name__ for each in called if type(each) is FunctionType)


def _only_seeds(code: CodeType) -> bool:
    """The number of workers also goes into seeds, as in `seed(rank * info.num_workers + info.id)`."""
    names = _names_in(code)
    return any(map(_SEEDING.fullmatch, names)) and not any(map(_DIVIDING.search, names)) and not _divides(code)


def _divides(code: CodeType) -> bool:
    """Whether it takes a slice or a range with a step, or divides by something that is not a constant."""
    for operand, step in itertools.pairwise(dis.get_instructions(code)):
        is_division = step.argrepr in ("%", "//", "/") or step.opname.endswith(("_MODULO", "_DIVIDE"))
        is_by_a_constant = operand.opname in ("LOAD_CONST", "LOAD_SMALL_INT")
        has_a_step = step.opname in ("CALL", "CALL_FUNCTION") and step.arg == 3 and "range" in code.co_names
        if has_a_step or step.opname.endswith("_SLICE") or (is_division and not is_by_a_constant):
            return True
    return any(_divides(part) for part in code.co_consts if type(part) is CodeType)


def _reached_from(value: Any) -> Iterator[Any]:
    if type(value) is FunctionType:
        yield from _named_by(value)
    elif type(value) is MethodType:
        yield from (value.__func__, value.__self__)
    elif type(value) is functools.partial:
        yield value.func
    elif type(value) in (list, tuple, dict):
        yield from itertools.islice(value.values() if type(value) is dict else value, _WIDEST)
    elif is_a(value, type):
        yield from _methods_for_loading(value)
    elif not is_a(value, ModuleType):
        yield type(value)
        yield from attributes(value).values()


def _methods_for_loading(kind: type) -> Iterator[FunctionType]:
    wanted = list(_ENTRY_POINTS)
    member: Any
    for name in wanted:
        for member in (vars(owner)[name] for owner in kind.__mro__ if name in vars(owner)):
            member = member.fget if type(member) is property else member
            member = member.__func__ if is_a(member, (staticmethod, classmethod)) else member
            if type(member) is FunctionType and member.__code__.co_filename.endswith(WRAPPER_MARK):
                member = vars(member).get("__wrapped__")
            if type(member) is FunctionType:
                wanted += (used for used in _names_in(member.__code__) if used not in wanted)
                yield member
                if name not in _names_in(member.__code__):  # so it does not call the method that it overrides
                    break


def _named_by(function: FunctionType) -> Iterator[Any]:
    """A library's function is followed only into the same library."""
    names, home = _names_in(function.__code__), _project(function)
    found = [function.__globals__[name] for name in names if name in function.__globals__]
    found += [vars(module).get(name) for module in found if type(module) is ModuleType for name in names]
    members = [vars(kind).get(name) for kind in found if is_a(kind, type) for name in names]
    found += [member.__func__ for member in members if is_a(member, (staticmethod, classmethod))]
    found += [vars(function).get("__wrapped__")]
    for value in found:
        is_a_function = type(value) is FunctionType
        if (home == _USERS and (is_a_function or is_a(value, type))) or (
            home and is_a_function and _project(value) == home
        ):
            yield value


def _project(function: FunctionType) -> str | None:
    if is_users_file(file := function.__code__.co_filename):
        return _USERS
    package = str(function.__globals__.get("__name__")).partition(".")[0]
    return None if package == "torch" or (file.startswith(STANDARD_LIBRARY) and "-packages" not in file) else package


def _names_in(code: CodeType) -> list[str]:
    nested = (name for part in code.co_consts if type(part) is CodeType for name in _names_in(part))
    return [*code.co_names, *code.co_freevars, *nested]

"""Intercepts the calls to a Python function by changing its code, so that it stays the very same object.

A wrapper would be another object. Aliases made earlier would miss it, `pickle` would refuse one of the two, and
`inspect` would not take it for a generator or coroutine function.
"""

import copy
import inspect
from collections.abc import Callable
from types import CodeType, FunctionType, SimpleNamespace
from typing import Any

from looptrace.format import WRAPPER_MARK
from looptrace.record.tracebacks import drop_this_frame

_EXTRA = "_looptrace"  # a keyword-only parameter, whose default is how the new code reaches us
_TEMPLATE = """
def enclosing({cells}):
    {kind} intercepted({parameters}):
        {nonlocals}
        try:
            return ({delegation} _looptrace.call({arguments}))
        except BaseException as _looptrace_error:
            _looptrace.drop_this_frame(_looptrace_error)
            raise
    return intercepted
"""


class _Route:
    def __init__(self, original: FunctionType, call: Callable[..., Any]) -> None:
        self.original, self.call, self.drop_this_frame = original, call, drop_this_frame

    def __reduce__(self) -> tuple[Any, ...]:
        """cloudpickle and dill send a function's code and defaults, to a process that may not have looptrace."""
        return SimpleNamespace, (), {"call": self.original, "drop_this_frame": id}


def intercept(function: FunctionType, wrap: Callable[[FunctionType], Callable[..., Any]]) -> None:
    """From now on, calls go to what `wrap` makes of a copy of the function. A second interception changes nothing."""
    if _EXTRA in (function.__kwdefaults__ or ()):
        return
    original, signature = _copy_of(function), inspect.signature(function)
    function.__kwdefaults__ = {**(function.__kwdefaults__ or {}), _EXTRA: _Route(original, wrap(original))}
    function.__code__ = _forwarding_code(function.__code__)
    vars(function).setdefault("__wrapped__", original)
    vars(function)["__signature__"] = signature


def _copy_of(function: FunctionType) -> FunctionType:
    twin = FunctionType(function.__code__, function.__globals__, None, function.__defaults__, function.__closure__)
    for name in ("__name__", "__qualname__", "__module__", "__doc__", "__annotations__", "__kwdefaults__", "__dict__"):
        setattr(twin, name, copy.copy(getattr(function, name)))
    return twin


def _forwarding_code(code: CodeType) -> CodeType:
    """It has the same parameters, closure and kind as `code`."""
    names = iter(code.co_varnames)
    positional = [next(names) for _ in range(code.co_argcount)]
    keywords = [next(names) for _ in range(code.co_kwonlyargcount)]
    rest = [f"*{next(names)}"] if code.co_flags & inspect.CO_VARARGS else []
    options = [f"**{next(names)}"] if code.co_flags & inspect.CO_VARKEYWORDS else []
    parameters = [*positional, *(rest or ["*"]), *keywords, _EXTRA, *options]
    if code.co_posonlyargcount:
        parameters.insert(code.co_posonlyargcount, "/")
    is_generator, is_coroutine = code.co_flags & inspect.CO_GENERATOR, code.co_flags & inspect.CO_COROUTINE
    source = _TEMPLATE.format(
        cells=", ".join(code.co_freevars),
        kind="async def" if is_coroutine else "def",
        parameters=", ".join(parameters),
        nonlocals=f"nonlocal {', '.join(code.co_freevars)}" if code.co_freevars else "pass",
        delegation="await" if is_coroutine else "yield from" if is_generator else "",
        arguments=", ".join([*positional, *rest, *(f"{name}={name}" for name in keywords), *options]),
    )
    namespace: dict[str, Any] = {}
    exec(compile(source, __file__ + WRAPPER_MARK, "exec"), namespace)
    forwarding: CodeType = namespace["enclosing"](*code.co_freevars).__code__
    own_names = {name: getattr(code, name) for name in ("co_name", "co_qualname") if hasattr(code, name)}
    return forwarding.replace(**own_names)

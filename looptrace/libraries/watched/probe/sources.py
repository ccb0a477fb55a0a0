"""`looptrace.watch`: any iterable of batches, or any function that returns one, as a loader.

What is watched must behave as it did. So a function, a class or an instance of the user's is intercepted where it is,
and stays the same object. Only what has no Python code of its own is put behind a proxy.
"""

import functools
import inspect
import sys
import threading
from collections.abc import Callable
from types import FrameType, FunctionType, GeneratorType
from typing import Any, TypeVar, cast

from looptrace.libraries.watched.probe.in_place import intercept
from looptrace.libraries.watched.probe.pools import Calls
from looptrace.libraries.watched.probe.proxy import Proxy, forward, proxy_class, source_of, stand_in, title_of
from looptrace.libraries.watched.probe.returned import is_already_traced, may_yield_batches
from looptrace.probes import data_check
from looptrace.probes.callers import CallSite, call_site, is_users_file, users_frame
from looptrace.probes.chains import Chain, Link, chain_for
from looptrace.probes.introspection import name_of
from looptrace.record import session
from looptrace.record.compiling import compile_check
from looptrace.record.probe import Hook, Probe
from looptrace.record.recorder import Attachments, Recorder
from looptrace.record.tracebacks import drop_this_frame, unseen_by_warnings

Watchable = TypeVar("Watchable")
Function = Callable[..., Any]

probe = Probe("watch")

_LOADING_METHODS = ("__next__", "__iter__", "__call__")
_CACHED_FUNCTION = type(functools.lru_cache(len))

_titles = Attachments()  # of the classes and instances that are watched where they are


def watch(source: Watchable) -> Watchable:
    """Trace an iterable of batches as a loader. As a decorator: a function that returns a batch, yields many or
    returns an iterable of them, or a class whose instances do.

    An iterable is left as it is when nothing is being traced, so watch it inside the `trace()` block.
    """
    kind: Any = type(source)
    if issubclass(kind, Proxy) or is_already_traced(source):
        return source
    if issubclass(kind, type):
        _watch_class(cast(type, source))
    elif hasattr(kind, "__iter__") or hasattr(kind, "__getitem__"):
        return cast(Watchable, _watch_object(source)) if session.recorder() else source
    elif _is_the_users_function(source):
        _watch_function(cast(FunctionType, source))
    elif callable(source):  # a library's function has other callers, which are not loading batches
        return cast(Watchable, _watch_object(source))
    else:
        raise TypeError(f"looptrace.watch takes an iterable, a function or a class, not {kind.__name__}")
    return source


def watch_name(module: str, path: str) -> bool:
    """For --watch: a function, a class or a method that is already defined. False if there is none."""
    *parents, name = path.split(".")
    owner: Any = sys.modules[module]
    for part in parents:
        owner = getattr(owner, part, None)
    found = vars(owner).get(name) if hasattr(owner, "__dict__") else None
    found = found.__func__ if isinstance(found, staticmethod | classmethod) else found
    if not callable(found) or (not parents and getattr(found, "__module__", None) != module):
        return False
    if type(found) is FunctionType:
        _watch_function(found)
    elif (watched := watch(found)) is not found and vars(owner)[name] is found:
        setattr(owner, name, watched)
    return True


def proxy(source: Any, title: str) -> Any:
    kind: Any = type(source)
    return stand_in(_proxy_class(kind), source, title)


def _watch_function(function: FunctionType) -> None:
    title = name_of(function)
    if inspect.isasyncgenfunction(function):
        if recorder := session.recorder():
            recorder.note("unwatchable", name=title)
    elif inspect.isgeneratorfunction(function):
        intercept(function, lambda original: _giving_watched_iterators(original, lambda *_, **__: title))
    else:
        intercept(function, lambda original: _timed_function(title, original))


def _timed_function(title: str, function: Function) -> Function:
    timed = _timed(function, functools.partial(_call, title, function))
    if inspect.iscoroutinefunction(function):
        return timed

    @unseen_by_warnings
    def load(*arguments: Any, **options: Any) -> Any:
        try:
            result = timed(*arguments, **options)
        except BaseException as error:
            drop_this_frame(error)
            raise
        try:
            if not (compile_check()() or probe.has_failed) and (recorder := session.recorder()):
                return _watch_result(recorder, result, title, function)
        except Exception as failure:
            probe.fail(failure)
        return result

    return load


def _watch_result(recorder: Recorder, result: Any, title: str, function: Function) -> Any:
    """What can be indexed may be on its way to another library's loader, which must be given the object itself."""
    if not may_yield_batches(result):
        return result
    if issubclass(type(result), Proxy) or is_already_traced(result):
        key = _calls_here(recorder, title, function).chain.loader.key
        recorder.note("returns-a-loader", loader=key, returns_a_loader=True)
        return result
    watched = _watch_object(result, f"{title}()")
    return result if hasattr(type(result), "__getitem__") else watched


def _watch_class(kind: type) -> None:
    if name := _loading_method(kind):
        method = getattr(kind, name)
        if not (_is_the_users_function(method) or type(vars(kind).get(name)) is FunctionType):
            setattr(kind, name, method := functools.wraps(method)(_delegating_to(method)))
        _watch_method(name, method)
        _titles.set(kind, kind.__name__)


def _watch_object(source: Any, title: str | None = None) -> Any:
    kind = type(source)
    title = title or (source.__name__ if kind in (GeneratorType, _CACHED_FUNCTION) else name_of(source))
    method = getattr(kind, name) if (name := _loading_method(kind)) else None
    if not (name and _is_the_users_function(method) and kind.__weakrefoffset__):
        return proxy(source, title)
    _watch_method(name, cast(FunctionType, method))
    _titles.set(source, title)
    return source


def _is_the_users_function(value: Any) -> bool:
    """It may be inside a library's decorator, such as `torch.no_grad()`."""
    inner = inspect.unwrap(value) if type(value) is FunctionType else None
    return type(inner) is FunctionType and is_users_file(inner.__code__.co_filename)


def _loading_method(kind: type) -> str | None:
    return next((name for name in _LOADING_METHODS if any(name in vars(base) for base in kind.__mro__)), None)


def _watch_method(name: str, method: FunctionType) -> None:
    """Every instance of its class comes this way, and those that are not watched pass straight through."""

    def time(recorder: Recorder, instance: Any, /, *arguments: object, **options: object) -> Hook:
        if title := _title(instance):
            chain = _chain_serving(recorder, instance, title)
            if name == "__next__":
                _check_iterator(chain, instance)
            else:
                _check_call(chain, method, (instance, *arguments), options)
            yield from chain.wait()

    if name == "__iter__" or inspect.isgeneratorfunction(method):
        intercept(method, lambda original: _giving_watched_iterators(original, _title))
    elif not inspect.isasyncgenfunction(method):
        intercept(method, lambda original: _timed(original, time))


def _title(instance: Any, /, *_: object, **__: object) -> str | None:
    return next(filter(None, map(_titles.get, (instance, *type(instance).__mro__))), None)


def _delegating_to(method: Function) -> Function:
    @unseen_by_warnings
    def delegate(self: Any, /, *arguments: Any, **options: Any) -> Any:
        try:
            return method(self, *arguments, **options)
        except BaseException as error:
            drop_this_frame(error)
            raise

    return delegate


def _timed(function: Function, hook: Callable[..., Hook]) -> Function:
    if inspect.iscoroutinefunction(function):
        return probe.wrap_coroutine(function, hook)
    timed = probe.wrap(function, hook)

    @unseen_by_warnings
    def load(*arguments: Any, **options: Any) -> Any:
        try:
            return (function if compile_check()() else timed)(*arguments, **options)
        except BaseException as error:
            drop_this_frame(error)
            raise

    return load


def _giving_watched_iterators(start: Function, title_for: Callable[..., str | None]) -> Function:
    @unseen_by_warnings
    def iterate(*arguments: Any, **options: Any) -> Any:
        try:
            iterator = start(*arguments, **options)
        except BaseException as error:
            drop_this_frame(error)
            raise
        if compile_check()() or not session.recorder() or issubclass(type(iterator), Proxy):
            return iterator
        return proxy(iterator, title) if (title := title_for(*arguments, **options)) else iterator

    return iterate


@functools.cache
def _proxy_class(kind: type) -> type:
    methods: dict[str, Function] = {}
    if hasattr(kind, "__next__"):
        methods["__next__"] = _timed(forward("__next__"), lambda recorder, it: _next(recorder, it, title_of(it)))
    if hasattr(kind, "__iter__"):
        methods["__iter__"] = _giving_watched_iterators(forward("__iter__"), title_of)
    elif hasattr(kind, "__getitem__"):
        methods["__iter__"] = _giving_watched_iterators(lambda self: iter(source_of(self)), title_of)
    else:
        methods["__call__"] = _timed(forward("__call__"), _call_through_a_proxy)
        if type(kind.__call__) is FunctionType:
            vars(methods["__call__"])["__signature__"] = inspect.signature(kind.__call__)
    return proxy_class(kind, methods)


def _chain(recorder: Recorder, title: str, site: CallSite, **facts: bool) -> Chain:
    link: Link = {"name": title, "runs_on": "caller", "width": 1, "buffer": 0, "per_batch": 1, "whole_batches": True}
    return chain_for(recorder, site, [link], kind="watched", title=title, settings={"batch_size": None}, **facts)


def _calls_here(recorder: Recorder, title: str, function: Function) -> Calls:
    """A function's calls from each other function are a loader, which tells training from evaluation."""
    caller: FrameType | None = users_frame()
    known: dict[object, Calls] = recorder.shared.setdefault("watched", {})
    if (key := (title, caller and caller.f_code)) not in known:
        with recorder.shared.setdefault("watched_lock", threading.RLock()):  # A pool's threads all begin at once.
            if key not in known:
                site = call_site() if caller or type(function) is not FunctionType else _definition_of(function)
                known[key] = Calls(_chain(recorder, title, site, is_a_function=True))
    return known[key]


def _definition_of(function: Function) -> CallSite:
    """For one that only a library calls, as on its threads."""
    code = getattr(inspect.unwrap(function), "__code__", function.__code__)
    return ((code.co_filename, code.co_firstlineno),)


def _call(title: str, function: Function, recorder: Recorder, /, *arguments: Any, **options: Any) -> Hook:
    calls = _calls_here(recorder, title, function)
    _check_call(calls.chain, function, arguments, options)
    return calls.time()


def _call_through_a_proxy(recorder: Recorder, it: Proxy, /, *arguments: Any, **options: Any) -> Hook:
    return _call(title_of(it), source_of(it), recorder, *arguments, **options)


def _check_call(chain: Chain, function: Function, arguments: tuple[Any, ...], options: dict[str, Any]) -> None:
    if data_check.is_asked_for(chain.recorder) and not (chain.is_busy or inspect.iscoroutinefunction(function)):
        from looptrace.libraries.watched.probe.data_check import check_call

        check_call(chain.recorder, chain.loader, function, arguments, options)


def _check_iterator(chain: Chain, iterator: Any) -> None:
    if not chain.loader.delivered:
        source = source_of(iterator)
        chain.check_data(
            lambda: iter(source if hasattr(source, "__iter__") else iter(source.__next__, object())), source
        )


def _next(recorder: Recorder, iterator: Any, title: str) -> Hook:
    _check_iterator(chain := _chain_serving(recorder, iterator, title), iterator)
    return chain.wait()


def _chain_serving(recorder: Recorder, iterator: Any, title: str) -> Chain:
    """An iterator that goes on after it has run out has begun another epoch."""
    if (chain := recorder.attached.get(iterator)) is None:
        (chain := _chain(recorder, title, call_site())).serve(iterator)
        chain.next_epoch()
    elif chain.has_ended:
        chain.next_epoch()
    return cast(Chain, chain)

"""`looptrace.watch`: any iterable of batches, or any function that returns one, as a loader."""

import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, TypeVar, cast

from looptrace.capture import session
from looptrace.capture.compiling import compile_check
from looptrace.capture.probe import Hook, Probe
from looptrace.capture.recorder import Attachments, Recorder
from looptrace.capture.tracebacks import drop_this_frame, unseen_by_warnings
from looptrace.probes.chains import Chain, Link, chain_for
from looptrace.probes.inside.transforms import name_of
from looptrace.probes.loop import call_site, users_frame
from looptrace.probes.peek import lineage

Watchable = TypeVar("Watchable")

probe = Probe("watch")

_ALREADY_TRACED = {("torch", "DataLoader"), ("torchdata", "Loader"), ("grain", "IterDataset"), ("grain", "DataLoader")}
_ALREADY_TRACED |= {("grain", "MapDataset"), ("nvidia", "_DaliBaseIterator")}
_FORWARDED = {"__len__", "__getitem__", "__setitem__", "__delitem__", "__contains__", "__reversed__", "__call__"}
_FORWARDED |= {"__bool__", "__enter__", "__exit__", "__length_hint__", "__repr__", "__str__"}

_titles = Attachments()


def watch(source: Watchable) -> Watchable:
    """Trace an iterable of batches as a loader. As a decorator: a function that returns a batch or yields many,
    or a class whose instances do.

    An iterable is returned as it is when nothing is being traced, so watch it inside the `trace()` block.
    """
    if isinstance(source, type):
        watch_class(source)
    elif hasattr(type(source), "__iter__") or hasattr(type(source), "__getitem__"):
        if session.recorder() and not lineage(source) & _ALREADY_TRACED and not issubclass(type(source), _Proxy):
            return cast(Watchable, proxy(source, source.__name__ if inspect.isgenerator(source) else name_of(source)))
    elif callable(source):
        return cast(Watchable, watch_function(source))
    else:
        raise TypeError(f"looptrace.watch takes an iterable, a function or a class, not {type(source).__name__}")
    return source


def _chain(recorder: Recorder, title: str) -> Chain:
    link: Link = {"name": title, "runs_on": "caller", "width": 1, "buffer": 0, "per_batch": 1, "whole_batches": True}
    return chain_for(recorder, call_site(), [link], kind="watched", title=title, settings={"batch_size": None})


def watch_function(function: Callable[..., Any]) -> Callable[..., Any]:
    """Its calls from each function are a loader, which tells training from evaluation."""
    title = name_of(function)

    def call(recorder: Recorder, /, *_: object, **__: object) -> Hook:
        caller: FrameType | None = users_frame()
        chains, key = recorder.shared.setdefault("watched", {}), (title, caller and caller.f_code)
        return cast(Chain, chains.get(key) or chains.setdefault(key, _chain(recorder, title))).wait()

    timed = probe.wrap(function, call)

    @functools.wraps(function)
    @unseen_by_warnings
    def load(*arguments: Any, **options: Any) -> Any:
        try:
            return (function if compile_check()() else timed)(*arguments, **options)
        except BaseException as error:
            drop_this_frame(error)
            raise

    @functools.wraps(function)
    def generate(*arguments: Any, **options: Any) -> Any:
        batches = function(*arguments, **options)
        return proxy(batches, title) if session.recorder() else batches

    return generate if inspect.isgeneratorfunction(function) else load


def watch_class(kind: type) -> None:
    if hasattr(kind, "__next__"):
        probe.patch(kind, "__next__", lambda recorder, iterator: _next(recorder, iterator, kind.__name__))
    elif start := getattr(kind, "__iter__", None):
        kind.__iter__ = functools.wraps(start)(lambda self: _iterate(self, kind.__name__, start))  # type: ignore[attr-defined]
    else:
        probe.patch(kind, "__call__", lambda recorder, loader, /, *_, **__: _next(recorder, loader, kind.__name__))


def _next(recorder: Recorder, iterator: Any, title: str) -> Hook:
    """An iterator that goes on after it has run out has begun another epoch."""
    if (chain := recorder.attached.get(iterator)) is None:
        (chain := _chain(recorder, title)).serve(iterator)
        chain.next_epoch()
    elif chain.has_ended:
        chain.next_epoch()
    return cast(Chain, chain).wait()


def _iterate(source: Any, title: str, start: Callable[[Any], Iterator[Any]] = iter) -> Iterator[Any]:
    try:
        iterator = start(source)
    except BaseException as error:
        drop_this_frame(error)
        raise
    return proxy(iterator, title) if session.recorder() else iterator


class _Proxy:
    """Passes everything on to the object that it stands for, and claims its class."""

    __slots__ = ("__weakref__", "_looptrace_source")
    _looptrace_source: Any

    def __getattr__(self, name: str) -> Any:
        return getattr(self._looptrace_source, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._looptrace_source, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self._looptrace_source, name)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._looptrace_source)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._looptrace_source.__reduce_ex__(protocol)

    def __iter__(self) -> Iterator[Any]:
        iterator = _iterate(self._looptrace_source, _titles.get(self))
        return self if getattr(iterator, "_looptrace_source", iterator) is self._looptrace_source else iterator


def _forward(name: str) -> Callable[..., Any]:
    @unseen_by_warnings
    def method(self: _Proxy, *arguments: Any, **options: Any) -> Any:
        try:
            result = getattr(self._looptrace_source, name)(*arguments, **options)
        except BaseException as error:
            drop_this_frame(error)
            raise
        return self if name == "__enter__" and result is self._looptrace_source else result

    return method


@functools.cache
def _proxy_class(kind: type) -> type:
    """Python looks special methods up on the class, so each kind of object needs one with only its own."""
    methods: dict[str, Any] = {name: _forward(name) for name in _FORWARDED if name in dir(kind)}
    if hasattr(kind, "__next__"):
        methods["__next__"] = probe.wrap(
            _forward("__next__"), lambda recorder, it: _next(recorder, it, _titles.get(it))
        )
    return type(kind.__name__, (_Proxy,), {"__slots__": (), **methods})


def proxy(source: Any, title: str) -> Any:
    kind: Any = type(source)
    stand_in: Any = object.__new__(_proxy_class(kind))
    object.__setattr__(stand_in, "_looptrace_source", source)
    _titles.set(stand_in, title)
    return stand_in


def watch_name(module: str, path: str) -> bool:
    """For --watch: a function, a class or a method that is already defined. False if there is none."""
    *parents, name = path.split(".")
    owner: Any = sys.modules[module]
    for part in parents:
        owner = getattr(owner, part, None)
    found = vars(owner).get(name) if hasattr(owner, "__dict__") else None
    if isinstance(found, staticmethod | classmethod):
        setattr(owner, name, type(found)(watch_function(found.__func__)))
        return True
    if not callable(found) or (not parents and getattr(found, "__module__", None) != module):
        return False
    setattr(owner, name, watch(found) if isinstance(found, type) else watch_function(found))
    return True

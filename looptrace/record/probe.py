"""Reversible patches that watch a call and cannot break it.

A hook is a generator. It runs to its `yield` before the call, and is resumed after it:

    @probe.around("torch.utils.data.dataloader", "DataLoader.__iter__")
    def _epoch(recorder, loader):
        event = recorder.begin(...)
        result, error = yield
        event.end(error)

It may return early to ignore the call, or yield a tuple to replace the positional arguments.
The program's exceptions never pass through a hook, and a hook's never reach the program.

That costs a few microseconds. The calls made for every batch or element get a `Timing` instead (see timing.py).
"""

import functools
import sys
from collections.abc import Callable, Generator
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any, TypeVar

from looptrace.record import session
from looptrace.record.interruptions import pass_on_if_the_programs
from looptrace.record.timing import Timing, timed
from looptrace.record.tracebacks import drop_this_frame, unseen_by_warnings

Hook = Generator[tuple[Any, ...] | None, tuple[Any, BaseException | None], None]
HookFunction = TypeVar("HookFunction", bound=Callable[..., Hook])
Setup = Callable[[ModuleType], Callable[[], None] | None]
MakeWrapper = Callable[[Any], Callable[..., Any]]

_ABSENT = object()


def replace(owner: Any, name: str, replacement: object) -> Callable[[], None]:
    """Set an attribute of a class, module or instance. Returns a function that undoes it."""
    declared = vars(owner).get(name, _ABSENT)
    setattr(owner, name, replacement)

    def undo() -> None:
        # If someone has wrapped our wrapper it must stay; without a recorder it only passes calls on.
        if vars(owner).get(name) is not replacement:
            return
        if declared is _ABSENT:
            delattr(owner, name)
        else:
            setattr(owner, name, declared)

    return undo


def _in_place_of(original: Any, wrapper: Callable[..., Any]) -> Callable[..., Any]:
    """native/wrapper.cpp passes for a function, and is pickled by name, only once it has been given one here."""
    functools.update_wrapper(wrapper, original)
    if type(wrapper) is not FunctionType and isinstance(original, FunctionType):
        vars(wrapper)["looptrace_goes_by"] = original.__qualname__
    return wrapper


def _wrap_attribute(owner: Any, name: str, wrap: MakeWrapper) -> Callable[[], None]:
    declared = vars(owner).get(name, _ABSENT)
    if isinstance(declared, staticmethod | classmethod):
        return replace(owner, name, type(declared)(wrap(declared.__func__)))
    if isinstance(owner, type) and isinstance(declared, BuiltinFunctionType):
        return replace(owner, name, staticmethod(wrap(declared)))
    return replace(owner, name, wrap(getattr(owner, name)))


class Probe:
    """The patches for one thing observed. If any of them fails, all of them turn off."""

    __slots__ = ("__dict__", "__weakref__", "has_failed")  # which native/wrapper.cpp reads

    def __init__(self, observes: str) -> None:
        self.observes = observes
        self.has_failed = False
        self._setups: dict[str, list[Setup]] = {}

    def on_import(self, module_name: str) -> Callable[[Setup], Setup]:
        """Run a function once the module is there. It may return another that undoes its work."""

        def register(setup: Setup) -> Setup:
            self._setups.setdefault(module_name, []).append(setup)
            return setup

        return register

    def around(self, module_name: str, path: str) -> Callable[[HookFunction], HookFunction]:
        """Wrap the function at the dotted `path` inside a module."""

        def register(hook: HookFunction) -> HookFunction:
            self._patch_on_import(module_name, path, functools.partial(self.patch, hook=hook))
            return hook

        return register

    def time_on_import(self, module_name: str, path: str, timing: Timing) -> None:
        """As `around`, with a timing in place of a hook."""
        self._patch_on_import(module_name, path, functools.partial(self.time, timing=timing))

    def instead_of(self, module_name: str, path: str) -> Callable[[MakeWrapper], MakeWrapper]:
        """Replace a method with what the decorated function makes of it, which must keep a hook's promises."""

        def register(make_wrapper: MakeWrapper) -> MakeWrapper:
            def substitute(owner: Any, name: str) -> Callable[[], None]:
                wrapper, inspect = make_wrapper(original := getattr(owner, name)), sys.modules.get("inspect")
                if inspect and len({len(inspect.signature(each).parameters) for each in (wrapper, original)}) > 1:
                    raise TypeError(f"{path} takes other arguments than it did")
                return replace(owner, name, _in_place_of(original, unseen_by_warnings(wrapper)))

            self._patch_on_import(module_name, path, substitute)
            return make_wrapper

        return register

    def _patch_on_import(self, module_name: str, path: str, patch: Callable[[Any, str], Callable[[], None]]) -> None:
        *parents, name = path.split(".")
        self.on_import(module_name)(lambda module: patch(functools.reduce(getattr, parents, module), name))

    def install(self, module: ModuleType) -> None:
        try:
            for setup in self._setups.get(module.__name__, ()):
                if undo := setup(module):
                    session.on_stop(undo)
        except Exception as error:
            self.fail(error)

    def fail(self, error: Exception) -> None:
        """Turn every patch of this probe into a plain call, for the rest of the run."""
        pass_on_if_the_programs(error)
        already_failed, self.has_failed = self.has_failed, True
        if not already_failed:
            session.on_stop(functools.partial(setattr, self, "has_failed", False))
            session.note_probe_failure(self.observes, error)

    def attempt(self, function: Callable[..., object], *args: object) -> None:
        try:
            function(*args)
        except Exception as error:
            self.fail(error)

    def patch(self, owner: Any, name: str, hook: Callable[..., Hook]) -> Callable[[], None]:
        """Put a hook around an attribute. Returns a function that undoes it."""
        return _wrap_attribute(owner, name, lambda original: self.wrap(original, hook))

    def time(self, owner: Any, name: str, timing: Timing) -> Callable[[], None]:
        """Put a timing around an attribute. Returns a function that undoes it."""
        return _wrap_attribute(owner, name, lambda original: _in_place_of(original, timed(self, original, timing)))

    def wrap(self, original: Callable[..., Any], hook: Callable[..., Hook]) -> Callable[..., Any]:
        # Bound here because finalisers call wrappers while modules are being torn down.
        current_recorder, is_finalizing = session.recorder, sys.is_finalizing

        @functools.wraps(original)
        @unseen_by_warnings
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            watching = None
            if not (self.has_failed or is_finalizing()) and (recorder := current_recorder()):
                try:
                    for replacement in (started := hook(recorder, *args, **kwargs)):
                        watching, args = started, replacement or args
                        break
                except Exception as error:
                    self.fail(error)
            try:
                result = original(*args, **kwargs)
            except BaseException as error:
                drop_this_frame(error)
                if watching:
                    self._resume(watching, None, error)
                raise
            if watching:
                self._resume(watching, result, None)
            return result

        # DALI reads its own constructor with getfullargspec, which does not follow `__wrapped__`.
        if isinstance(original, FunctionType) and (inspect := sys.modules.get("inspect")):
            vars(wrapper)["__signature__"] = inspect.signature(original)
        return wrapper

    def wrap_coroutine(self, original: Callable[..., Any], hook: Callable[..., Hook]) -> Callable[..., Any]:
        """The same for a coroutine function, whose hook is resumed once it has been awaited."""

        @unseen_by_warnings
        async def wrapper(*args: Any, **kwargs: Any) -> Any:
            watching = None
            if not self.has_failed and (recorder := session.recorder()):
                try:
                    watching = next((started for started in [hook(recorder, *args, **kwargs)] for _ in started), None)
                except Exception as error:
                    self.fail(error)
            try:
                result = await original(*args, **kwargs)
            except BaseException as error:
                drop_this_frame(error)
                if watching:
                    self._resume(watching, None, error)
                raise
            if watching:
                self._resume(watching, result, None)
            return result

        return wrapper

    def _resume(self, watching: Hook, result: object, error: BaseException | None) -> None:
        try:
            watching.send((result, error))
        except StopIteration:
            pass
        except Exception as failure:
            self.fail(failure)

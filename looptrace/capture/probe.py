"""Reversible patches that watch a call and cannot break it.

A hook is a generator. It runs to its `yield` before the call, and is resumed after it:

    @probe.around("torch.utils.data.dataloader", "DataLoader.__iter__")
    def _epoch(recorder, loader):
        event = recorder.begin(...)
        result, error = yield
        event.end(error)

It may return early to ignore the call, or yield a tuple to replace the positional arguments.
The program's exceptions never pass through a hook, and a hook's never reach the program.

Where every microsecond counts, give the two `Halves` as plain functions instead.
"""

import functools
import sys
from collections.abc import Callable, Generator
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from looptrace.capture import session
from looptrace.capture.interruptions import pass_on_if_the_programs
from looptrace.capture.tracebacks import drop_this_frame

if TYPE_CHECKING:
    from looptrace.capture.recorder import Recorder

Arguments = tuple[Any, ...]
Hook = Generator[Arguments | None, tuple[Any, BaseException | None], None]
Setup = Callable[[ModuleType], Callable[[], None] | None]

_ABSENT = object()


class Halves(NamedTuple):
    before: Callable[["Recorder", Arguments, dict[str, Any]], tuple[Any, Arguments]]
    """Returns a state, or None to ignore the call, and the positional arguments to make it with."""
    after: Callable[[Any, Any, BaseException | None], object]
    """Gets that state, the result and the error."""


Watcher = Callable[..., Hook] | Halves
SomeWatcher = TypeVar("SomeWatcher", bound=Watcher)


def _halves_of(hook: Callable[..., Hook]) -> Halves:
    def before(recorder: "Recorder", args: Arguments, kwargs: dict[str, Any]) -> tuple[Hook | None, Arguments]:
        watching = hook(recorder, *args, **kwargs)
        for replacement in watching:
            return watching, replacement or args
        return None, args

    def after(watching: Hook, result: object, error: BaseException | None) -> None:
        try:  # noqa: SIM105 (`suppress` costs as much as the rest)
            watching.send((result, error))
        except StopIteration:
            pass

    return Halves(before, after)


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


class Probe:
    """The patches for one thing observed. If any of them fails, all of them turn off."""

    def __init__(self, observes: str) -> None:
        self.observes = observes
        self._failed = False
        self._setups: dict[str, list[Setup]] = {}
        self._undo: list[Callable[[], None]] = []

    def on_import(self, module_name: str) -> Callable[[Setup], Setup]:
        """Run a function once the module is there. It may return another that undoes its work."""

        def register(setup: Setup) -> Setup:
            self._setups.setdefault(module_name, []).append(setup)
            return setup

        return register

    def around(self, module_name: str, path: str) -> Callable[[SomeWatcher], SomeWatcher]:
        """Wrap the function at the dotted `path` inside a module."""

        def register(hook: SomeWatcher) -> SomeWatcher:
            *parents, name = path.split(".")

            def setup(module: ModuleType) -> Callable[[], None]:
                return self.patch(functools.reduce(getattr, parents, module), name, hook)

            self.on_import(module_name)(setup)
            return hook

        return register

    def install(self, module: ModuleType) -> None:
        try:
            for setup in self._setups.get(module.__name__, ()):
                if undo := setup(module):
                    self.keep(undo)
        except Exception as error:
            self.fail(error)

    def keep(self, undo: Callable[[], None]) -> None:
        """Have `undo` called when tracing ends."""
        self._undo.append(undo)

    def uninstall(self) -> None:
        while self._undo:
            self._undo.pop()()
        self._failed = False

    def fail(self, error: Exception) -> None:
        pass_on_if_the_programs(error)
        already_failed, self._failed = self._failed, True
        if not already_failed and (recorder := session.recorder()):
            recorder.note("probe-failed", observes=self.observes, error=f"{type(error).__name__}: {error}"[:300])

    def patch(self, owner: Any, name: str, hook: Watcher) -> Callable[[], None]:
        """Put a hook around an attribute. Returns a function that undoes it."""
        declared = vars(owner).get(name, _ABSENT)
        replacement: Any
        if isinstance(declared, staticmethod | classmethod):
            replacement = type(declared)(self.wrap(declared.__func__, hook))
        elif isinstance(owner, type) and isinstance(declared, BuiltinFunctionType):
            replacement = staticmethod(self.wrap(declared, hook))
        else:
            replacement = self.wrap(getattr(owner, name), hook)
        return replace(owner, name, replacement)

    def wrap(self, original: Callable[..., Any], hook: Watcher) -> Callable[..., Any]:
        before, after = hook if isinstance(hook, Halves) else _halves_of(hook)
        # Bound here because finalisers call wrappers while modules are being torn down.
        current_recorder, is_finalizing = session.recorder, sys.is_finalizing

        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            state = result = raised = None
            if not (self._failed or is_finalizing()) and (recorder := current_recorder()):
                try:
                    state, args = before(recorder, args, kwargs)
                except Exception as error:
                    self.fail(error)
            try:
                result = original(*args, **kwargs)
                return result
            except BaseException as error:
                raised = error
                drop_this_frame(error)
                raise
            finally:
                if state is not None:
                    try:
                        after(state, result, raised)
                    except Exception as error:
                        self.fail(error)
                del raised  # a cycle through its traceback would keep the program's frames alive

        # DALI reads its own constructor with getfullargspec, which does not follow `__wrapped__`.
        if isinstance(original, FunctionType) and (inspect := sys.modules.get("inspect")):
            vars(wrapper)["__signature__"] = inspect.signature(original)
        return wrapper

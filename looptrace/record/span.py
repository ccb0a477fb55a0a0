"""Spans that users add to their own code."""

import functools
import inspect
from collections.abc import Callable
from types import TracebackType
from typing import TYPE_CHECKING, Any, TypeVar, cast

from looptrace.format import Kind
from looptrace.record import session
from looptrace.record.compiling import compile_check
from looptrace.redaction import safe_label

if TYPE_CHECKING:
    from looptrace.record.event_writer import Event
    from looptrace.record.recorder import Recorder

Function = TypeVar("Function", bound=Callable[..., Any])

_LONGEST_NAME = 200


class span:
    """Time a block or a function under `name`, in any process or thread. Does nothing when not tracing, or
    inside code that `torch.compile` compiles."""

    __slots__ = ("_name", "_open")

    def __new__(cls, name: Any = "span") -> Any:
        if callable(name):  # a bare @span
            return cls(getattr(name, "__qualname__", "span"))(name)
        return super().__new__(cls)

    def __init__(self, name: str = "span") -> None:
        self._name = name
        self._open: dict[int, list[tuple[Recorder, Event]]] = {}  # per thread, as one span may be shared

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return span, (self._name,)

    def __enter__(self) -> None:
        if not compile_check()() and (recorder := session.recorder()):
            event = recorder.begin(Kind.SPAN, recorder.subject(name=safe_label(str(self._name))[:_LONGEST_NAME]))
            self._open.setdefault(recorder.tid(), []).append((recorder, event))

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if compile_check()():
            return
        if self._open and (current := session.recorder()) and (stack := self._open.get(current.tid())):
            recorder, event = stack.pop()
            if recorder is current:
                event.end(error)

    def __call__(self, function: Function) -> Function:
        name = self._name

        @functools.wraps(function)
        def timed(*args: Any, **kwargs: Any) -> Any:
            with span(name):
                return function(*args, **kwargs)

        @functools.wraps(function)
        async def timed_coroutine(*args: Any, **kwargs: Any) -> Any:
            with span(name):
                return await function(*args, **kwargs)

        return cast(Function, timed_coroutine if inspect.iscoroutinefunction(function) else timed)

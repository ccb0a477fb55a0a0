"""The path that every batch and element takes: a wrapper that calls a `Timing` before and after a library's function.

It keeps the promises of a hook (see probe.py) at a fraction of the cost. native/wrapper.cpp is its twin, which also
has shortcuts: for some classes of timing, C++ that does what their `begin` and `end` do for an ordinary call, to the
same `__slots__`. A shortcut leaves every other call to the Python, so a change to a timing that has one is made in
both. tests/native/test_shortcuts.py compares them.
"""

import sys
from collections.abc import Callable
from types import FunctionType
from typing import TYPE_CHECKING, Any, Protocol

from looptrace.record import session
from looptrace.record.tracebacks import drop_this_frame, unseen_by_warnings

if TYPE_CHECKING:
    from looptrace.record.probe import Probe
    from looptrace.record.recorder import Recorder

Arguments = tuple[Any, ...]
Call = tuple[Any, ...]
"""The positional arguments to make a call with, and then whatever its timing will need as it ends."""

_wrapper_types: set[type] = {FunctionType}


class Timing(Protocol):
    def begin(self, recorder: "Recorder", arguments: Arguments, /) -> Call | None:
        """None if `end` need not be called."""

    def end(self, call: Call, result: Any, error: BaseException | None, /) -> None: ...


def timed(probe: "Probe", original: Callable[..., Any], timing: Timing) -> Callable[..., Any]:
    """A function that does what `original` does. If the timing raises an exception, the probe turns itself off."""
    recorder = session.recorder()
    wrapper = ((recorder and recorder.native_wrapper) or _wrapper)(probe, original, timing)
    _wrapper_types.add(type(wrapper))
    vars(wrapper).update(__wrapped__=original, looptrace_timing=timing)
    return wrapper


def timing_of(function: object) -> Any:
    """None for anything that `timed` did not make."""
    return function.__dict__.get("looptrace_timing") if type(function) in _wrapper_types else None


def _wrapper(probe: "Probe", original: Callable[..., Any], timing: Timing) -> Callable[..., Any]:
    # Bound here because finalisers call wrappers while modules are being torn down.
    current_recorder, is_finalizing = session.recorder, sys.is_finalizing

    @unseen_by_warnings
    def wrapper(*arguments: Any, **options: Any) -> Any:
        call = None
        try:
            if not (probe.has_failed or is_finalizing()) and (recorder := current_recorder()):
                call = timing.begin(recorder, arguments)
        except Exception as failure:
            probe.fail(failure)
        try:
            result = original(*(call[0] if call else arguments), **options)
        except BaseException as error:
            drop_this_frame(error)
            if call:
                probe.attempt(timing.end, call, None, error)
            raise
        if call:
            try:
                timing.end(call, result, None)
            except Exception as failure:
                probe.fail(failure)
        return result

    return wrapper

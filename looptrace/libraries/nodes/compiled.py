"""Lets `torch.compile` make one graph of a whole loop over nodes, as it does untraced. Such a loop is not recorded.

The compiler stops at our wrappers, so each is put behind a function that leads it to the original.
"""

import functools
import sys
from collections.abc import Callable
from types import CodeType, FunctionType, ModuleType
from typing import Any

from looptrace.probes.callers import is_own_file
from looptrace.record import session
from looptrace.record.compiling import compile_check
from looptrace.record.probe import Probe, replace
from looptrace.record.tracebacks import drop_this_frame, unseen_by_warnings

_EVAL_FRAME = "torch._dynamo.eval_frame"

probe = Probe("torch.compile over torchdata.nodes")

_not_yet_skipped: list[CodeType] = []


def _bypassed_when_compiled(wrapper: Any) -> Callable[..., Any]:
    original, is_compiling = wrapper.__wrapped__, compile_check()

    @unseen_by_warnings
    def choose(*args: Any, **kwargs: Any) -> Any:
        if is_compiling():
            return original(*args, **kwargs)
        try:
            return wrapper(*args, **kwargs)
        except BaseException as error:
            drop_this_frame(error)
            raise

    _not_yet_skipped.append(choose.__code__)
    return functools.update_wrapper(choose, wrapper)


@probe.on_import("torchdata.nodes")
def _bypass_wrappers(nodes: ModuleType) -> None:
    loader, mapper = nodes.loader.LoaderIterator, nodes.map._ParallelMapperImpl
    for owner, name in ((loader, "reset"), (loader, "next"), (mapper, "reset"), (nodes.IterableWrapper, "next")):
        # The compiler already takes a wrapper in C++ for its original.
        if type(wrapper := getattr(owner, name)) is FunctionType and is_own_file(wrapper.__code__.co_filename):
            session.on_stop(replace(owner, name, _bypassed_when_compiled(wrapper)))
    if _EVAL_FRAME in sys.modules:
        _skip_frames(sys.modules[_EVAL_FRAME])


@probe.on_import(_EVAL_FRAME)
def _skip_frames(eval_frame: ModuleType) -> None:
    """Where the compiler gives up on the loop, it must not compile `choose` alone, or no call would be recorded."""
    while _not_yet_skipped:
        eval_frame.skip_code(_not_yet_skipped.pop())

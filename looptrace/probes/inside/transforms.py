"""Times the transforms of a library such as torchvision.

They are called several times a sample, and perhaps under torch.compile, so they get a lighter
wrapper than other calls do. Only the libraries' own classes are patched, and never a `forward`
that TorchScript would compile.
"""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

from looptrace.probes.inside.fetch_sampling import current
from looptrace.probes.introspection import name_of
from looptrace.record import session
from looptrace.record.compiling import compile_check
from looptrace.record.probe import replace
from looptrace.record.tracebacks import drop_this_frame, unseen_by_warnings


def timed_transform(
    function: Any, stand_in: Callable[[Any], Any] | None = None, inherited: tuple[type, str] | None = None
) -> Callable[..., Any]:
    """A function of a transform and its input, which calls `function` on both or, if that is None, the transform.

    With `stand_in`, the call is not timed, and is made on what that returns for the transform. `inherited` is a class
    and the name of a method of its bases, which is called in place of `function`.
    """
    owner, name = inherited or (None, "")
    is_compiling = compile_check()

    @unseen_by_warnings
    def timed(transform: Any, /, *args: Any, **kwargs: Any) -> Any:
        event = None
        if not is_compiling() and (fetch_sampler := current.fetch_sampler) and fetch_sampler.is_open:
            if stand_in:
                transform = stand_in(transform)
            else:
                event = fetch_sampler.begin(name_of(transform))
        try:
            if owner is not None:
                result = getattr(super(owner, transform), name)(*args, **kwargs)
            else:
                result = transform(*args, **kwargs) if function is None else function(transform, *args, **kwargs)
        except BaseException as error:
            drop_this_frame(error)
            if event:
                event.end(error)
            raise
        if event:
            event.end()
        return result

    return timed


def time_calls(owner: Any, name: str, stand_in: Callable[[Any], Any] | None = None) -> None:
    """Patch a method of a transform's class, or a function whose first argument is a transform."""
    original = getattr(owner, name)
    # An inherited method is looked up on each call, since torch.fx replaces Module.__call__ as it traces.
    inherited = None if name in vars(owner) else (owner, name)
    wrapper = functools.wraps(original)(timed_transform(original, stand_in, inherited))
    vars(wrapper)["looptrace_times_it"] = True
    session.on_stop(replace(owner, name, wrapper))


def time_classes(module: ModuleType, callable_base: type | None = None) -> None:
    """Time each class that the module defines, if it has a `__call__` of its own or gets one from `callable_base`."""
    for kind in list(vars(module).values()):
        is_its_own = isinstance(kind, type) and kind.__module__ == module.__name__
        if is_its_own and ("__call__" in vars(kind) or callable_base in kind.__bases__):
            time_calls(kind, "__call__")

"""Transforms of torchvision, Albumentations and MONAI.

They are called several times a sample, and perhaps under torch.compile, so they get a lighter
wrapper than other calls do. Only the libraries' own classes are patched, and never a `forward`
that TorchScript would compile.
"""

import functools
import sys
from collections.abc import Callable
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from looptrace.probes.inside.fetch_sampling import current
from looptrace.record.compiling import compile_check
from looptrace.record.probe import Probe, replace
from looptrace.record.tracebacks import drop_this_frame, unseen_by_warnings

probe = Probe("transforms")


_FUNCTIONS = frozenset((FunctionType, MethodType, BuiltinFunctionType, functools.partial))
_timed_kinds: set[type] = set()  # of the members of Composes, those that time themselves


def name_of(work: Any) -> str:
    if type(work) not in _FUNCTIONS:
        return type(work).__name__
    return name_of(work.func) if type(work) is functools.partial else str(getattr(work, "__name__", "function"))


def _timed(function: Any, bind: Any = None, stand_in: Callable[[Any], Any] | None = None) -> Callable[..., Any]:
    """A function of a transform and its input. It calls `function` on both, or else `bind(transform)` on the input.

    With `stand_in`, the call is not timed, and is made on what that returns for the transform.
    """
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
            result = function(transform, *args, **kwargs) if bind is None else bind(transform)(*args, **kwargs)
        except BaseException as error:
            drop_this_frame(error)
            if event:
                event.end(error)
            raise
        if event:
            event.end()
        return result

    return timed


def _patch(owner: Any, name: str, stand_in: Callable[[Any], Any] | None = None) -> None:
    original = getattr(owner, name)
    # An inherited method is looked up on each call, since torch.fx replaces Module.__call__ as it traces.
    bind = None if name in vars(owner) else lambda transform: getattr(super(owner, transform), name)
    wrapper = functools.wraps(original)(_timed(original, bind, stand_in))
    vars(wrapper)["looptrace_times_it"] = True
    probe.keep(replace(owner, name, wrapper))


_call_member = _timed(None, lambda member: member)


def _with_timed_members(compose: Any) -> Any:
    """A Compose may hold any callable. Its own loop is handed a list in which each is timed."""
    members = compose.transforms
    if type(members) not in (list, tuple) or _timed_kinds.issuperset(map(type, members)):
        return compose
    _timed_kinds.update(kind for kind in map(type, members) if hasattr(kind.__call__, "looptrace_times_it"))
    return SimpleNamespace(
        transforms=[
            member if type(member) in _timed_kinds else functools.partial(_call_member, member) for member in members
        ]
    )


@probe.on_import("torchvision.transforms.transforms")
@probe.on_import("torchvision.transforms.v2._container")
def _watch_members(module: ModuleType) -> None:
    name = "forward" if hasattr(module.Compose, "forward") else "__call__"
    if set(getattr(module.Compose, name).__code__.co_names) <= {"transforms", "len"}:  # all that a stand-in has
        _patch(module.Compose, name, _with_timed_members)


def _watch_classes(module: ModuleType) -> None:
    torch_module = getattr(sys.modules.get("torch.nn"), "Module", None)
    for kind in list(vars(module).values()):
        is_its_own = isinstance(kind, type) and kind.__module__ == module.__name__
        if is_its_own and ("__call__" in vars(kind) or torch_module in kind.__bases__):
            _patch(kind, "__call__")


for _module in (
    "torchvision.transforms.transforms",
    "torchvision.transforms.autoaugment",
    "torchvision.transforms.v2._transform",
    "albumentations.core.transforms_interface",
    "albumentations.core.composition",
):
    probe.on_import(_module)(_watch_classes)


@probe.on_import("monai.transforms.transform")
def _watch_monai(module: ModuleType) -> None:
    _patch(module, "_apply_transform")

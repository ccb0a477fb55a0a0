"""Times torchvision's transforms, and whatever else a `Compose` holds."""

import functools
import sys
from types import ModuleType, SimpleNamespace
from typing import Any

from looptrace.probes.inside.transforms import time_calls, time_classes, timed_transform
from looptrace.record.probe import Probe

probe = Probe("torchvision's transforms")

_timed_kinds: set[type] = set()  # the classes whose calls are timed already, of those seen in a Compose
_call_member = timed_transform(None)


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
        time_calls(module.Compose, name, _with_timed_members)


@probe.on_import("torchvision.transforms.transforms")
@probe.on_import("torchvision.transforms.autoaugment")
@probe.on_import("torchvision.transforms.v2._transform")
def _watch_classes(module: ModuleType) -> None:
    time_classes(module, sys.modules["torch.nn"].Module)

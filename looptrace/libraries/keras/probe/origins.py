"""Where a PyDataset was built, and where its settings can be typed."""

import inspect
import sys
from types import CodeType, FrameType, FunctionType
from typing import NamedTuple

from looptrace.probes.callers import CallSite, call_site, is_users_file
from looptrace.record.recorder import Attachments


class Origin(NamedTuple):
    site: CallSite
    passes_settings_at: tuple[str, int] | None = None
    """Its class's call to `super().__init__`, if its constructor has no way to be given the settings."""
    calls_super: bool = True


_origins = Attachments()


def _constructors(dataset: object) -> list[CodeType]:
    """Its own class's comes first."""
    declared = (vars(kind).get("__init__") for kind in type(dataset).__mro__)
    return [inspect.unwrap(each).__code__ for each in declared if type(each) is FunctionType]


def remember_origin(dataset: object) -> None:
    """Call this inside `PyDataset.__init__`."""
    constructors, inside = _constructors(dataset), list[tuple[str, int]]()
    frame: FrameType | None = sys._getframe()
    while frame:
        if frame.f_code in constructors and is_users_file(frame.f_code.co_filename):
            inside.append((frame.f_code.co_filename, frame.f_lineno))
        frame = frame.f_back
    own, site = constructors[0], call_site()
    names = own.co_varnames[: own.co_argcount + own.co_kwonlyargcount]
    takes_settings = own.co_flags & inspect.CO_VARKEYWORDS or {"workers", "use_multiprocessing"} <= set(names)
    outside = tuple(place for place in site if place not in inside)
    _origins.set(dataset, Origin(outside or site, inside[0] if inside and not takes_settings else None))


def origin_of(dataset: object) -> Origin:
    """A class that never calls `PyDataset.__init__` is known by the line that uses it."""
    origin: Origin | None = _origins.get(dataset)
    if origin is None:
        own = _constructors(dataset)[0]
        is_built = "_workers" in vars(dataset)  # as in a copy, or before tracing began
        origin = Origin(call_site(), None if is_built else (own.co_filename, own.co_firstlineno), is_built)
        _origins.set(dataset, origin)
    return origin

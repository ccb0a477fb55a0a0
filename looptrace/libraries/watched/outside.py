"""`attach --watch`: a function of the user's as a loader. Its calls are counted as they are seen."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from looptrace.attach.counting import SeenCalls, why_uncounted
from looptrace.attach.library import Call, Description, Frames, Place, Position, Role, Sighting, Stage, View

if TYPE_CHECKING:
    from looptrace.observe.stacks.objects import Heap

_LOADING_METHODS = ("__next__", "__iter__", "__call__")


class Outside(View):
    kind = "watched"

    def __init__(self, watch: Sequence[str] = ()) -> None:
        self._names = watch
        self._handles: dict[tuple[int, str], int] = {}
        self._calls: list[SeenCalls] = []

    def place(self, calls: Sequence[Call]) -> Place | None:
        found = ((name, depth) for depth, call in enumerate(calls) for name in self._names if _is_named(call, name))
        return next((Place(Role.CALLER, Stage.FETCH, {name: depth}) for name, depth in found), None)

    def sighting(self, place: Place, frames: Frames) -> Sighting:
        (name,) = place.depths
        if (frames.tid, name) not in self._handles:
            self._calls.append(SeenCalls(name.rpartition(":")[2]))
            self._handles[frames.tid, name] = len(self._calls)
        return Sighting(Stage.FETCH, self._handles[frames.tid, name])

    def describe(self, heap: "Heap", handle: int) -> Description:
        title = self._calls[handle - 1].title
        link = {"name": title, "runs_on": "caller", "width": 1, "buffer": 0, "per_batch": 1, "whole_batches": True}
        return Description({"title": title, "settings": {"batch_size": None}, "sources": [link]}, handle)

    def position(self, heap: "Heap", handle: int, description: Description, sighting: Sighting | None) -> Position:
        return self._calls[handle - 1].position(handle, sighting)

    def doubt(self, title: str, stages: Sequence[Stage]) -> str | None:
        return why_uncounted(title, stages, "looptrace run --watch")


def _is_named(call: Call, name: str) -> bool:
    """A name may begin with its module or file, before a colon or a dot. A class stands for its loading methods."""
    module = os.path.splitext(call.file)[0].replace(os.sep, ".")
    function = call.function.replace(".<locals>", "")
    owner, _, method = function.rpartition(".")
    wanted = "." + name.replace(".py:", ".").replace(":", ".")
    own = [function, *([owner] if owner and method in _LOADING_METHODS else [])]
    # Python 3.10 records no classes, so there a method is known by its own name alone.
    has_lost_its_class = not owner and wanted.endswith(f".{method}") and wanted.split(".")[-2][:1].isupper()
    return has_lost_its_class or any(f".{module}.{each}".endswith(wanted) for each in own)

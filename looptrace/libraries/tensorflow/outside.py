"""tf.data as `attach` reads it. All that its iterators know is in C++, so only the loop's calls can be seen."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from looptrace.attach.counting import SeenCalls, why_uncounted
from looptrace.attach.library import Call, Description, Frames, Place, Position, Role, Sighting, Stage, View
from looptrace.attach.library import depth_of as find
from looptrace.libraries.tensorflow import LIBRARY, TITLE

if TYPE_CHECKING:
    from looptrace.observe.stacks.objects import Heap

FACTS: dict[str, Any] = {"kind": LIBRARY.kind, "title": TITLE, "settings": {"batch_size": None}, "sources": []}

_ITERATORS = re.compile(r"/tensorflow/python/(data/ops/(iterator|dataset)_ops|distribute/input_lib)\.py$")


def call_in(calls: Sequence[Call]) -> int | None:
    """The depth of the call that asks for an element, if there is one."""
    return find(calls, _ITERATORS, "__next__", "get_next", "get_next_as_optional")


class Outside(View):
    kind = "tensorflow"
    thread_names = "tf_data_"

    def __init__(self, watch: Sequence[str] = ()) -> None:
        self._handles: dict[tuple[int, str], int] = {}
        self._calls: list[SeenCalls] = []

    def place(self, calls: Sequence[Call]) -> Place | None:
        """Each function that takes elements counts as a loader, whichever iterator it has."""
        if not (depth := call_in(calls)):
            return None
        return Place(Role.CALLER, Stage.WAITING, {" ".join(calls[depth - 1]): depth})

    def sighting(self, place: Place, frames: Frames) -> Sighting:
        (caller,) = place.depths
        if (frames.tid, caller) not in self._handles:
            self._calls.append(SeenCalls(TITLE))
            self._handles[frames.tid, caller] = len(self._calls)
        return Sighting(place.stage, self._handles[frames.tid, caller])

    def describe(self, heap: "Heap", handle: int) -> Description:
        return Description(FACTS, handle, deals_batches=False)

    def position(self, heap: "Heap", handle: int, description: Description, sighting: Sighting | None) -> Position:
        return self._calls[handle - 1].position(handle, sighting)

    def doubt(self, title: str, stages: Sequence[Stage]) -> str | None:
        return why_uncounted(title, stages, "looptrace run")

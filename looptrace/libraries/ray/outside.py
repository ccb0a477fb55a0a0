"""An iterator as `attach` reads it: the loop's wait, and Ray's own count of the batches that it has delivered."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from looptrace.attach.library import Call, Description, Frames, Place, Position, Role, Sighting, Stage, View
from looptrace.attach.library import depth_of as find
from looptrace.libraries.ray import TITLE

if TYPE_CHECKING:
    from looptrace.observe.stacks.objects import Heap, Object

_ITERATOR = re.compile(r"/ray/data/iterator\.py$")


class Outside(View):
    kind = "ray"
    handle_types = r"DataIteratorImpl|StreamSplitDataIterator|PushBasedDataIterator"

    def __init__(self, watch: Sequence[str] = ()) -> None:
        self._batch_sizes: dict[int, int | None] = {}

    def place(self, calls: Sequence[Call]) -> Place | None:
        if (depth := find(calls, _ITERATOR, "_create_iterator")) is None:
            return None
        is_starting = find(calls, _ITERATOR, "_create_batch_source") is not None
        return Place(Role.CALLER, Stage.PREPARE if is_starting else Stage.WAITING, {"iterator": depth})

    def sighting(self, place: Place, frames: Frames) -> Sighting:
        handle = frames.variable(place.depths["iterator"], "self").address
        self._batch_sizes[handle] = frames.variable(place.depths["iterator"], "batch_size").number
        return Sighting(place.stage, handle)

    def describe(self, heap: "Heap", handle: int) -> Description | None:
        iterator = heap.at(handle)
        if not (data := _data(iterator)):
            return None
        rows, batches = (_statistics(iterator).attribute(f"iter_{x}_total").number for x in ("rows", "batches"))
        size = self._batch_sizes.get(handle) or (round(rows / batches) if rows and batches else None)
        return Description({"title": TITLE, "settings": {"batch_size": size}, "sources": []}, data.address)

    def position(
        self, heap: "Heap", handle: int, description: Description, sighting: Sighting | None
    ) -> Position | None:
        """A split and a materialised dataset never start their count again, so they seem to have one long epoch."""
        iterator = heap.at(handle)
        if not (data := _data(iterator)):
            return None
        # Until an execution has made its first block, the dataset still has the last one's statistics.
        is_stale = sighting is not None and sighting.stage is Stage.PREPARE and data.attribute("_current_executor")
        delivered = 0 if is_stale else _statistics(iterator).attribute("iter_batches_total").number or 0
        return Position(None, delivered, data.address)


def _data(iterator: "Object") -> "Object":
    return iterator.attribute("_base_dataset") or iterator.attribute("_coord_actor")


def _statistics(iterator: "Object") -> "Object":
    return iterator.attribute("_iter_stats") or iterator.attribute("_base_dataset", "_cache", "_stats")

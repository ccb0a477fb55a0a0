"""The workers that a StreamingDataLoader runs itself, as `attach` reads them. Its others are a DataLoader's."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from looptrace.attach.library import Call, Crew, Description, Frames, Place, Role, Sighting, Stage
from looptrace.attach.library import depth_of as find
from looptrace.libraries.pytorch import outside as pytorch

if TYPE_CHECKING:
    from looptrace.observe.stacks.objects import Heap

_LITDATA = re.compile(r"/litdata/streaming/(dataloader|ipc_iceoryx2)\.py$")
_TORCH = re.compile(r"/torch/utils/data/dataloader\.py$")
_ITERATORS = r"_Streaming(Threaded|Iceoryx2)DataLoaderIter"


class Outside(pytorch.Outside):
    """They get no tasks. Each loads its next batch as soon as it has handed over the last."""

    thread_names = None
    handle_types = _ITERATORS

    def place(self, calls: Sequence[Call]) -> Place | None:
        for entry, role in (("_run_worker_epoch", Role.POOLED), ("_iceoryx2_worker_entry", Role.WORKER)):
            if (worker := find(calls, _LITDATA, entry)) is not None:
                return Place(role, _stage_of_worker(calls, worker), {})
        if (caller := find(calls, _LITDATA, "_next_data")) is not None and find(calls, _TORCH, "_next_data") is None:
            return Place(Role.CALLER, Stage.WAITING, {"caller": caller})
        starts = (depth for depth, call in enumerate(calls) if re.match(rf"{_ITERATORS}\.__init__", call.function))
        return None if (caller := next(starts, None)) is None else Place(Role.CALLER, Stage.PREPARE, {"caller": caller})

    def sighting(self, place: Place, frames: Frames) -> Sighting:
        return Sighting(place.stage, frames.address(place.depths.get("caller"), "self"))

    def describe(self, heap: "Heap", handle: int) -> Description | None:
        iterator = heap.at(handle)
        if not (kind := re.fullmatch(_ITERATORS, iterator.type_name)) or not (
            found := pytorch.description_of(iterator)
        ):
            return None
        found.facts["built_by"] = "litdata"
        return found if kind[1] == "Threaded" else found._replace(notes=(("workers_cannot_persist", {}),))

    def crew(self, heap: "Heap", handle: int) -> Crew:
        threads = heap.at(handle).attribute("_threads").items()
        return Crew(
            [each.attribute("_native_id").number or 0 for each in threads] or super().crew(heap, handle).workers
        )


def _stage_of_worker(calls: Sequence[Call], start: int) -> Stage:
    if find(calls, _LITDATA, "_put_item", "send", start=start) is not None:
        return Stage.IDLE
    return Stage.FETCH if find(calls, _LITDATA, "__call__", start=start) is None else Stage.COLLATE

"""A PyDataset as `attach` reads it: which of Keras's frames mean what, and the counters in its EpochIterator."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from looptrace.attach.library import Call, Description, Frames, Place, Position, Role, Sighting, Stage, View
from looptrace.attach.library import depth_of as find
from looptrace.libraries.keras import has_pool
from looptrace.libraries.tensorflow import outside as tf_data

if TYPE_CHECKING:
    from looptrace.observe.stacks.objects import Heap, Object

_TRAINER = re.compile(r"/keras/src/backend/\w+/trainer\.py$")
_ADAPTER = re.compile(r"/keras/src/trainers/data_adapters/py_dataset_adapter\.py$")
_LOOPS, _IN_ONE_THREAD = ("fit", "evaluate", "predict"), ("_finite_generator", "_infinite_generator")


class Outside(View):
    """It also stands for a tf.data pipeline that Keras iterates, since Keras counts that one's batches too."""

    kind = "keras"
    handle_types = r"(Torch|JAX|TF)EpochIterator"
    wrapper_titles = ("ConverterIterableDataset",)

    def place(self, calls: Sequence[Call]) -> Place | None:
        if (worker := find(calls, _ADAPTER, "get_index")) is not None:
            return Place(Role.POOLED, Stage.FETCH, {"worker": worker})
        loading = find(calls, _ADAPTER, *_IN_ONE_THREAD)
        loops = [depth for depth, call in enumerate(calls) if call.name in _LOOPS and _TRAINER.search(call.file)]
        if not loops:  # On the TensorFlow backend, a thread of tf.data does the loading.
            return None if loading is None else Place(Role.POOLED, Stage.FETCH, {"generator": loading})
        beneath = calls[loops[-1] :]
        if loading is not None:
            stage = Stage.FETCH
        elif find(beneath, _ADAPTER, "on_epoch_begin") is not None:
            stage = Stage.PREPARE
        elif find(beneath, _ADAPTER, "get", "on_epoch_end") is not None or tf_data.call_in(beneath) is not None:
            stage = Stage.WAITING
        else:
            return None
        ending = {"ending": loops[-1]} if find(beneath, _ADAPTER, "on_epoch_end") is not None else {}
        return Place(Role.CALLER, stage, {"loop": loops[-1], **ending})

    def sighting(self, place: Place, frames: Frames) -> Sighting:
        if "worker" in place.depths:
            return Sighting(place.stage, pool=_pool_of(frames.variable(place.depths["worker"], "uid")))
        if "generator" in place.depths:
            return Sighting(place.stage, pool=frames.address(place.depths["generator"], "self"))
        handle = frames.variable(place.depths["loop"], "epoch_iterator").address
        return Sighting(place.stage, handle, is_ending="ending" in place.depths)

    def describe(self, heap: "Heap", handle: int) -> Description | None:
        iterator = heap.at(handle)
        adapter = iterator.attribute("data_adapter")
        if adapter.type_name == "TFDatasetAdapter":
            return Description(tf_data.FACTS, _data_of(adapter), deals_batches=False)
        dataset = adapter.attribute("py_dataset")
        workers, in_processes, depth = (
            _setting(dataset, name) for name in ("workers", "use_multiprocessing", "max_queue_size")
        )
        if workers is None or in_processes is None or depth is None:
            return None
        is_pooled = has_pool(workers, bool(in_processes))
        settings = {"workers": workers, "use_multiprocessing": bool(in_processes), "max_queue_size": max(0, depth)}
        facts = {
            "title": dataset.type_name,
            "settings": settings | {"batch_size": None},
            "runs_on": "caller" if not is_pooled else "processes" if in_processes else "threads",
            "is_under_tf_data": iterator.type_name == "TFEpochIterator",
        }
        pool = _pool_of(adapter.attribute("enqueuer", "uid")) if is_pooled else adapter.address
        return Description(facts, dataset.address, deals_batches=False, pool=pool)

    def position(
        self, heap: "Heap", handle: int, description: Description, sighting: Sighting | None
    ) -> Position | None:
        iterator = heap.at(handle)
        adapter, total = iterator.attribute("data_adapter"), iterator.attribute("_num_batches").number
        if (begun := iterator.attribute("_steps_seen").number) is None:
            return None
        # The count rises before a batch is asked for, and goes back to zero before the epoch's end is dealt with.
        is_ending = bool(sighting and sighting.is_ending)
        if not begun and total and (is_ending or not (sighting or adapter.attribute("_within_epoch").number)):
            return Position(None, total, _data_of(adapter), total=total)
        is_pending = sighting is not None and sighting.stage is not Stage.PREPARE and not is_ending
        return Position(None, max(0, begun - is_pending), _data_of(adapter), total=total)


def _data_of(adapter: "Object") -> int:
    return adapter.address_of("py_dataset") or adapter.address_of("_dataset")


def _setting(dataset: "Object", name: str) -> int | None:
    return dataset.attribute(f"_{name}").number


def _pool_of(uid: "Object") -> int:
    return 0 if uid.number is None else uid.number + 1

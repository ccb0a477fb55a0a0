"""A DataLoader as `attach` reads it: which of torch's frames mean what, and the counters in its iterator."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar

from looptrace.attach.library import Call, Crew, Description, Frames, Place, Position, Role, Sighting, Stage, View
from looptrace.attach.library import depth_of as find
from looptrace.libraries import stateful
from looptrace.libraries.pytorch import LIBRARY

if TYPE_CHECKING:
    from looptrace.observe.stacks.objects import Heap, Object

_LOADER = re.compile(f"{LIBRARY.loader_files}|{stateful.LIBRARY.loader_files}")
_WRAPPERS = re.compile(r"/torch/utils/data/(dataset|_utils/fetch)\.py$")
_QUEUES = re.compile(r"/multiprocessing/(queues|connection)\.py$|/queue\.py$")
_DISTRIBUTED, _AUTOGRAD = re.compile(r"/torch/distributed/distributed_c10d\.py$"), re.compile(r"/torch/autograd/")
_ITERATOR_METHODS = ("__init__", "__next__", "_reset", "_shutdown_workers")
_STAGES = {
    "__init__": Stage.PREPARE,
    "_reset": Stage.PREPARE,
    "_next_index": Stage.SAMPLER,
    "_get_data": Stage.WAITING,
    "pin_memory": Stage.PIN,
    "_shutdown_workers": Stage.SHUTDOWN,
}
_OF_STREAMS_THAT_SHARD = ("_ex_iterable", "worker_env")  # attributes of Hugging Face's and litdata's
_ITERABLE = 1  # _DatasetKind.Iterable


class Outside(View):
    kind = "torch"
    thread_names: ClassVar[str | None] = "pt_data_worker"
    handle_types: ClassVar[str] = r"_\w*(SingleProcess|MultiProcessing)DataLoaderIter"

    def place(self, calls: Sequence[Call]) -> Place | None:
        if (worker := find(calls, _LOADER, "_worker_loop")) is not None:
            if find(calls, _LOADER, "_make_state_dict", "generate_delta", start=worker) is not None:
                return Place(Role.WORKER, Stage.COLLATE, {"worker": worker})
            fetching = _fetch_in(calls, worker)
            return Place(Role.WORKER, Stage.FETCH if fetching else Stage.IDLE, {"worker": worker, **fetching})
        if find(calls, _QUEUES, "_feed") is not None:
            return Place(Role.SENDER, Stage.IDLE, {})
        if (helper := find(calls, _LOADER, "_pin_memory_loop")) is not None:
            is_pinning = find(calls, _LOADER, "pin_memory", start=helper) is not None
            stage = Stage.PIN if is_pinning else Stage.RECEIVE if _is_receiving(calls, helper) else Stage.IDLE
            return Place(Role.HELPER, stage, {})
        if (caller := find(calls, _LOADER, *_ITERATOR_METHODS)) is None:
            return None
        fetching = _fetch_in(calls, caller)
        return Place(Role.CALLER, Stage.FETCH if fetching else _stage_in(calls, caller), {"caller": caller, **fetching})

    def sighting(self, place: Place, frames: Frames) -> Sighting:
        depths, stage = place.depths, place.stage
        handle = frames.address(depths.get("caller"), "self")
        if stage is Stage.COLLATE and (task := frames.variable(depths["worker"], "idx").number) is not None:
            return Sighting(stage, handle, task)  # It is saving its state, which `run` counts as part of collation too.
        if stage is not Stage.FETCH:
            # The watchdog is the last thing that a worker makes before it asks for work.
            is_starting = place.role is Role.WORKER and not frames.address(depths["worker"], "watchdog")
            return Sighting(Stage.STARTUP if is_starting or stage is Stage.COLLATE else stage, handle)
        fetch, task = depths["fetch"], frames.variable(depths.get("worker"), "idx").number
        keys, data = frames.variable(fetch, "possibly_batched_index"), frames.variable(fetch, "data")
        # A stream appends to `data` as it goes. Otherwise `data` is bound only once every sample has been loaded.
        is_filling = "stream" in depths and data.length is not None and data.length < (keys.length or 0)
        if data and not is_filling:
            return Sighting(Stage.COLLATE, handle, task, keys.length)
        sample = keys.number if keys.length is None else frames.variable(depths.get("sample"), "idx").number
        return Sighting(stage, handle, task, keys.length, sample, data.length)

    def describe(self, heap: "Heap", handle: int) -> Description | None:
        iterator = heap.at(handle)
        # Another library's iterator may run workers in a way of its own, with none of torch's counters.
        has_own_workers = _number(iterator, "_num_workers") and not re.fullmatch(self.handle_types, iterator.type_name)
        return None if has_own_workers and _number(iterator, "_rcvd_idx") is None else description_of(iterator)

    def position(
        self, heap: "Heap", handle: int, description: Description, sighting: Sighting | None
    ) -> Position | None:
        iterator = heap.at(handle)
        if (delivered := _number(iterator, "_num_yielded")) is None:
            return None
        # Each iterator draws a seed, and each epoch has its own iterator of the sampler. Addresses alone come again.
        epoch = _number(iterator, "_base_seed"), iterator.address_of("_sampler_iter")
        position = Position(epoch, delivered, iterator.address_of("_dataset"))
        if description.ahead and description.facts["stream"]:
            running = iterator.attribute("_workers_status").items()
            spent = frozenset(worker for worker, status in enumerate(running) if status.number == 0)
            return position._replace(task=_number(iterator, "_rcvd_idx"), spent_workers=spent)
        # Each batch that the loop takes is replaced at once, for as long as the sampler has more.
        sent = _number(iterator, "_send_idx") if description.foresees_end and delivered else None
        return position._replace(total=sent) if sent and 0 <= sent - delivered < description.ahead else position

    def crew(self, heap: "Heap", handle: int) -> Crew:
        iterator = heap.at(handle)
        workers = [_number(worker.attribute("_popen"), "pid") or 0 for worker in iterator.attribute("_workers").items()]
        return Crew(workers, list(filter(None, [_number(iterator.attribute("_pin_memory_thread"), "_native_id")])))

    def collective(self, calls: Sequence[Call]) -> str | None:
        public = (call.name for call in calls if _DISTRIBUTED.search(call.file) and not call.name.startswith("_"))
        # DistributedDataParallel averages gradients from C++, so all that shows of it is the call to backward.
        is_in_backward = bool(calls and _AUTOGRAD.search(calls[-1].file) and "backward" in calls[-1].name)
        return next(public, "backward" if is_in_backward else None)


def description_of(iterator: "Object") -> Description | None:
    workers, sampler = _number(iterator, "_num_workers"), iterator.attribute("_index_sampler")
    depth, in_order = _number(iterator, "_prefetch_factor"), _number(iterator, "_in_order")
    if workers is None or _number(iterator, "_num_yielded") is None or (workers and not depth):
        return None
    is_stream, inner = _number(iterator, "_dataset_kind") == _ITERABLE, sampler.attribute("sampler")
    is_batched = bool(_number(iterator, "_auto_collation"))
    facts = {
        "title": _title_of(dataset := iterator.attribute("_dataset")),
        "stream": is_stream,
        # Its code cannot be read from here. But a job that has several workers already relies on that.
        "shards_itself": is_stream and (workers > 1 or any(map(dataset.address_of, _OF_STREAMS_THAT_SHARD))),
        "settings": {
            "num_workers": workers,
            "prefetch_factor": depth if workers else None,
            "persistent_workers": bool(_number(iterator, "_persistent_workers")),
            "in_order": True if not workers else None if in_order is None else bool(in_order),
            "pin_memory": bool(_number(iterator, "_pin_memory")),
            "drop_last": bool(_number(iterator, "_drop_last")),
            "batch_size": _number(sampler, "batch_size") or _number(inner, "batch_size"),
        },
        "sampler": (inner if is_batched and inner else sampler).type_name,
        "own_collate": True,  # It may be torch's, but what that costs more in a worker depends on a batch's bytes.
    }
    if (ranks := _number(iterator, "_world_size") or 1) > 1:
        facts |= {"rank": _number(iterator, "_rank") or 0, "world_size": ranks}
    foresees_end = bool(workers) and not is_stream and in_order != 0
    return Description(facts, iterator.address_of("_dataset"), workers * (depth or 0), foresees_end=foresees_end)


def _number(owner: "Object", name: str) -> int | None:
    return owner.attribute(name).number


def _fetch_in(calls: Sequence[Call], start: int) -> dict[str, int]:
    """The fetcher's frame, and the outermost of torch's own that loops over a batch's indices. Empty if it has none."""
    if (fetch := find(calls, _LOADER, "fetch", start=start)) is None:
        return {}
    depth = fetch
    while depth + 1 < len(calls) and calls[depth].name != "<listcomp>" and _is_a_loop(calls[depth + 1]):
        depth += 1
    # Python 3.10 records no classes, but only a stream's fetcher calls the dataset from no loop of torch's.
    is_stream = "Iterable" in calls[fetch].function or ("." not in calls[fetch].function and depth == fetch)
    return {"fetch": fetch, "sample": depth} | ({"stream": fetch} if is_stream else {})


def _is_a_loop(call: Call) -> bool:
    """From Python 3.12 a comprehension has no frame of its own, and its variable is its function's."""
    return call.name in ("<listcomp>", "__getitems__") and _WRAPPERS.search(call.file) is not None


def _stage_in(calls: Sequence[Call], start: int) -> Stage:
    stage = Stage.OVERHEAD
    for depth in range(start, len(calls)):
        if _LOADER.search(calls[depth].file):
            stage = _STAGES.get(calls[depth].name, stage)
        elif stage is Stage.PREPARE and calls[depth].name == "start":
            return Stage.SPAWN
        if stage is Stage.WAITING:
            return Stage.RECEIVE if _is_receiving(calls, depth) else stage
        if stage in (Stage.SAMPLER, Stage.SHUTDOWN):
            break
    return stage


def _is_receiving(calls: Sequence[Call], start: int) -> bool:
    """A queue between processes first polls, and then reads the message and unpickles it."""
    depth = find(calls, _QUEUES, "get", start=start)
    if depth is None or "multiprocessing" not in calls[depth].file:
        return False
    return depth + 1 == len(calls) or calls[depth + 1].name != "poll"


def _title_of(dataset: "Object", depth: int = 0) -> str:
    """As the probe's `title_of` gives it."""
    name, inner = dataset.type_name, dataset.attribute("dataset") or dataset.attribute("_datapipe")
    if depth < 8 and inner and name == "Subset":
        return f"Subset of {_title_of(inner, depth + 1)}"
    if depth < 8 and inner and name.endswith(("IterableDatasetShard", "DataPipeSerializationWrapper")):
        return _title_of(inner, depth + 1)
    if depth < 8 and name in ("ConcatDataset", "StackDataset") and (parts := dataset.attribute("datasets").items(8)):
        titles = list(dict.fromkeys(_title_of(part, depth + 1) for part in parts))
        return f"{name} of {' and '.join(titles[:2])}{' and more' * (len(titles) > 2)}"
    return name

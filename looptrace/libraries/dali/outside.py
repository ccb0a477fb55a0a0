"""A pipeline as `attach` reads it: which of DALI's frames mean what, and the counters in its Pipeline."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from looptrace.attach.library import Call, Crew, Description, Frames, Place, Position, Role, Sighting, Stage, View
from looptrace.attach.library import depth_of as find

if TYPE_CHECKING:
    from looptrace.observe.stacks.objects import Heap, Object

_PIPELINE, _ITERATOR = re.compile(r"/nvidia/dali/pipeline\.py$"), re.compile(r"/nvidia/dali/plugin/")
_SOURCES, _WORKERS = re.compile(r"/nvidia/dali/external_source\.py$"), re.compile(r"/nvidia/dali/_multiproc/")
_CALLABLE = 0  # SourceKind.CALLABLE


class Outside(View):
    kind = "dali"
    thread_names = r"\[DALI\]"
    handle_types = r"\w*Pipe(line)?"

    def place(self, calls: Sequence[Call]) -> Place | None:
        if (worker := find(calls, _WORKERS, "worker")) is not None:
            return _in_a_worker(calls, worker)
        if find(calls, _WORKERS, "_dispatch_loop") is not None:
            return Place(Role.SENDER, Stage.IDLE, {})
        frames = {
            "iterator": find(calls, _ITERATOR, "__next__"),
            "pipeline": find(calls, _PIPELINE, "run", "outputs", "share_outputs", "schedule_run"),
            "source": find(calls, _SOURCES, "get_batch"),
        }
        if not (depths := {name: depth for name, depth in frames.items() if depth is not None}):
            return None
        stages = {
            Stage.OUTPUT: find(calls, _PIPELINE, "outputs", "share_outputs"),
            Stage.COLLECT: find(calls, _WORKERS, "receive_batch"),
            Stage.FETCH: frames["source"],
            Stage.FEED: find(calls, _PIPELINE, "_iter_setup"),
        }
        return Place(Role.CALLER, next((x for x, depth in stages.items() if depth is not None), Stage.OVERHEAD), depths)

    def sighting(self, place: Place, frames: Frames) -> Sighting:
        depths = place.depths
        if place.role is Role.WORKER:
            task, info = (
                frames.variable(depths["worker"], "scheduled"),
                frames.variable(depths.get("loop"), "sample_info"),
            )
            sample, source = info.attribute("idx_in_epoch").number, task.attribute("context_i").number
            return Sighting(place.stage, task=task.attribute("scheduled_i").number, sample=sample, source=source or 0)
        pipelines = frames.variable(depths.get("iterator"), "self").attribute("_pipes").items(1)
        pipeline = frames.variable(depths.get("pipeline"), "self") or next(iter(pipelines), None)
        return Sighting(place.stage, pipeline.address if pipeline else 0, takes_first="iterator" in depths)

    def describe(self, heap: "Heap", handle: int) -> Description | None:
        pipeline = heap.at(handle)

        def number(name: str) -> int:
            return pipeline.attribute(name).number or 0

        if not (number("_built") and number("_max_batch_size") > 0 and number("_num_threads") > 0):
            return None
        groups = [x for kind in ("parallel", "seq") for x in pipeline.attribute(f"_{kind}_input_callbacks").items()]
        sources = [_source(group) for group in groups]
        depths = (x.attribute("prefetch_queue_depth").number for x in groups if x.attribute("parallel").number)
        facts = {
            "title": "DALI pipeline",
            "executor": "dynamic" if number("_exec_dynamic") else "legacy",
            "asynchronous": bool(number("_exec_async") and number("_exec_pipelined")),
            "settings": {
                "batch_size": number("_max_batch_size"),
                "num_threads": number("_num_threads"),
                "py_num_workers": number("_py_num_workers"),
                "prefetch_queue_depth": max(1, number("_cpu_queue_size"), number("_gpu_queue_size")),
                "source_queue_depth": min(filter(None, depths), default=None),
            },
            "sources": sources,
            "operators": {},
        }
        obstacles = dict.fromkeys(("operators", "tasks"), "attached")
        note = "dali-threads", {"obstacles": obstacles, "already_built": True}
        return Description(facts, handle, deals_batches=False, feeds=True, notes=(note,))

    def position(
        self, heap: "Heap", handle: int, description: Description, sighting: Sighting | None
    ) -> Position | None:
        pipeline = heap.at(handle)
        if (asked := pipeline.attribute("_consumer_iter").number) is None:
            return None
        # The count rises as an output is asked for, and an iterator goes on to feed the pipeline before it returns.
        is_pending = sighting is not None and (sighting.stage is Stage.OUTPUT or sighting.takes_first)
        # It also counts the request that finds the epoch over, so the epoch's length is taken before that.
        left = pipeline.attribute("_last_iter").number and pipeline.attribute("_batches_to_consume").number
        epoch = pipeline.attribute("_epoch_idx").number
        return Position(epoch, max(0, asked - is_pending), handle, total=asked + left if left else None)

    def crew(self, heap: "Heap", handle: int) -> Crew:
        processes = heap.at(handle).attribute("_py_pool", "pool", "_processes").items()
        return Crew([process.attribute("_popen", "pid").number or 0 for process in processes])


def _in_a_worker(calls: Sequence[Call], worker: int) -> Place:
    called = calls[worker + 1].name if worker + 1 < len(calls) else None
    if called != "__call__":
        return Place(Role.WORKER, Stage.STARTUP if called == "__init__" else Stage.IDLE, {"worker": worker})
    # From Python 3.12 a comprehension has no frame of its own.
    loop = worker + 1 + (worker + 2 < len(calls) and calls[worker + 2].name == "<listcomp>")
    return Place(Role.WORKER, Stage.FETCH, {"worker": worker, "loop": loop})


def _source(group: "Object") -> dict[str, Any]:
    source = group.attribute("source_desc", "source")
    is_function = source.type_name in ("function", "method", "generator", "")
    return {
        "name": "external_source" if is_function else source.type_name,
        "stateful": group.attribute("source_desc", "kind", "_value_").number not in (_CALLABLE, None),
        "per_batch": bool(group.attribute("batch").number),
        "parallel": bool(group.attribute("parallel").number),
    }

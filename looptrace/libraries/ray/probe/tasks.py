"""A worker's side: the time that each block takes, and each fused step's part of it."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from looptrace.format import UNKNOWN, Kind
from looptrace.libraries.ray.probe import mark_of
from looptrace.probes.batch_sizes import rows_in
from looptrace.probes.failures import note_failure
from looptrace.probes.introspection import attributes
from looptrace.probes.loop import note_ready
from looptrace.record import session
from looptrace.record.event_writer import Event
from looptrace.record.probe import Hook, Probe
from looptrace.record.recorder import Recorder
from looptrace.record.tracebacks import drop_this_frame, unseen_by_warnings

TRANSFORMER = "ray.data._internal.execution.operators.map_transformer"

probe = Probe("Ray Data's tasks")

_WORTH_AN_EVENT = 0.05  # of a step's time, on other threads


class _Worker:
    """This process. An actor calls the user's object on a thread of its own, while the task's thread sleeps."""

    def __init__(self, recorder: Recorder) -> None:
        recorder.note("shared", name="Ray worker")
        note_ready(recorder)
        self._recorder, self._lock = recorder, threading.Lock()
        self._counters: dict[int, tuple[int, int]] = {}
        self.open_blocks: set[int] = set()

    def used_by_callers(self) -> tuple[int, int]:
        """The CPU time of those threads since this was last asked, and their time waiting for a core."""
        cpu = queued = 0
        with self._lock:
            for tid in _calling_threads():
                if tid not in self._counters:
                    self._recorder.note("ray-caller", tid=tid)
                before, now = self._counters.get(tid, (0, 0)), _scheduled(tid)
                self._counters[tid] = now
                cpu, queued = cpu + max(0, now[0] - before[0]), queued + max(0, now[1] - before[1])
        return cpu, queued


def _calling_threads() -> list[int]:
    context = attributes(getattr(sys.modules["ray.data"], "_map_actor_context", None))
    pools = (attributes(each).get("thread_pool_executor") for each in context.get("udf_instances", {}).values())
    threads = [thread for pool in pools for thread in attributes(pool).get("_threads", ())]
    return [each.native_id for each in (*threads, context.get("udf_map_asyncio_thread")) if each and each.native_id]


def _scheduled(tid: int) -> tuple[int, int]:
    try:
        with open(f"/proc/self/task/{tid}/schedstat", "rb") as file:
            cpu, queued, _ = map(int, file.read().split())
    except (OSError, ValueError):
        return 0, 0
    return cpu, queued


def _worker(recorder: Recorder) -> _Worker:
    if "ray_worker" not in recorder.shared:
        recorder.shared["ray_worker"] = _Worker(recorder)
    worker: _Worker = recorder.shared["ray_worker"]
    return worker


class _Task:
    """Its transforms pull blocks from each other, so only one runs at a time. Each such turn is an event."""

    def __init__(self, recorder: Recorder, context: Any) -> None:
        self._recorder, self._worker = recorder, _worker(recorder)
        self._subject = recorder.subject(name="block", stage=str(mark_of(context.op_name)))
        self._key = mark_of(sys.modules["ray"].get_runtime_context().get_task_id())
        self._running: list[int] = []
        self._turn: tuple[Event, int] | None = None

    def time_block(self, recorder: Recorder) -> Hook:
        event = recorder.begin(Kind.FETCH, self._subject, UNKNOWN, self._key)
        self._worker.open_blocks.add(event.tid)
        block, error = yield None
        self._worker.open_blocks.discard(event.tid)
        event.end(error, 0 if error else _rows(block))
        is_wrapped = type(error).__name__ == "UserCodeException"
        note_failure(recorder, error.__cause__ if error and is_wrapped else error)

    def time_transform(self, number: int) -> Callable[[Recorder], Hook]:
        def hook(_: Recorder) -> Hook:
            self._end_turn(0)
            self._running.append(number)
            self._begin_turn()
            block, error = yield None
            self._end_turn(0 if error else _rows(block))
            self._running.pop()
            self._begin_turn()

        return hook

    def _begin_turn(self) -> None:
        if self._running:
            recorder = self._recorder
            subject = recorder.subject(name="step", source=self._running[-1])
            self._turn = recorder.begin(Kind.STREAM_STAGE, subject, UNKNOWN, UNKNOWN, recorder.tid()), _others_cpu()

    def _end_turn(self, rows: int) -> None:
        """What other threads did for the turn follows it as an event with the same start, and their CPU time."""
        if self._turn is None:
            return
        (event, before), self._turn = self._turn, None
        start, end = event.started[0], event.end(None, rows)[0]
        cpu, queued = self._worker.used_by_callers()
        if len(self._worker.open_blocks) == 1:  # so any other thread, such as one of Arrow's, worked for this block
            cpu = max(cpu, _others_cpu() - before)
        if cpu + queued > _WORTH_AN_EVENT * (end - start):
            until = end, end - start, queued
            self._recorder.add(Kind.THREAD, self._subject, UNKNOWN, UNKNOWN, (start, 0, 0), until, cpu)


def _others_cpu() -> int:
    return time.process_time_ns() - time.thread_time_ns()


def _rows(block: object) -> int:
    return max(0, min(rows_in(block), 2**31 - 1))


class _Timed:
    """An iterator of blocks."""

    def __init__(self, blocks: Iterator[Any], hook: Callable[[Recorder], Hook]) -> None:
        self._take = probe.wrap(blocks.__next__, hook)

    def __iter__(self) -> "_Timed":
        return self

    @unseen_by_warnings
    def __next__(self) -> Any:
        try:
            return self._take()
        except BaseException as error:
            drop_this_frame(error)
            raise


@probe.instead_of(TRANSFORMER, "MapTransformer.apply_transform")
def _run_a_task(original: Callable[..., Any]) -> Callable[..., Any]:
    def wrapper(transformer: Any, input_blocks: Any, ctx: Any, *arguments: Any, **options: Any) -> Any:
        try:
            blocks = [original(transformer, input_blocks, ctx, *arguments, **options)]
        except BaseException as error:
            drop_this_frame(error)
            raise
        if not probe.has_failed and (recorder := session.recorder()):
            probe.attempt(_follow, recorder, ctx, options.get("clock"), blocks)
        return blocks[0]

    return wrapper


def _follow(recorder: Recorder, context: Any, clock: Any, blocks: list[Any]) -> None:
    """Replaces the one item of `blocks`. A limit on rows runs a whole transformer as one transform of another."""
    if recorder.tid() in _worker(recorder).open_blocks:
        return
    task, timers = _Task(recorder, context), clock._timers
    numbers = [step.stage_idx for step in clock._steps]
    for timer, number, before in zip(timers[1:], numbers[1:], numbers, strict=False):
        if number != before:
            timer._upstream = _Timed(timer._upstream, task.time_transform(before))
    blocks[0] = _Timed(_Timed(blocks[0], task.time_transform(numbers[-1])), task.time_block)


@probe.around(TRANSFORMER, "MapTransformer.init")
def _construct(recorder: Recorder, _: object) -> Hook:
    """In an actor, this builds the user's object."""
    _worker(recorder)
    event = recorder.begin(Kind.WORKER_INIT, recorder.subject(name="__init__"))
    _result, error = yield None
    event.end(error)

"""What the DALI probe remembers about a pipeline.

A batch has two addresses. The pipeline counts batches as it feeds them, in the epochs of its sources.
The loop counts them as it gets them, in its own epochs, which an iterator's `size` may define.
Waits carry both, and everything else only the first.
"""

import sys
from collections import deque
from typing import Any

from looptrace.format import UNKNOWN, Kind
from looptrace.libraries.dali import NUM_THREADS, PREFETCH_QUEUE_DEPTH, PY_NUM_WORKERS, SOURCE_QUEUE_DEPTH
from looptrace.libraries.dali.probe import graph
from looptrace.probes.callers import call_site
from looptrace.probes.loop import Loader, Loop
from looptrace.record.event_writer import Event
from looptrace.record.probe import Probe
from looptrace.record.recorder import Attachments, Recorder

MODULE = "nvidia.dali"
TITLE = "DALI pipeline"

probe = Probe("DALI's pipelines")
built_at = Attachments()


class Feed:
    """One pipeline, from the moment that its graph is known."""

    def __init__(self, recorder: Recorder, pipeline: Any) -> None:
        groups = [*(pipeline._parallel_input_callbacks or ()), *(pipeline._seq_input_callbacks or ())]
        self.loader = Loader(recorder, built_at.get(pipeline) or call_site(), **_description(pipeline, groups))
        self.loop = Loop(recorder, self.loader)
        self.sources = [recorder.subject(loader=self.loader.key, source=number) for number in range(len(groups))]
        self.serial_sources = {id(group): self.sources[n] for n, group in enumerate(groups) if not group.parallel}
        self.feed_epoch, self.feed_batch = pipeline._epoch_idx, 0
        self.in_flight = deque([UNKNOWN] * pipeline._batches_to_consume)
        self.taken = UNKNOWN
        self.epoch = self.batch = 0
        self.is_fed_by_hand = False
        self.taken_at: tuple[object, int] = (None, 0)  # the code and line that took the first batch
        self.is_busy = False  # inside a call that the loop made; DALI's calls to itself are not waits
        self.unnamed_threads: set[int] = set()
        self.threads_before_running: set[int] | None = None
        if pipeline._py_pool is not None:
            recorder.note("unreached-workers", loader=self.loader.key, pids=pipeline._py_pool.pids())
            recorder.attached.set(pipeline._py_pool, self)

    def enter(self, kind: Kind) -> Event:
        self.is_busy = True
        return self.loop.enter(kind, self.epoch, self.batch)

    def leave(self, event: Event, error: BaseException | None) -> None:
        self.is_busy = False
        self.loop.leave(event, error)

    def finish_wait(self, event: Event, error: BaseException | None, samples: int) -> None:
        if error is None:
            self.is_busy = False
            event.set_value(self.taken)
            self.loop.deliver(event, self.epoch, self.batch, samples)
            self.batch += 1
        else:
            self.leave(event, error)
            if isinstance(error, StopIteration):
                self.end_epoch()

    def end_epoch(self) -> None:
        if self.batch:
            self.epoch, self.batch = self.epoch + 1, 0
            self.loop.forget_step()


def feed_for(recorder: Recorder, pipeline: Any) -> Feed:
    feed: Feed | None = recorder.attached.get(pipeline)
    if feed is None:
        feed = Feed(recorder, pipeline)
        recorder.attached.set(pipeline, feed)
    return feed


def _description(pipeline: Any, groups: list[Any]) -> dict[str, Any]:
    depths = [group.prefetch_queue_depth for group in groups if group.parallel]
    return {
        "kind": "dali",
        "title": TITLE,
        "version": str(sys.modules[MODULE].__version__),
        "start_method": pipeline._py_start_method if depths else None,
        "executor": "dynamic" if getattr(pipeline, "_exec_dynamic", False) else "legacy",
        "asynchronous": bool(pipeline._exec_async and pipeline._exec_pipelined),
        "settings": {
            "batch_size": int(pipeline.max_batch_size),
            NUM_THREADS.name: int(pipeline.num_threads),
            PY_NUM_WORKERS.name: int(pipeline._py_num_workers),
            PREFETCH_QUEUE_DEPTH.name: int(max(pipeline._cpu_queue_size, pipeline._gpu_queue_size)),
            SOURCE_QUEUE_DEPTH.name: int(min(depths)) if depths else None,
        },
        "sources": [_describe_source(group) for group in groups],
        **graph.describe(pipeline._ops or []),
    }


def _describe_source(group: Any) -> dict[str, Any]:
    source = group.source_desc.source
    is_function = type(source).__name__ in ("function", "method", "generator")
    return {
        "name": source.__name__ if is_function else type(source).__name__,
        "stateful": group.source_desc.kind.name != "CALLABLE",
        "per_batch": bool(group.batch),
        "parallel": bool(group.parallel),
    }

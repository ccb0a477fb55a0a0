"""The Python that DALI calls: external sources, in workers or in the loop's thread, and python_function."""

import sys
from collections.abc import Callable
from time import monotonic_ns
from types import ModuleType
from typing import Any

from looptrace.format import UNKNOWN, Block, Kind
from looptrace.libraries.dali.probe.state import MODULE, Feed, probe
from looptrace.probes.inside.fetch_sampling import sampler_for
from looptrace.probes.loop import allowed_cores
from looptrace.probes.processes import WORKER_SETUPS
from looptrace.record.clock import family_cpu
from looptrace.record.probe import Hook
from looptrace.record.recorder import Recorder


def _set_up_worker(recorder: Recorder, process: Any, loader: str, epoch: int) -> None:
    recorder.shared["dali_loader"] = loader


WORKER_SETUPS["nvidia.dali._multiproc.worker"] = _set_up_worker


@probe.around(MODULE, "_multiproc.worker.WorkerContext.__init__")
def _worker_ready(recorder: Recorder, *_: object) -> Hook:
    yield None
    recorder.note("ready", time=monotonic_ns(), cores=allowed_cores())


# In a worker, a batch is known by the number that its source's queue gave it.
@probe.around(MODULE, "_multiproc.worker.CallableSource.__call__")
@probe.around(MODULE, "_multiproc.worker.IterableSource.__call__")
def _call_in_worker(recorder: Recorder, source: Any, scheduled: Any) -> Hook:
    if "dali_loader" not in recorder.shared:
        return
    subject = recorder.subject(loader=recorder.shared["dali_loader"], source=scheduled.context_i)
    task = scheduled.task
    infos, is_timed = task.sample_range, recorder.budget.times_next_fetch(subject)
    if infos is None or not is_timed:
        block = recorder.sample_block(0)
    else:
        first = infos.sample_start + infos.slice_start
        block = recorder.sample_block(len(infos), range(first, first + len(infos)))
        block.items, task.sample_range = infos, block
    process_cpu = family_cpu()
    event = recorder.begin(Kind.FETCH, subject, UNKNOWN, scheduled.scheduled_i, block.position)
    fetch_sampler = sampler_for(recorder, subject)
    fetch_sampler.open(block, is_timed)
    _, error = yield None
    fetch_sampler.close()
    task.sample_range = infos
    event.end(error, 0 if error else UNKNOWN if infos is None else len(infos))
    block.write(Block.PROCESS_CPU, family_cpu() - process_cpu)


@probe.around(MODULE, "_multiproc.worker.SharedBatchDispatcher._serialize_done_task")
def _serialize(recorder: Recorder, dispatcher: Any, done: Any) -> Hook:
    if loader := recorder.shared.get("dali_loader"):
        subject = recorder.subject(loader=loader, source=done.context_i)
        event = recorder.begin(Kind.SERIALIZE, subject, UNKNOWN, done.scheduled_i)
        message, error = yield None
        event.set_value(0 if error else message.offset + message.num_bytes)
        event.end(error)


@probe.around(MODULE, "_multiproc.pool.WorkerPool._distribute")
def _dispatch(recorder: Recorder, pool: Any, source: int, number: int, *_: object) -> Hook:
    if feed := recorder.attached.get(pool):
        batch = number - pool.contexts[source].epoch_start
        event = recorder.begin(Kind.DISPATCH, feed.sources[source], feed.feed_epoch, batch, number)
        _result, error = yield None
        event.end(error)


@probe.around(MODULE, "_multiproc.pool.WorkerPool.receive_batch")
def _collect(recorder: Recorder, pool: Any, source: int) -> Hook:
    if feed := recorder.attached.get(pool):
        context = pool.contexts[source]
        number = context.task_queue[0]
        batch = UNKNOWN if context.is_stale(number) else feed.feed_batch
        event = recorder.begin(Kind.COLLECT, feed.sources[source], feed.feed_epoch, batch, number)
        _, error = yield None
        event.end(error)


def _call_in_loop(recorder: Recorder, group: Any, pipeline: Any, batch_size: int, *_: object) -> Hook:
    feed: Feed | None = recorder.attached.get(pipeline)
    if feed is None or id(group) not in feed.serial_sources:
        return
    subject = feed.serial_sources[id(group)]
    is_timed = recorder.budget.times_next_fetch(subject)
    if group.batch or not is_timed:
        block = recorder.sample_block(0)
    else:
        first = group.current_sample
        block = recorder.sample_block(batch_size, range(first, first + batch_size))
        make_arguments = group.callback_args

        def stamp_and_make_arguments(*args: object) -> object:  # DALI calls this just before each sample
            block.stamp()
            return make_arguments(*args)

        group.callback_args = stamp_and_make_arguments
    event = recorder.begin(Kind.FETCH, subject, feed.feed_epoch, feed.feed_batch, block.position)
    fetch_sampler = sampler_for(recorder, subject)
    fetch_sampler.open(block, is_timed)
    _result, error = yield None
    if block.size:
        del group.callback_args
        if error is None:
            block.stamp()
    fetch_sampler.close()
    event.end(error, 0 if error else UNKNOWN if group.batch else batch_size)


@probe.on_import(MODULE)
def _watch_serial_sources(_: ModuleType) -> Callable[[], None]:
    groups = sys.modules["nvidia.dali.external_source"]._ExternalSourceGroup
    return probe.patch(groups, "get_batch", _call_in_loop)


@probe.around(MODULE, "ops.PythonFunction.function_wrapper_per_sample")
@probe.around(MODULE, "ops.PythonFunction.function_wrapper_batch")
def _python_function(recorder: Recorder, pipeline: Any, function: Any, *_: object) -> Hook:
    name = function.__name__ if type(function).__name__ in ("function", "method") else type(function).__name__
    event = recorder.begin(Kind.PYTHON_FUNCTION, recorder.subject(name=name))
    _result, error = yield None
    event.end(error)

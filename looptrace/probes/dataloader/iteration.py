"""The loop's side of a DataLoader: epochs, waits, the sampler and dispatch."""

import inspect
import sys
from typing import Any

from looptrace.capture.probe import Hook
from looptrace.capture.recorder import Recorder
from looptrace.format import UNKNOWN, Kind
from looptrace.probes.dataloader.handoff import watch_receipts
from looptrace.probes.dataloader.state import (
    MODULE,
    Iteration,
    built_at,
    loader_for,
    loader_of_running,
    probe,
)
from looptrace.probes.loop import Loader, call_site
from looptrace.probes.processes import Hiring

_SAMPLER, _WAIT = Kind.SAMPLER, Kind.WAIT


@probe.around(MODULE, "DataLoader.__init__")
def _construct(recorder: Recorder, dataloader: Any, *_: object, **__: object) -> Hook:
    built_at.set(dataloader, call_site())
    yield None


@probe.around(MODULE, "DataLoader.__iter__")
def _begin_epoch(recorder: Recorder, dataloader: Any) -> Hook:
    loader = loader_for(recorder, dataloader)
    epoch = loader.epochs_begun
    loader.epochs_begun += 1
    if dataloader._iterator is not None:  # persistent workers
        iteration = recorder.attached.get(dataloader._iterator) or _adopt(recorder, dataloader._iterator, loader)
        iteration.epoch = epoch
        iteration.loop.forget_step()
    event = recorder.begin(Kind.PREPARE, loader.subject, epoch)
    outer = getattr(recorder.local, "hiring", None)
    recorder.local.hiring = Hiring(loader.key, epoch, sys.modules[MODULE]._utils.worker._worker_loop, _worker_id)
    _, error = yield None
    recorder.local.hiring = outer
    event.end(error)


def _worker_id(process: Any) -> int:
    return int(inspect.signature(process._target).bind(*process._args).arguments["worker_id"])


@probe.around(MODULE, "_SingleProcessDataLoaderIter.__init__")
@probe.around(MODULE, "_MultiProcessingDataLoaderIter.__init__")
def _new_iterator(recorder: Recorder, iterator: Any, loader: Any) -> Hook:
    owner = loader_for(recorder, loader)
    owner.epochs_begun = owner.epochs_begun or 1  # a subclass may bypass DataLoader.__iter__
    recorder.attached.set(iterator, Iteration(recorder, owner))
    yield None


def _adopt(recorder: Recorder, iterator: Any, loader: Loader) -> Iteration:
    """Take on an iterator from before tracing began. Its workers, if it has any, are out of reach."""
    iteration = Iteration(recorder, loader)
    recorder.attached.set(iterator, iteration)
    if iterator._num_workers:
        recorder.note("unreached-workers", loader=loader.key, pids=[worker.pid for worker in iterator._workers])
        watch_receipts(recorder, iterator, iteration)
    return iteration


@probe.around(MODULE, "_BaseDataLoaderIter.__next__")
def _wait(recorder: Recorder, iterator: Any) -> Hook:
    iteration: Iteration = recorder.attached.get(iterator) or _adopt(
        recorder, iterator, loader_of_running(recorder, iterator)
    )
    loop, epoch = iteration.loop, iteration.epoch
    if iterator._num_workers:
        in_order = getattr(iterator, "_in_order", True)
        event = loop.enter(_WAIT, epoch, iterator._rcvd_idx if in_order else UNKNOWN)
        _, error = yield None
        batch = iterator._rcvd_idx - 1 if in_order else iteration.last_taken
    else:
        local = recorder.local
        batch = iteration.producer.batch = iterator._num_yielded
        event = loop.enter(_WAIT, epoch, batch)
        outer, local.producer = getattr(local, "producer", None), iteration.producer
        _, error = yield None
        local.producer = outer
    if error is None:
        loop.deliver(event, epoch, batch, UNKNOWN)  # the fetch knows the size
    else:
        loop.leave(event, error)


@probe.around(MODULE, "_BaseDataLoaderIter._next_index")
def _sample(recorder: Recorder, iterator: Any) -> Hook:
    if iteration := recorder.attached.get(iterator):
        batch = iterator._send_idx if iterator._num_workers else iterator._num_yielded
        event = recorder.begin(_SAMPLER, iteration.loader.subject, iteration.epoch, batch)
        keys, error = yield None
        is_batch = iterator._auto_collation
        event.end(error, (len(keys) if type(keys) in (list, tuple) else UNKNOWN) if is_batch else 1)


@probe.around(MODULE, "_MultiProcessingDataLoaderIter._reset")
def _reset(recorder: Recorder, iterator: Any, loader: Any, first_iter: bool = False) -> Hook:
    if first_iter and (iteration := recorder.attached.get(iterator)):
        watch_receipts(recorder, iterator, iteration)
    yield None


@probe.around(MODULE, "_MultiProcessingDataLoaderIter._try_put_index")
def _dispatch(recorder: Recorder, iterator: Any) -> Hook:
    if iteration := recorder.attached.get(iterator):
        # Persistent workers' leftovers from the last epoch have all been drained by now.
        iteration.receiving_epoch = iteration.epoch
        batch, since = iterator._send_idx, recorder.clock().read()
        yield None
        if iterator._send_idx > batch:
            worker_id = iterator._task_info[batch][0]
            recorder.add(Kind.DISPATCH, iteration.loader.subject, iteration.epoch, batch, since, value=worker_id)


@probe.around(MODULE, "_MultiProcessingDataLoaderIter._get_data")
def _take(recorder: Recorder, iterator: Any) -> Hook:
    if not getattr(iterator, "_in_order", True) and (iteration := recorder.attached.get(iterator)):
        message, error = yield None
        if error is None and isinstance(message[0], int):
            iteration.last_taken = message[0]


@probe.around(MODULE, "_MultiProcessingDataLoaderIter._shutdown_workers")
def _shut_down(recorder: Recorder, iterator: Any) -> Hook:
    iteration = recorder.attached.get(iterator)
    if iteration and not getattr(iterator, "_shutdown", True):
        event = recorder.begin(Kind.SHUTDOWN, iteration.loader.subject, iteration.epoch)
        _, error = yield None
        event.end(error)

"""The loop asking for a batch, the sampler choosing one, and a worker being asked for it.

These timings have shortcuts in ../native/waiting.cpp.
"""

from typing import Any

from looptrace.format import UNKNOWN, Kind
from looptrace.libraries.pytorch.probe.frameworks import PLAIN_SEQUENCES
from looptrace.libraries.pytorch.probe.handoff import watch_receipts
from looptrace.libraries.pytorch.probe.state import MODULE, Iteration, loader_of_running, probe
from looptrace.probes.loop import Loader
from looptrace.probes.totals import MOST_IN_FLIGHT
from looptrace.probes.wrappers import is_a_wrapper
from looptrace.record.recorder import Recorder
from looptrace.record.timing import Arguments, Call

_DISPATCH, _SAMPLER, _WAIT = Kind.DISPATCH, Kind.SAMPLER, Kind.WAIT


def adopt(recorder: Recorder, iterator: Any, loader: Loader) -> Iteration:
    """Take on an iterator from before tracing began. Its workers, if it has any, are out of reach."""
    iteration = Iteration(recorder, loader, iterator._auto_collation, iterator._index_sampler)
    recorder.attached.set(iterator, iteration)
    if iterator._num_workers:
        recorder.note("unreached-workers", loader=loader.key, pids=[worker.pid for worker in iterator._workers])
        watch_receipts(recorder, iterator, iteration)
    return iteration


class Waiting:
    def begin(self, recorder: Recorder, arguments: Arguments) -> Call | None:
        (iterator,) = arguments
        if is_a_wrapper(iterator._dataset):
            return None
        iteration: Iteration = recorder.attached.get(iterator) or adopt(
            recorder, iterator, loader_of_running(recorder, iterator)
        )
        if iterator._num_workers:  # Which batch it gets is known only as it ends.
            batch = iterator._rcvd_idx if getattr(iterator, "_in_order", True) else UNKNOWN
            return arguments, iteration, iteration.enter(_WAIT, iteration.epoch, batch), None, None
        local, producer, batch = recorder.local, iteration.producer, iterator._num_yielded
        outer, local.producer = local.producer, producer
        # torch does not count a batch that raised, and the loop may go on after one.
        producer.batch = batch = batch if batch > producer.batch else producer.batch + 1
        return arguments, iteration, iteration.enter(_WAIT, iteration.epoch, batch), batch, outer

    def end(self, call: Call, data: Any, error: BaseException | None) -> None:
        (iterator,), iteration, event, batch, outer = call
        if batch is not None:
            iteration.recorder.local.producer = outer
        if error is not None:
            iteration.leave(event, error)
            return
        if batch is None:
            batch = iterator._rcvd_idx - 1 if getattr(iterator, "_in_order", True) else iteration.last_taken
            event.set_batch(batch)
        samples = iteration.count_rows(data) if iteration.count_rows else UNKNOWN
        if batch >= iteration.retention.due:
            iteration.retention.check(iteration.recorder, iteration.loader.key, iteration.epoch, batch, data)
        iteration.deliver(event, iteration.epoch, batch, samples, data)


class Sampling:
    def begin(self, recorder: Recorder, arguments: Arguments) -> Call | None:
        (iterator,) = arguments
        if not (iteration := recorder.attached.get(iterator)):
            return None
        batch = iterator._send_idx if iterator._num_workers else iteration.producer.batch
        return arguments, iteration, recorder.begin(_SAMPLER, iteration.producer.subject, iteration.epoch, batch), batch

    def end(self, call: Call, keys: Any, error: BaseException | None) -> None:
        _, iteration, event, batch = call
        if error is not None:
            event.end(error, UNKNOWN)
            return
        size = (len(keys) if type(keys) in PLAIN_SEQUENCES else UNKNOWN) if iteration.samples_batches else 1
        event.end(None, size)
        iteration.sampled_sizes[batch % MOST_IN_FLIGHT] = size


class Dispatching:
    def begin(self, recorder: Recorder, arguments: Arguments) -> Call | None:
        (iterator,) = arguments
        if not (iteration := recorder.attached.get(iterator)):
            return None
        # Persistent workers' leftovers from the last epoch have all been drained by now.
        iteration.receiving_epoch = iteration.epoch
        return arguments, iteration, iterator._send_idx, recorder.now()

    def end(self, call: Call, _: object, __: BaseException | None) -> None:
        (iterator,), iteration, batch, since = call
        if iterator._send_idx > batch:
            recorder, worker_id = iteration.recorder, iterator._task_info[batch][0]
            recorder.add(_DISPATCH, iteration.loader.subject, iteration.epoch, batch, since, recorder.now(), worker_id)


probe.time_on_import(MODULE, "_BaseDataLoaderIter.__next__", Waiting())
probe.time_on_import(MODULE, "_BaseDataLoaderIter._next_index", Sampling())

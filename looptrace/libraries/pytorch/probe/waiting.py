"""The loop asking for a batch, and the sampler choosing one."""

from collections.abc import Callable
from typing import Any

from looptrace.format import UNKNOWN, Kind
from looptrace.libraries.pytorch.probe.frameworks import PLAIN_SEQUENCES
from looptrace.libraries.pytorch.probe.handoff import watch_receipts
from looptrace.libraries.pytorch.probe.state import MODULE, Iteration, loader_of_running, probe
from looptrace.probes.loop import Loader
from looptrace.probes.totals import MOST_IN_FLIGHT
from looptrace.record import session
from looptrace.record.recorder import Recorder
from looptrace.record.tracebacks import drop_this_frame

_SAMPLER, _WAIT = Kind.SAMPLER, Kind.WAIT


def adopt(recorder: Recorder, iterator: Any, loader: Loader) -> Iteration:
    """Take on an iterator from before tracing began. Its workers, if it has any, are out of reach."""
    iteration = Iteration(recorder, loader, iterator._auto_collation, iterator._index_sampler)
    recorder.attached.set(iterator, iteration)
    if iterator._num_workers:
        recorder.note("unreached-workers", loader=loader.key, pids=[worker.pid for worker in iterator._workers])
        watch_receipts(recorder, iterator, iteration)
    return iteration


@probe.instead_of(MODULE, "_BaseDataLoaderIter.__next__")
def _time_waits(original: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def wait(iterator: Any) -> Any:
        event = None
        try:
            if not probe.has_failed and (recorder := session.recorder()):
                iteration: Iteration = recorder.attached.get(iterator) or adopt(
                    recorder, iterator, loader_of_running(recorder, iterator)
                )
                local, outer = recorder.local, recorder.local.producer
                if has_workers := iterator._num_workers:
                    in_order = getattr(iterator, "_in_order", True)
                    batch = iterator._rcvd_idx if in_order else UNKNOWN
                else:
                    local.producer = producer = iteration.producer
                    # torch does not count a batch that raised, and the loop may go on after one.
                    batch = iterator._num_yielded
                    producer.batch = batch = batch if batch > producer.batch else producer.batch + 1
                event = iteration.enter(_WAIT, iteration.epoch, batch)
        except Exception as failure:
            probe.fail(failure)
        try:
            data = original(iterator)
        except BaseException as error:
            drop_this_frame(error)
            if event:
                local.producer = outer
                probe.attempt(iteration.leave, event, error)
            raise
        if event:
            try:
                local.producer = outer
                if has_workers:
                    event.set_batch(batch := iterator._rcvd_idx - 1 if in_order else iteration.last_taken)
                samples = iteration.count_rows(data) if iteration.count_rows else UNKNOWN
                if batch >= iteration.retention.due:
                    iteration.retention.check(iteration.recorder, iteration.loader.key, iteration.epoch, batch, data)
                iteration.deliver(event, iteration.epoch, batch, samples, data)
            except Exception as failure:
                probe.fail(failure)
        return data

    return wait


@probe.instead_of(MODULE, "_BaseDataLoaderIter._next_index")
def _time_sampling(original: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def sample(iterator: Any) -> Any:
        event = None
        try:
            if (
                not probe.has_failed
                and (recorder := session.recorder())
                and (iteration := recorder.attached.get(iterator))
            ):
                batch = iterator._send_idx if iterator._num_workers else iteration.producer.batch
                event = recorder.begin(_SAMPLER, iteration.producer.subject, iteration.epoch, batch)
        except Exception as failure:
            probe.fail(failure)
        try:
            keys = original(iterator)
        except BaseException as error:
            drop_this_frame(error)
            if event:
                event.end(error, UNKNOWN)
            raise
        if event:
            size = (len(keys) if type(keys) in PLAIN_SEQUENCES else UNKNOWN) if iteration.samples_batches else 1
            event.end(None, size)
            iteration.sampled_sizes[batch % MOST_IN_FLIGHT] = size
        return keys

    return sample

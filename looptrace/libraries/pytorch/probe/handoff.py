"""A batch's way from the loop to a worker and back: its task, pickling on the feeder thread, receipt, and pinning.

Most of these timings have shortcuts in ../native/handoff.cpp.
"""

import sys
from threading import get_ident
from typing import Any

from looptrace.format import UNKNOWN, Kind
from looptrace.libraries.pytorch.probe.state import MODULE, Iteration, Producer, is_new_epoch, probe
from looptrace.libraries.pytorch.probe.views import ViewMeter
from looptrace.probes.failures import note_failure
from looptrace.probes.loop import note_ready
from looptrace.record import session
from looptrace.record.probe import Hook
from looptrace.record.recorder import Recorder
from looptrace.record.timing import Arguments, Call, timed, timing_of

_PIPE_CAPACITY = 65536  # a smaller message is written without waiting for the reader
_RECEIVE, _SERIALIZE = Kind.RECEIVE, Kind.SERIALIZE


class TakingTasks:
    """A worker's calls to its queue of indices."""

    __slots__ = ("_is_ready", "_producer")

    def __init__(self, producer: Producer) -> None:
        self._producer, self._is_ready = producer, False

    def begin(self, recorder: Recorder, arguments: Arguments) -> Call:
        if not self._is_ready:
            self._is_ready = True
            note_ready(recorder, compute_threads=sys.modules["torch"].get_num_threads())
        return (arguments,)

    def end(self, call: Call, task: object, error: BaseException | None) -> None:
        self._producer.begin(task)


class Serializing:
    """A worker's pickling of its results, which its queue does on a feeder thread."""

    __slots__ = ("_feeder", "_queue", "_views", "batch", "epoch", "storage_bytes", "storages", "subject")

    def __init__(self, queue: Any, subject: int, epoch: int, views: ViewMeter) -> None:
        self._queue, self.subject, self.epoch, self.batch = queue, subject, epoch, UNKNOWN
        self._views: ViewMeter | None = views  # until it has seen enough
        self._feeder: int | None = None
        self.storages = self.storage_bytes = 0

    def is_on_the_feeder(self) -> bool:
        if self._feeder is None and self._queue._thread:
            self._feeder = self._queue._thread.ident
        return self._feeder == get_ident()

    def begin(self, recorder: Recorder, arguments: Arguments) -> Call | None:
        if not self.is_on_the_feeder():
            return None
        if not isinstance(label := arguments[1][0], int):  # an acknowledgement
            self.epoch += is_new_epoch(label)
            return None
        self.batch, self.storages, self.storage_bytes = label, 0, 0
        if self._views and not self._views.begin_batch():
            self._views = None
        return arguments, recorder, recorder.begin(_SERIALIZE, self.subject, self.epoch, label)

    def end(self, call: Call, pickled: Any, error: BaseException | None) -> None:
        _, recorder, event = call
        event.set_value(self.storage_bytes + (len(pickled) if error is None else 0))
        event.end(error, self.storages)
        if self._views:
            self._views.end_batch(recorder)
        if error is not None:
            note_failure(recorder, error)


class Sharing:
    """Counts the storages that are sent with a batch."""

    def __init__(self, serializing: Serializing) -> None:
        self._serializing = serializing

    def begin(self, recorder: Recorder, arguments: Arguments) -> None:
        if self._serializing.is_on_the_feeder():
            self._serializing.storages += 1
            self._serializing.storage_bytes += arguments[0].nbytes()

    def end(self, call: Call, reduced: object, error: BaseException | None) -> None:
        """`begin` never asks for this."""


class Sending:
    def __init__(self, serializing: Serializing) -> None:
        self._serializing = serializing

    def begin(self, recorder: Recorder, arguments: Arguments) -> Call | None:
        if (size := len(arguments[0])) <= _PIPE_CAPACITY:
            return None
        whose = self._serializing
        return arguments, recorder.begin(Kind.SEND, whose.subject, whose.epoch, whose.batch, size)

    def end(self, call: Call, _: object, error: BaseException | None) -> None:
        call[1].end(error)


class Receiving:
    """Opens a receipt when bytes arrive on the result queue. Unpickling them closes it."""

    __slots__ = ("_iteration", "_recorder")

    def __init__(self, recorder: Recorder, iteration: Iteration) -> None:
        self._recorder, self._iteration = recorder, iteration

    def begin(self, recorder: Recorder, arguments: Arguments) -> Call | None:
        if recorder is not self._recorder:
            return None
        return arguments, recorder.begin(_RECEIVE, self._iteration.producer.subject, self._iteration.receiving_epoch)

    def end(self, call: Call, pickled: Any, error: BaseException | None) -> None:
        _, event = call
        if error is None:
            event.set_value(len(pickled))
            self._recorder.local.receipt = event, self._iteration
        else:
            event.end(error)


class Unpickling:
    def begin(self, recorder: Recorder, arguments: Arguments) -> Call | None:
        if not (receipt := recorder.local.receipt):
            return None
        recorder.local.receipt = None
        return arguments, *receipt

    def end(self, call: Call, message: Any, error: BaseException | None) -> None:
        _, event, iteration = call
        batch = message[0] if error is None and isinstance(message[0], int) else UNKNOWN
        event.set_batch(batch)
        event.end(error)
        if error is not None:
            note_failure(iteration.recorder, error)
        iteration.recorder.local.received = iteration.producer.subject, iteration.receiving_epoch, batch


@probe.on_import(MODULE)
def _watch_unpickling(_: object) -> None:
    session.on_stop(probe.time(sys.modules["multiprocessing.reduction"].ForkingPickler, "loads", Unpickling()))


def watch_queues(tasks: Any, results: Any, producer: Producer) -> None:
    """Time a worker's tasks as they come and its results as they leave. These patches last as long as the worker."""
    pickler = sys.modules["multiprocessing.reduction"].ForkingPickler
    serializing = Serializing(results, producer.subject, producer.epoch, ViewMeter(pickler._extra_reducers))
    tasks.get = timed(probe, tasks.get, TakingTasks(producer))
    results._send_bytes = timed(probe, results._send_bytes, Sending(serializing))
    probe.time(pickler, "dumps", serializing)
    if (loads := getattr(pickler.loads, "__wrapped__", None)) is sys.modules["pickle"].loads:
        pickler.loads = staticmethod(loads)  # a worker receives no batches, so it need not pay for the timing
    storage_type = sys.modules["torch"].UntypedStorage
    if reducer := pickler._extra_reducers.get(storage_type):
        pickler._extra_reducers[storage_type] = timed(probe, reducer, Sharing(serializing))


def watch_receipts(recorder: Recorder, iterator: Any, iteration: Iteration) -> None:
    if not getattr(iterator, "_in_order", True):
        _watch_arrivals(recorder, type(iterator))
    if not hasattr(queue := iterator._worker_result_queue, "_recv_bytes"):  # its workers are threads
        return
    receive = queue._recv_bytes.__wrapped__ if timing_of(queue._recv_bytes) else queue._recv_bytes
    # Set directly: an undo function would tie the queue into a cycle and delay its closing.
    queue._recv_bytes = timed(probe, receive, Receiving(recorder, iteration))


def _watch_arrivals(recorder: Recorder, kind: type) -> None:
    """Out of order, the loop gets whichever batch came last. Only jobs that do that pay for the hook."""

    def take(recorder: Recorder, iterator: Any) -> Hook:
        if iteration := recorder.attached.get(iterator):
            message, error = yield None
            if error is None and isinstance(message[0], int):
                iteration.last_taken = message[0]

    if kind not in (watched := recorder.shared.setdefault("out_of_order", set())):
        watched.add(kind)
        session.on_stop(probe.patch(kind, "_get_data", take))


@probe.around(MODULE, "_utils.pin_memory.pin_memory")
def _pin(recorder: Recorder, *_: object, **__: object) -> Hook:
    local = recorder.local
    producer = local.producer
    whose = (producer.subject, producer.epoch, producer.batch) if producer else getattr(local, "received", None)
    if whose and not getattr(local, "pinning", False):  # it calls itself for each part of a batch
        local.pinning = True
        event = recorder.begin(Kind.PIN, *whose)
        _result, error = yield None
        local.pinning = False
        event.end(error)

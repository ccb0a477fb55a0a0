"""A batch's way from worker to loop: pickling on the feeder thread, receipt, and pinning."""

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from looptrace.format import UNKNOWN, Kind
from looptrace.libraries.pytorch.probe.state import MODULE, Iteration, is_new_epoch, probe
from looptrace.libraries.pytorch.probe.views import ViewMeter
from looptrace.probes.failures import note_failure
from looptrace.record import session
from looptrace.record.probe import Hook
from looptrace.record.recorder import Recorder

_PIPE_CAPACITY = 65536  # a smaller message is written without waiting for the reader


def watch_sending(recorder: Recorder, queue: Any, subject: int, epoch: int) -> None:
    """Time a worker's results as they leave. These patches last as long as the worker."""
    pickler = sys.modules["multiprocessing.reduction"].ForkingPickler
    threading = sys.modules["threading"]
    batch = UNKNOWN
    storages: list[int] = []
    views = ViewMeter(pickler._extra_reducers)

    def is_feeder() -> bool:
        return bool(queue._thread and queue._thread.ident == threading.get_ident())

    def serialize(recorder: Recorder, pickler: type, message: Any, *_: object, **__: object) -> Hook:
        nonlocal batch, epoch
        if not is_feeder():
            return
        if not isinstance(message[0], int):  # an acknowledgement
            epoch += is_new_epoch(message[0])
            return
        batch = message[0]
        storages.clear()
        views.begin_batch()
        event = recorder.begin(Kind.SERIALIZE, subject, epoch, batch)
        pickled, error = yield None
        event.set_value(sum(storages) + (0 if error else len(pickled)))
        event.end(error, len(storages))
        views.end_batch(recorder)
        note_failure(recorder, error)

    def share(recorder: Recorder, storage: Any) -> Hook:
        if is_feeder():
            storages.append(storage.nbytes())
        yield None

    def send(recorder: Recorder, pickled: Any) -> Hook:
        if len(pickled) > _PIPE_CAPACITY:
            event = recorder.begin(Kind.SEND, subject, epoch, batch, len(pickled))
            _, error = yield None
            event.end(error)

    probe.patch(pickler, "dumps", serialize)
    if (loads := getattr(pickler.loads, "__wrapped__", None)) is sys.modules["pickle"].loads:
        pickler.loads = staticmethod(loads)  # a worker receives no batches, so it need not pay for the hook
    probe.patch(queue, "_send_bytes", send)
    storage_type = sys.modules["torch"].UntypedStorage
    if reducer := pickler._extra_reducers.get(storage_type):
        pickler._extra_reducers[storage_type] = probe.wrap(reducer, share)


def watch_receipts(recorder: Recorder, iterator: Any, iteration: Iteration) -> None:
    """Open a receipt when bytes arrive on the result queue. Unpickling them closes it."""

    def receive(current: Recorder) -> Hook:
        if current is recorder:
            event = recorder.begin(Kind.RECEIVE, iteration.loader.subject, iteration.receiving_epoch)
            pickled, error = yield None
            if error is None:
                event.set_value(len(pickled))
                recorder.local.receipt = event, iteration
            else:
                event.end(error)

    if not getattr(iterator, "_in_order", True):
        _watch_arrivals(recorder, type(iterator))
    if not hasattr(queue := iterator._worker_result_queue, "_recv_bytes"):  # its workers are threads
        return
    # Set directly: an undo function would tie the queue into a cycle and delay its closing.
    queue._recv_bytes = probe.wrap(getattr(queue._recv_bytes, "__wrapped__", queue._recv_bytes), receive)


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


def _unpickle(recorder: Recorder, *_: object, **__: object) -> Hook:
    local = recorder.local
    if receipt := getattr(local, "receipt", None):
        local.receipt = None
        event, iteration = receipt
        message, error = yield None
        batch = message[0] if error is None and isinstance(message[0], int) else UNKNOWN
        event.set_batch(batch)
        event.end(error)
        note_failure(recorder, error)
        local.received = iteration.loader.subject, iteration.receiving_epoch, batch


@probe.on_import(MODULE)
def _watch_unpickling(_: ModuleType) -> Callable[[], None]:
    return probe.patch(sys.modules["multiprocessing.reduction"].ForkingPickler, "loads", _unpickle)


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

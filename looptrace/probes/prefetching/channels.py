"""Follows each batch through a `queue.Queue` or a `Future`, which shows exactly when it was taken and by whom.

It also puts us on the loop's own thread as it waits, which is the only place from which its GPU can be timed.
"""

import itertools
import queue
import sys
import threading
from collections import deque
from typing import Any, NamedTuple

from looptrace.format import UNKNOWN, Kind, Shared, Stop
from looptrace.probes import device
from looptrace.probes.introspection import attributes, class_names, is_a, is_scalar
from looptrace.probes.prefetching.observer import probe
from looptrace.probes.prefetching.tracker import UNBOUNDED, PrefetchTracker
from looptrace.probes.stop_after import wait_for_interrupt
from looptrace.record import session
from looptrace.record.clock import Moment
from looptrace.record.probe import Hook
from looptrace.record.recorder import Recorder

_MOST_IN_A_PUT = 8  # a thread that takes more batches than this between two puts is using them itself
_FRESH_NS = 20_000_000
_DEEPEST, _WIDEST = 3, 16


class Delivery(NamedTuple):
    tracker: PrefetchTracker
    epoch: int
    batch: int
    """UNKNOWN at the end of an epoch."""
    identity: int
    time: int
    """When the thread that holds it got it."""


class _Message(NamedTuple):
    deliveries: list[Delivery]
    sender: int = 0
    sent: int = 0
    is_unchanged: bool = False
    """It holds the very object that the loader returned."""


def carry(recorder: Recorder, delivery: Delivery) -> None:
    """This thread got a batch, which it may now pass on."""
    if getattr(recorder.local, "unsent", None) is None:
        recorder.local.unsent = deque(maxlen=4 * _MOST_IN_A_PUT)
    recorder.local.unsent.append(delivery)


def watch_channels() -> None:
    if hasattr(queue.Queue.put, "__wrapped__"):  # a forked child has its parent's patches
        return
    patches: list[tuple[type, str, Any]] = [(queue.Queue, "put", _put), (queue.Queue, "_put", _enqueue)]
    patches += [(queue.Queue, "get", _get), (queue.Queue, "_get", _dequeue)]
    if futures := sys.modules.get("concurrent.futures._base"):
        patches += [(futures.Future, "set_result", _fulfil), (futures.Future, "result", _await_result)]
        patches += [(threading.Event, "wait", _await_any)]
    for patch in patches:
        session.on_stop(probe.patch(*patch))


def _pack(recorder: Recorder, item: object, has_carried: bool) -> _Message | None:
    """What this thread is passing on, unless the item is no batch: a thread that trains may report its loss."""
    if not (unsent := getattr(recorder.local, "unsent", None)):
        return None
    parts = _parts(item, _DEEPEST)
    is_unchanged = any(id(part) == unsent[-1].identity for part in parts)
    if not (has_carried or is_unchanged or any(map(_is_data, parts))):
        unsent[-1].tracker.reports += 1
        return None
    deliveries = [unsent.popleft() for _ in range(len(unsent))]
    if len(deliveries) > _MOST_IN_A_PUT * len({each.tracker for each in deliveries}) and not has_carried:
        return None
    return _Message(deliveries, threading.get_ident(), recorder.now()[0], is_unchanged)


def _parts(item: Any, depth: int) -> list[Any]:
    if not depth or is_scalar(item) or _is_data(item):
        return [item]
    inner = dict.values(item) if is_a(item, dict) else tuple.__iter__(item) if is_a(item, tuple) else None
    members = itertools.islice(attributes(item).values() if inner is None else inner, _WIDEST)
    return [item, *(part for member in members for part in _parts(member, depth - 1))]


def _is_data(value: Any) -> bool:
    packages = {package for package, _ in class_names(value)}
    if packages & {"torch", "numpy", "jaxlib"}:
        return bool(getattr(value, "ndim", 0))
    return is_a(value, list) or bool(packages & {"nvidia", "PIL", "pandas", "pyarrow", "tensorflow", "cupy"})


def _put(recorder: Recorder, channel: Any, *_: object, **__: object) -> Hook:
    if getattr(recorder.local, "unsent", None):
        since, recorder.local.packed = recorder.now(), None
        yield None
        if message := recorder.local.packed:
            # One more batch than the queue holds is ready in the thread that waits to put it.
            _note_put(recorder, message, since, channel.maxsize + 1 if channel.maxsize > 0 else UNBOUNDED)


def _note_put(recorder: Recorder, message: _Message, since: Moment, depth: int) -> None:
    for tracker, epoch, batch, *_ in {delivery.tracker: delivery for delivery in message.deliveries}.values():
        tracker.puts += 1
        recorder.add(Kind.PUT, tracker.loader.subject, epoch, batch, since, recorder.now(), depth)


def _carried(recorder: Recorder, channel: Any) -> "deque[_Message | None] | None":
    """What each item in a queue carries. It is trimmed to the queue's length, since a program may clear a queue."""
    carried: deque[_Message | None] | None = recorder.attached.get(channel)
    while carried and len(carried) > channel._qsize():
        carried.popleft()
    return carried


def _enqueue(recorder: Recorder, channel: Any, item: object) -> Hook:
    """Called with the queue's lock held, so what we note of its items stays in their order."""
    carried = _carried(recorder, channel)
    message = recorder.local.packed = _pack(recorder, item, has_carried=carried is not None)
    if message and carried is None:
        recorder.attached.set(channel, carried := deque([None] * channel._qsize()))
    if carried is not None:
        carried.append(message)
    yield None


def _dequeue(recorder: Recorder, channel: Any) -> Hook:
    local = recorder.local
    if carried := _carried(recorder, channel):
        local.taken = carried.popleft()
        if getattr(local, "asked", None) is None:  # it called a `get` that was bound before anything was patched
            _take(recorder, None)
    yield None


def _get(recorder: Recorder, channel: Any, block: bool = True, timeout: float | None = None) -> Hook:
    local = recorder.local
    retried, since = getattr(local, "timed_out", None) or (None, None)
    if recorder.attached.get(channel) is not None and retried != id(channel):
        _begin_wait(recorder, is_for_a_batch=True)
    local.asked = since if retried == id(channel) else recorder.now()
    _, error = yield None
    local.timed_out = (id(channel), local.asked) if error and block else None
    _take(recorder, local.asked)
    local.asked = None


def _fulfil(recorder: Recorder, future: Any, result: object) -> Hook:
    if message := _pack(recorder, result, has_carried=False):
        recorder.attached.set(future, [message])
        _note_put(recorder, message, recorder.now(), 1)
    yield None


def _await_result(recorder: Recorder, future: Any, *_: object, **__: object) -> Hook:
    if getattr(recorder.local, "prefetched_steps", None):
        _begin_wait(recorder, is_for_a_batch=bool(recorder.attached.get(future)))  # others may be for a checkpoint
    since = vars(recorder.local).pop("awaited_any_since", None) or recorder.now()
    yield None
    if messages := recorder.attached.get(future):
        recorder.local.taken = messages.pop()
        _take(recorder, since)


def _await_any(recorder: Recorder, *_: object, **__: object) -> Hook:
    """`as_completed` and `wait` wait here, for a result that is taken from its Future just afterwards."""
    if sys._getframe(2).f_globals.get("__name__") == "concurrent.futures._base":
        recorder.local.awaited_any_since = recorder.now()
        yield None


def take(recorder: Recorder, deliveries: list[Delivery], since: Moment) -> None:
    """This thread has got these very batches from another, in a call that began at `since`."""
    recorder.local.taken = _Message(deliveries, is_unchanged=True)
    _take(recorder, since)


def _begin_wait(recorder: Recorder, is_for_a_batch: bool) -> None:
    if is_for_a_batch and recorder.flags[Shared.STOP] == Stop.HOLD:
        wait_for_interrupt(recorder, is_the_loop=True)
    device.begin_wait(recorder, getattr(recorder.local, "takes", 0), is_tentative=True)


def _take(recorder: Recorder, since: Moment | None) -> None:
    local = recorder.local
    message: _Message | None = getattr(local, "taken", None)
    local.taken = None
    if not message or not _is_for_training(recorder, message, since):
        return
    first, now, tid = message.deliveries[0], recorder.now(), recorder.tid()
    device.end_wait(recorder, first.tracker.loader.subject, first.epoch, first.batch, was_tentative=True)
    local.takes = getattr(local, "takes", 0) + 1
    steps, since = vars(local).setdefault("prefetched_steps", {}), since or now
    # It came for the batch just after it was ready, and never blocked here. So it may have been told when to come.
    is_suspicious = message.sent <= since[0] < message.sent + _FRESH_NS
    for delivery in message.deliveries:
        tracker, epoch, batch, *_ = delivery
        last_epoch, last_batch, got = steps.pop(tracker, (None, UNKNOWN, since))
        if last_epoch == epoch:
            recorder.add(Kind.STEP, tracker.loader.subject, epoch, last_batch, got, since)
        recorder.add(Kind.TAKE, tracker.loader.subject, epoch, batch, since, now)
        if tid not in tracker.intermediaries:
            tracker.take(tid, epoch, batch, since[0], now[0], is_suspicious)
        since = now
        if batch != UNKNOWN:
            steps[tracker] = epoch, batch, now
        if threading.get_ident() != threading.main_thread().ident:  # it may be one more stage on the way to the loop
            carry(recorder, delivery._replace(time=now[0]))


def _is_for_training(recorder: Recorder, message: _Message, since: Moment | None) -> bool:
    """Arrays that are not the batch itself may be a model's outputs, on their way to a helper that writes them.

    Such a helper is younger than the thread that sends them, and quicker.
    """
    local, taker = recorder.local, threading.get_ident()
    if taker == message.sender:
        return False
    came_at, local.last_take = getattr(local, "last_take", 0), recorder.now()[0]
    oldest = next((ident for ident in list(vars(threading)["_active"]) if ident in (taker, message.sender)), taker)
    is_slower = bool(came_at and since) and (since or (0,))[0] - came_at > message.sent - message.deliveries[-1].time
    return message.is_unchanged or oldest == taker or bool(getattr(local, "takes", 0)) or is_slower

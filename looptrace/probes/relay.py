"""Follows batches from a thread that prefetches them, through its queue or future, to the loop that trains on them.

Nothing is patched until a loader is used off the main thread.
"""

import queue
import sys
from collections import deque
from typing import Any, NamedTuple, Protocol

from looptrace.capture.clock import Moment
from looptrace.capture.probe import Hook, Probe
from looptrace.capture.recorder import Recorder
from looptrace.format import UNKNOWN, Kind
from looptrace.probes import device

probe = Probe("threads that prefetch")

_UNBOUNDED = 2**20
_MOST_UNSENT = 256


class Relayed(Protocol):
    subject: int
    is_relayed: bool

    def count_relayed_wait(self, start: int, end: int) -> None: ...


class Delivery(NamedTuple):
    loader: Relayed
    epoch: int
    batch: int
    """UNKNOWN at the end of an epoch."""


def carry(recorder: Recorder, delivery: Delivery) -> None:
    """This thread got a batch, which it may now pass on."""
    if not recorder.shared.setdefault("relays", False):
        recorder.shared["relays"] = True
        probe.attempt(_watch_channels)
    if getattr(recorder.local, "unsent", None) is None:
        recorder.local.unsent = deque(maxlen=_MOST_UNSENT)
    recorder.local.unsent.append(delivery)


def _watch_channels() -> None:
    if hasattr(queue.Queue.put, "__wrapped__"):  # a forked child has its parent's patches
        return
    patches: list[tuple[type, str, Any]] = [(queue.Queue, "put", _put), (queue.Queue, "_put", _enqueue)]
    patches += [(queue.Queue, "get", _get), (queue.Queue, "_get", _dequeue)]
    if futures := sys.modules.get("concurrent.futures._base"):
        patches += [(futures.Future, "set_result", _fulfil), (futures.Future, "result", _await_result)]
    for patch in patches:
        probe.keep(probe.patch(*patch))


def _put(recorder: Recorder, channel: Any, *_: object, **__: object) -> Hook:
    if unsent := getattr(recorder.local, "unsent", None):
        since, deliveries = recorder.now(), list(unsent)
        yield None
        # One more batch than the queue holds is ready in the thread that waits to put it.
        _note_put(recorder, deliveries, since, channel.maxsize + 1 if channel.maxsize > 0 else _UNBOUNDED)


def _note_put(recorder: Recorder, deliveries: list[Delivery], since: Moment, depth: int) -> None:
    for loader, epoch, batch in {delivery.loader: delivery for delivery in deliveries}.values():
        recorder.add(Kind.PUT, loader.subject, epoch, batch, since, recorder.now(), depth)


def _enqueue(recorder: Recorder, channel: Any, item: object) -> Hook:
    """Called with the queue's lock held, so what we note of its items stays in their order."""
    unsent, carried = getattr(recorder.local, "unsent", None), recorder.attached.get(channel)
    if unsent and carried is None:
        recorder.attached.set(channel, carried := deque([[]] * channel._qsize()))
    if carried is not None:
        carried.append([unsent.popleft() for _ in range(len(unsent))] if unsent else [])
    yield None


def _dequeue(recorder: Recorder, channel: Any) -> Hook:
    local = recorder.local
    if carried := recorder.attached.get(channel):
        local.taken = carried.popleft()
        if getattr(local, "asked", None) is None:  # its call began before anything was patched
            _take(recorder, None)
    yield None


def _get(recorder: Recorder, channel: Any, block: bool = True, timeout: float | None = None) -> Hook:
    local = recorder.local
    retried, since = getattr(local, "timed_out", None) or (None, None)
    local.asked = since if retried == id(channel) else recorder.now()
    if recorder.attached.get(channel) is not None and retried != id(channel):
        _begin_device_wait(recorder)
    _, error = yield None
    local.timed_out = (id(channel), local.asked) if error and block else None
    _take(recorder, local.asked)
    local.asked = None


def _fulfil(recorder: Recorder, future: Any, *_: object, **__: object) -> Hook:
    if unsent := getattr(recorder.local, "unsent", None):
        recorder.attached.set(future, deliveries := [unsent.popleft() for _ in range(len(unsent))])
        _note_put(recorder, deliveries, recorder.now(), 1)
    yield None


def _await_result(recorder: Recorder, future: Any, *_: object, **__: object) -> Hook:
    since = recorder.now()
    if getattr(recorder.local, "relayed_steps", None):
        _begin_device_wait(recorder)
    yield None
    if deliveries := recorder.attached.get(future):
        recorder.local.taken = [deliveries.pop(0) for _ in range(len(deliveries))]
        _take(recorder, since)


def _begin_device_wait(recorder: Recorder) -> None:
    device.begin_wait(recorder, getattr(recorder.local, "takes", 0), is_tentative=True)


def _take(recorder: Recorder, since: Moment | None) -> None:
    """A thread that takes batches and runs no loader of its own is their loop."""
    local = recorder.local
    deliveries, local.taken = getattr(local, "taken", None), None
    if not deliveries:
        return
    first = deliveries[0]
    device.end_wait(recorder, first.loader.subject, first.epoch, first.batch, was_tentative=True)
    local.takes = getattr(local, "takes", 0) + 1
    now, steps = recorder.now(), vars(local).setdefault("relayed_steps", {})
    since = since or now
    for loader, epoch, batch in deliveries:
        loader.is_relayed = True
        last_epoch, last_batch, got = steps.pop(loader, (None, UNKNOWN, since))
        if last_epoch == epoch:
            recorder.add(Kind.STEP, loader.subject, epoch, last_batch, got, since)
        recorder.add(Kind.TAKE, loader.subject, epoch, batch, since, now)
        loader.count_relayed_wait(since[0], now[0])
        since = now
        if batch != UNKNOWN:
            steps[loader] = epoch, batch, now

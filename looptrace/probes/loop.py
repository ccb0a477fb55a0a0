"""What every loader has, whatever its library: an identity, and a loop that waits and steps."""

import itertools
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any

from looptrace.format import UNKNOWN, Kind, Shared, Stop, loader_name
from looptrace.probes import device
from looptrace.probes.accelerators import note_accelerator
from looptrace.probes.callers import CallSite
from looptrace.probes.failures import note_failure
from looptrace.probes.metrics import Meter
from looptrace.probes.prefetching import channels, observer
from looptrace.probes.prefetching.tracker import PrefetchTracker
from looptrace.probes.rank_watch import RankWatch
from looptrace.probes.stop_after import wait_for_interrupt
from looptrace.probes.totals import Totals
from looptrace.record.clock import Moment
from looptrace.record.event_writer import Event
from looptrace.record.identity import is_one_of_several_ranks, rank, world_size
from looptrace.record.recorder import Recorder

_WAIT, _STEP, _HOLD = Kind.WAIT, Kind.STEP, int(Stop.HOLD)
_SPENT_AT, _STOP = int(Shared.SPENT_AT), int(Shared.STOP)


def is_under_no_grad() -> bool:
    torch: Any = sys.modules.get("torch")
    return hasattr(torch, "is_grad_enabled") and not torch.is_grad_enabled()


def allowed_cores() -> list[int] | None:
    return sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None


def note_ready(recorder: Recorder, **more: object) -> None:
    """Call this in a worker once it has started up, and is about to ask for work."""
    used = {"cpu": time.process_time_ns(), "queued": recorder.now()[2]}
    recorder.note("ready", time=time.monotonic_ns(), cores=allowed_cores(), **used, **more)


class Loader:
    """One loader in this process, over all its epochs."""

    # The slots here and in Loop are for the shortcuts in libraries/pytorch/native/waiting.cpp.
    __slots__ = ("__dict__", "__weakref__", "batch_limit", "delivered", "meter", "receipts", "subject")

    def __init__(self, recorder: Recorder, site: CallSite, **description: Any) -> None:
        serial = next(recorder.shared.setdefault("loader_serials", itertools.count(1)))
        self._recorder = recorder
        self.key = f"{recorder.writer.stem}/{serial}"
        self.subject = recorder.subject(loader=self.key)
        self.epochs_begun = 0
        self.iterator: Callable[[], object] = lambda: None  # a weak reference to its newest iterator
        self.delivered = 0
        self.tracker: PrefetchTracker | None = None
        self.is_prefetched = False  # if so, the thread that asks it is not the loop, and its waits do not count
        # --stop-after must not pause a loader inside a worker, since the real loop would then wait for that worker.
        self.can_hold = "started_in_epoch" not in recorder.shared
        self.batch_limit = recorder.control.options.get("batch_limit") if self.can_hold else None
        file, line = site[0]
        self.facts = {"file": file, "line": line, "callers": site[1:], **description}
        self._totals: Totals | None = None
        self.watchers: list[Callable[[Loader, object], None]] = []  # each is shown batches number 1, 2, 4 and so on
        self.receipts: Any = None  # under --check-data, what tallies the batches of a long stream
        if self.can_hold and is_one_of_several_ranks():
            self.watchers.append(RankWatch(recorder))
        recorder.shared.setdefault("metered_since", time.monotonic_ns())
        self.meter = recorder.shared.setdefault("meters", {})[self.subject] = Meter(
            self, description["title"], file, line
        )
        recorder.note("loader", key=self.key, rank=rank(), world_size=world_size(), cores=allowed_cores(), **self.facts)

    def add_to_totals(self, start: int, end: int, previous_end: int | None = None) -> Totals:
        """Count a call from the loop that ended after the budget was spent. `previous_end` is the epoch's last."""
        if self._totals is None:
            self._totals = Totals(self._recorder, self.key, self.subject, loader_name(self.facts), start)
        self._totals.add_time(0 if self.is_prefetched else end - start, end - (previous_end or start))
        return self._totals

    def count_prefetched_wait(self, nanoseconds: int) -> None:
        self.meter.prefetched_wait += nanoseconds
        if self._totals and self.is_prefetched:
            self._totals.add_time(nanoseconds, 0)


class Loop:
    """The user's side of a loader: each call into it is a wait, and the time between calls is a step."""

    __slots__ = (
        "__dict__",
        "__weakref__",
        "_is_on_the_device",
        "_main_tid",
        "_returned",
        "_step_batch",
        "_step_epoch",
        "_step_samples",
        "_tid",
        "loader",
    )

    def __init__(self, recorder: Recorder, loader: Loader) -> None:
        self.recorder = recorder
        self.loader = loader
        self._returned: Moment | None = None
        self._main_tid = os.getpid() if sys.platform == "linux" else threading.main_thread().native_id
        self._is_on_the_device = False  # whether the present call is timed there too
        self._tid = 0  # of the thread that made the last call
        self._step_epoch = self._step_batch = self._step_samples = UNKNOWN
        if recorder.control.options.get("check_data"):
            recorder.shared.setdefault("loops", weakref.WeakSet()).add(self)

    def enter(self, kind: Kind, epoch: int, batch: int = UNKNOWN) -> Event:
        loader = self.loader
        if kind is _WAIT and (loader.delivered == loader.batch_limit or self.recorder.flags[_STOP] == _HOLD):
            self._await_interrupt()
        event = self.recorder.begin(kind, loader.subject, epoch, batch)
        if self._returned and self._tid == event.tid:
            self.recorder.add(_STEP, loader.subject, self._step_epoch, self._step_batch, self._returned, event.started)
        if event.tid != self._main_tid and kind is _WAIT:
            _follow(self._track_request, event.started[0])
        is_the_loops_wait = kind is _WAIT and not loader.is_prefetched
        self._is_on_the_device = is_the_loops_wait and device.begin_wait(self.recorder, loader.delivered)
        return event

    def leave(self, event: Event, error: BaseException | None) -> None:
        """End a call that delivered nothing. A step that it interrupted goes on."""
        if self._is_on_the_device:
            device.end_wait(self.recorder, self.loader.subject, self._step_epoch, UNKNOWN)
        returned = event.end(error)
        note_failure(self.recorder, error)
        self.loader.meter.waited += returned[0] - event.started[0]
        if self.recorder.flags[_SPENT_AT] and (error is None or isinstance(error, StopIteration)):
            self._add_to_totals(event, returned, None)
        self._returned = returned if self._returned and error is None else None
        self._tid = event.tid
        if self.loader.receipts and isinstance(error, StopIteration):
            self.loader.receipts.end_epoch()
        if event.tid != self._main_tid and error is not None:
            _follow(self._track_answer, returned[0], self._step_epoch, None, isinstance(error, StopIteration), 0)

    def deliver(self, event: Event, epoch: int, batch: int, samples: int, data: object = None) -> None:
        if self._is_on_the_device:
            device.end_wait(self.recorder, self.loader.subject, epoch, batch)
        returned = event.end(None, samples)
        if self.recorder.flags[_SPENT_AT]:
            self._add_to_totals(event, returned, (epoch, batch, samples))
        self._returned, self._tid = returned, event.tid
        self._step_epoch, self._step_batch, self._step_samples = epoch, batch, samples
        loader = self.loader
        loader.delivered += 1
        meter = loader.meter
        meter.batches += 1
        meter.samples += self.expected_size(epoch, batch) if samples == UNKNOWN else samples
        meter.waited += returned[0] - event.started[0]
        if event.tid != self._main_tid:
            _follow(self._track_answer, returned[0], epoch, batch, True, 0 if data is None else id(data))
        if loader.receipts:
            loader.receipts.add(epoch, data)
        if not loader.delivered & loader.delivered - 1:  # at each power of two
            self.recorder.control.mark_first_batch(returned[0])
            note_accelerator(self.recorder)
            for watcher in loader.watchers:
                watcher(loader, data)

    def forget_step(self) -> None:
        """The loop left this epoch early, so the time since its last batch is not a step."""
        self._returned = None

    def restart_step(self) -> None:
        """We have kept this thread waiting, and that is no part of its step."""
        if self._returned and self._tid == self.recorder.tid():
            self._returned = self.recorder.now()

    def expected_size(self, epoch: int, batch: int) -> int:
        """The number of samples in a batch, as far as that is known without reading a file."""
        return 1

    def size_of(self, epoch: int, batch: int) -> int:
        """The exact number of samples in a batch whose size was not known as it was delivered."""
        return 1

    def _add_to_totals(self, event: Event, returned: Moment, delivery: tuple[int, int, int] | None) -> None:
        totals = self.loader.add_to_totals(event.started[0], returned[0], self._returned[0] if self._returned else None)
        if self.loader.facts.get("reads_ahead"):  # the loop is getting the batch before this one
            delivery = (self._step_epoch, self._step_batch, self._step_samples) if self._returned else None
        if delivery:
            epoch, batch, samples = delivery
            totals.add_batch(self.size_of(epoch, batch) if samples == UNKNOWN else samples)

    def _track_request(self, now: int) -> None:
        if self.loader.tracker is None:
            self.loader.tracker = PrefetchTracker(self.recorder, self.loader)
            channels.watch_channels()
        self.loader.tracker.ask(now)

    def _track_answer(self, now: int, epoch: int, batch: int | None, is_passed_on: bool, identity: int) -> None:
        """The end of an epoch is passed on as a batch is."""
        if tracker := self.loader.tracker:
            tracker.answer(now, epoch, batch)
            if is_passed_on:
                delivery = channels.Delivery(tracker, epoch, UNKNOWN if batch is None else batch, identity, now)
                channels.carry(self.recorder, delivery)

    def _await_interrupt(self) -> None:
        """For --stop-after. A count of batches comes out exact, since the loop does not ask for another."""
        if not self.loader.can_hold:
            return
        if self._returned and self._tid == self.recorder.tid():
            step = self._step_epoch, self._step_batch, self._returned, self.recorder.now()
            self.recorder.add(_STEP, self.loader.subject, *step)
        self._returned = self.loader.batch_limit = None
        self.recorder.control.mark_limit_reached()
        wait_for_interrupt(self.recorder, is_the_loop=not self.loader.is_prefetched)


def _follow(step: Callable[..., None], *arguments: object) -> None:
    """A fault in following batches between threads must not stop the loader from being recorded."""
    if not observer.probe.has_failed:
        observer.probe.attempt(step, *arguments)

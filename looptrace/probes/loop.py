"""What every loader has, whatever its library: an identity, and a loop that waits and steps."""

import itertools
import os
import sys
import sysconfig
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import Any

import looptrace
from looptrace.capture.clock import Moment
from looptrace.capture.event_writer import Event
from looptrace.capture.identity import rank, world_size
from looptrace.capture.recorder import Recorder
from looptrace.format import UNKNOWN, Kind, Shared, loader_name
from looptrace.probes import device
from looptrace.probes.failures import note_failure
from looptrace.probes.metrics import Meter
from looptrace.probes.relay import Delivery, carry
from looptrace.probes.tally import Totals

OWN_CODE = os.path.dirname(looptrace.__file__) + os.sep
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep
_NOT_THE_USERS = (OWN_CODE, _STANDARD_LIBRARY, "<frozen")
_LOADER_LIBRARIES = ("torch", "nvidia")
_INTERRUPT_PATIENCE_S = 1.0
_WAIT, _STEP, _SPENT_AT = Kind.WAIT, Kind.STEP, int(Shared.SPENT_AT)

CallSite = tuple[tuple[str, int], ...]


def call_site() -> CallSite:
    """The user's frames that led here, innermost first, as (file, line)."""
    users: list[tuple[str, int]] = []
    libraries: list[tuple[str, int]] = []
    frame: FrameType | None = sys._getframe()
    while frame and len(users) < 4:
        path = frame.f_code.co_filename
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if "-packages" + os.sep in path:
            if package not in (*_LOADER_LIBRARIES, "looptrace"):
                libraries.append((path, frame.f_lineno))
        elif not path.startswith(_NOT_THE_USERS):
            users.append((path, frame.f_lineno))
        frame = frame.f_back
    return tuple(users or libraries[:4]) or (("unknown", 0),)


def users_frame() -> FrameType | None:
    frame: FrameType | None = sys._getframe()
    while frame and ("-packages" + os.sep in (path := frame.f_code.co_filename) or path.startswith(_NOT_THE_USERS)):
        frame = frame.f_back
    return frame


def is_under_no_grad() -> bool:
    torch: Any = sys.modules.get("torch")
    return hasattr(torch, "is_grad_enabled") and not torch.is_grad_enabled()


def allowed_cores() -> list[int] | None:
    return sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None


class Loader:
    """One loader in this process, over all its epochs."""

    def __init__(self, recorder: Recorder, site: CallSite, **description: Any) -> None:
        serial = next(recorder.shared.setdefault("loader_serials", itertools.count(1)))
        self._recorder = recorder
        self.key = f"{recorder.writer.stem}/{serial}"
        self.subject = recorder.subject(loader=self.key)
        self.epochs_begun = 0
        self.iterator: Callable[[], object] = lambda: None  # the newest, while it lives
        self.delivered = 0
        self.is_relayed = False  # by a thread that prefetches, whose waits are not the loop's
        self.batch_limit = recorder.control.options.get("batch_limit")
        file, line = site[0]
        self.facts = {"file": file, "line": line, "callers": site[1:], **description}
        self._totals: Totals | None = None
        recorder.shared.setdefault("metered_since", time.monotonic_ns())
        self.meter = recorder.shared.setdefault("meters", {})[self.subject] = Meter(description["title"], file, line)
        recorder.note("loader", key=self.key, rank=rank(), world_size=world_size(), cores=allowed_cores(), **self.facts)

    def tally(self, start: int, end: int, previous_end: int | None = None) -> Totals:
        """Count a call from the loop that ended after the budget was spent. `previous_end` is the epoch's last."""
        if self._totals is None:
            self._totals = Totals(self._recorder, self.key, self.subject, loader_name(self.facts), start)
        self._totals.add_time(0 if self.is_relayed else end - start, end - (previous_end or start))
        return self._totals

    def count_relayed_wait(self, start: int, end: int) -> None:
        self.meter.waited += end - start
        if self._totals:
            self._totals.add_time(end - start, 0)


class Loop:
    """The user's side of a loader: each call into it is a wait, and the time between calls is a step."""

    def __init__(self, recorder: Recorder, loader: Loader) -> None:
        self.recorder = recorder
        self.loader = loader
        self._returned: Moment | None = None
        self._main_tid = os.getpid() if sys.platform == "linux" else threading.main_thread().native_id
        self._is_on_the_device = False  # whether the present call is timed there too
        self._tid = 0  # of the thread that made the last call
        self._step_epoch = self._step_batch = self._step_samples = UNKNOWN

    def enter(self, kind: Kind, epoch: int, batch: int = UNKNOWN) -> Event:
        loader = self.loader
        if loader.delivered == loader.batch_limit and kind is _WAIT:
            self._await_interrupt()
        event = self.recorder.begin(kind, loader.subject, epoch, batch)
        if self._returned and self._tid == event.tid:
            self.recorder.add(_STEP, loader.subject, self._step_epoch, self._step_batch, self._returned, event.started)
        is_the_loops_wait = kind is _WAIT and not loader.is_relayed
        self._is_on_the_device = is_the_loops_wait and device.begin_wait(self.recorder, loader.delivered)
        return event

    def leave(self, event: Event, error: BaseException | None) -> None:
        """End a call that delivered nothing. A step that it interrupted goes on."""
        if self._is_on_the_device:
            device.end_wait(self.recorder, self.loader.subject, self._step_epoch, UNKNOWN)
        returned = event.end(error)
        note_failure(self.recorder, error)
        self.loader.meter.waited += 0 if self.loader.is_relayed else returned[0] - event.started[0]
        if self.recorder.flags[_SPENT_AT] and (error is None or isinstance(error, StopIteration)):
            self._tally(event, returned, None)
        self._returned = returned if self._returned and error is None else None
        self._tid = event.tid
        if event.tid != self._main_tid and isinstance(error, StopIteration):
            carry(self.recorder, Delivery(self.loader, self._step_epoch, UNKNOWN))

    def deliver(self, event: Event, epoch: int, batch: int, samples: int) -> None:
        if self._is_on_the_device:
            device.end_wait(self.recorder, self.loader.subject, epoch, batch)
        returned = event.end(None, samples)
        if self.recorder.flags[_SPENT_AT]:
            self._tally(event, returned, (epoch, batch, samples))
        self._returned, self._tid = returned, event.tid
        self._step_epoch, self._step_batch, self._step_samples = epoch, batch, samples
        loader = self.loader
        loader.delivered += 1
        meter = loader.meter
        meter.batches += 1
        meter.samples += self.expected_size(batch) if samples == UNKNOWN else samples
        meter.waited += 0 if loader.is_relayed else returned[0] - event.started[0]
        if event.tid != self._main_tid:
            carry(self.recorder, Delivery(loader, epoch, batch))
        if loader.delivered == 1:
            self.recorder.control.mark_first_batch(returned[0])

    def forget_step(self) -> None:
        """The loop left this epoch early, so the time since its last batch is not a step."""
        self._returned = None

    def expected_size(self, batch: int) -> int:
        """As far as that is known at once."""
        return 1

    def size_of(self, epoch: int, batch: int) -> int:
        """Of a batch whose size was not known as it was delivered."""
        return 1

    def _tally(self, event: Event, returned: Moment, delivery: tuple[int, int, int] | None) -> None:
        totals = self.loader.tally(event.started[0], returned[0], self._returned[0] if self._returned else None)
        if self.loader.facts.get("reads_ahead"):  # the loop is getting the batch before this one
            delivery = (self._step_epoch, self._step_batch, self._step_samples) if self._returned else None
        if delivery:
            epoch, batch, samples = delivery
            totals.add_batch(self.size_of(epoch, batch) if samples == UNKNOWN else samples)

    def _await_interrupt(self) -> None:
        """Ask the launcher to stop the job, and hold still so that the count comes out exact."""
        if self._returned and self._tid == self.recorder.tid():
            step = self._step_epoch, self._step_batch, self._returned, self.recorder.now()
            self.recorder.add(_STEP, self.loader.subject, *step)
        self._returned = self.loader.batch_limit = None
        self.recorder.control.mark_limit_reached()
        time.sleep(_INTERRUPT_PATIENCE_S)

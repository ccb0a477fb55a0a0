"""What every loader has, whatever its library: an identity, and a loop that waits and steps."""

import os
import sys
import sysconfig
import time
from types import FrameType

import looptrace
from looptrace.capture.clock import Moment
from looptrace.capture.identity import rank, world_size
from looptrace.capture.recorder import Event, Recorder
from looptrace.format import UNKNOWN, Kind
from looptrace.probes.failures import note_failure

OWN_CODE = os.path.dirname(looptrace.__file__) + os.sep
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep
_LOADER_LIBRARIES = ("torch", "nvidia")
_INTERRUPT_PATIENCE_S = 1.0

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
        elif not path.startswith((OWN_CODE, _STANDARD_LIBRARY, "<frozen")):
            users.append((path, frame.f_lineno))
        frame = frame.f_back
    return tuple(users or libraries[:4]) or (("unknown", 0),)


def allowed_cores() -> list[int] | None:
    return sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None


class Loader:
    """One DataLoader or DALI pipeline in this process, over all its epochs."""

    def __init__(self, recorder: Recorder, site: CallSite, **description: object) -> None:
        recorder.shared["loaders"] = serial = recorder.shared.get("loaders", 0) + 1
        self.key = f"{recorder.writer.stem}/{serial}"
        self.subject = recorder.subject(loader=self.key)
        self.epochs_begun = 0
        self.delivered = 0
        self.batch_limit = recorder.control.options.get("batch_limit")
        file, line = site[0]
        recorder.note(
            "loader",
            key=self.key,
            file=file,
            line=line,
            rank=rank(),
            world_size=world_size(),
            cores=allowed_cores(),
            **description,
        )


class Loop:
    """The user's side of a loader: each call into it is a wait, and the time between calls is a step."""

    __slots__ = ("_clock", "_returned", "_step_batch", "_step_epoch", "loader", "recorder")

    def __init__(self, recorder: Recorder, loader: Loader) -> None:
        self.recorder = recorder
        self.loader = loader
        self._returned: Moment | None = None
        self._clock: object = None  # of the thread that made the last call
        self._step_epoch = self._step_batch = UNKNOWN

    def enter(self, kind: Kind, epoch: int, batch: int = UNKNOWN) -> Event:
        recorder, loader = self.recorder, self.loader
        if self._returned and self._clock is recorder.clock():
            recorder.add(Kind.STEP, loader.subject, self._step_epoch, self._step_batch, self._returned)
        if loader.delivered == loader.batch_limit and kind is Kind.WAIT:
            self._await_interrupt()
        return recorder.begin(kind, loader.subject, epoch, batch)

    def leave(self, event: Event, error: BaseException | None) -> None:
        """End a call that delivered nothing. A step that it interrupted goes on."""
        returned = event.end(error)
        note_failure(self.recorder, error)
        self._returned = returned if self._returned and error is None else None
        self._clock = event.clock

    def deliver(self, event: Event, epoch: int, batch: int, samples: int) -> None:
        event.set_batch(batch)
        self._returned, self._clock = event.end(None, samples), event.clock
        self._step_epoch, self._step_batch = epoch, batch
        self.loader.delivered += 1
        if self.loader.delivered == 1:
            self.recorder.control.mark_first_batch(self._returned[0])

    def forget_step(self) -> None:
        """The loop left this epoch early, so the time since its last batch is not a step."""
        self._returned = None

    def _await_interrupt(self) -> None:
        """Ask the launcher to stop the job, and hold still so that the count comes out exact."""
        self._returned = self.loader.batch_limit = None
        self.recorder.control.mark_limit_reached()
        time.sleep(_INTERRUPT_PATIENCE_S)

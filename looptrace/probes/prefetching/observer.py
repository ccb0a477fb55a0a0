"""Samples where the process's threads are, from a thread of its own that lives only while that is needed."""

import _thread
import contextlib
import gc
import operator
import os
import signal
import sys
import threading
from time import clock_gettime_ns, monotonic_ns
from types import FrameType
from typing import NamedTuple, Protocol, cast

from looptrace.probes.callers import STANDARD_LIBRARY, is_users_file
from looptrace.record.probe import Probe
from looptrace.record.recorder import Recorder

probe = Probe("threads that prefetch")

_DEPTH_OF_A_PLACE = 8  # frames
# Where the standard library makes a thread wait for another.
_SYNCHRONISING = ("threading.py", "queue.py", "selectors.py", "concurrent/futures/", "multiprocessing/")
_PARKING_PLACES = tuple(STANDARD_LIBRARY + name for name in _SYNCHRONISING)

LOADING_FILES: list[str] = []
"""A probe adds its file here if its wrappers are on a thread's stack while that thread loads samples, and it
does not keep its fetches in `recorder.loading`."""


class ThreadSample(NamedTuple):
    """One thread at one moment."""

    tid: int
    cpu: int
    place: int
    """A hash of the instructions at which its innermost frames stand."""
    is_parked: bool
    runs_users_code: bool
    is_loading: bool


class Follower(Protocol):
    def see(self, now: int, samples: dict[int, ThreadSample]) -> None: ...

    def next_look(self, now: int) -> int | None:
        """When it wants to see the threads again, or None if it no longer does."""


class Observer:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._loading = recorder.loading = set() if recorder.loading is None else recorder.loading
        self.lock = _thread.RLock()
        self._followers: set[Follower] = set()
        self._samples: dict[int, ThreadSample] = {}
        self._alarm = _thread.allocate_lock()
        self._is_running = False

    def look_for(self, follower: Follower) -> None:
        """Look now, and go on looking for as long as the follower wants. Call it with the lock held."""
        self._followers.add(follower)
        self._look()
        if not self._is_running:
            _thread.start_new_thread(self._run, ())  # `threading` does not list it, so the program never joins it
            self._is_running = True
        elif self._alarm.locked():
            self._alarm.release()

    def _run(self) -> None:
        try:
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            while (due := self._next_look()) is not None:
                if not self._alarm.acquire(timeout=max(0, due - monotonic_ns()) / 1e9):
                    with self.lock:
                        self._look()
        except Exception as error:
            probe.fail(error)

    def _next_look(self) -> int | None:
        with self.lock:
            now = monotonic_ns()
            due = {} if self._recorder.control.closed else {each: each.next_look(now) for each in self._followers}
            self._followers = {follower for follower, time in due.items() if time}
            self._is_running = bool(self._followers)
            return min(filter(None, due.values()), default=None)

    def _look(self) -> None:
        now, samples, frames = monotonic_ns(), {}, None
        loading = {event.tid for event in self._loading.copy()}
        for ident, thread in list(vars(threading)["_active"].items()):  # oldest first
            tid = os.getpid() if thread is threading.main_thread() else thread.native_id  # stale after a fork
            if tid and (cpu := _cpu_time(tid)) is not None:
                if (sample := self._samples.get(ident)) is None or (sample.tid, sample.cpu) != (tid, cpu):
                    frames = frames or _current_frames()
                    sample = _sample_thread(tid, cpu, frames.get(ident), tid in loading)
                samples[ident] = sample
        self._samples = samples
        if frames:
            frames.clear()  # the dict holds this frame, and that cycle would keep the program's variables alive
        for follower in self._followers:
            follower.see(now, samples)


def _cpu_time(tid: int) -> int | None:
    """Linux names a thread's clock after its id. `pthread_getcpuclockid` could crash on a thread that has ended."""
    try:
        return clock_gettime_ns(~tid << 3 | 6) if sys.platform == "linux" else None
    except OSError:
        return None


def _current_frames() -> dict[int, FrameType]:
    """Python 3.11 can deadlock if garbage is collected inside `sys._current_frames`."""
    if sys.version_info[:2] == (3, 11) and gc.isenabled():
        # `map` makes the three calls from C, so that no other thread runs, and finds the collector off, between them.
        _, frames, _ = map(vars(operator)["call"], (gc.disable, sys._current_frames, gc.enable))
        return cast(dict[int, FrameType], frames)
    return sys._current_frames()


def _sample_thread(tid: int, cpu: int, frame: FrameType | None, is_in_a_fetch: bool) -> ThreadSample:
    files, instructions, loading_files = [], [], tuple(LOADING_FILES)
    while frame:
        files.append(frame.f_code.co_filename)
        instructions.append((id(frame.f_code), frame.f_lasti))
        frame = frame.f_back
    return ThreadSample(
        tid,
        cpu,
        hash(tuple(instructions[:_DEPTH_OF_A_PLACE])),
        is_parked=not files or files[0].startswith(_PARKING_PLACES),
        runs_users_code=any(map(is_users_file, files)),
        is_loading=is_in_a_fetch or any(file.startswith(loading_files) for file in files),
    )


def is_runnable(tid: int) -> bool:
    with contextlib.suppress(OSError), open(f"/proc/self/task/{tid}/stat", "rb") as stat:
        return stat.read().rpartition(b")")[2][1:2] == b"R"
    return False


def observer_of(recorder: Recorder) -> Observer:
    observer: Observer = recorder.shared.get("observer") or recorder.shared.setdefault("observer", Observer(recorder))
    return observer

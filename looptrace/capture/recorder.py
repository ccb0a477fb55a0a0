"""Events and notes: what probes write."""

import functools
import os
import sys
import threading
import weakref
from struct import Struct
from typing import Any

from looptrace import format as fmt
from looptrace.capture.clock import Moment, ThreadClock, WallClock
from looptrace.capture.control import Control
from looptrace.capture.writer import Segment, Writer
from looptrace.format import UNKNOWN, Kind, Outcome, Stream

_EVENTS, _EVENT_SIZE, _DONE = Stream.EVENTS, fmt.EVENT.size, Outcome.DONE
_write_event, _write_end = fmt.EVENT.pack_into, fmt.EVENT_END.pack_into
_write_int32, _write_int64 = Struct("<i").pack_into, Struct("<q").pack_into
_WALL = WallClock()
_MOST_THREADS_REMEMBERED = 4096
_MOST_SUBJECTS = 10_000  # a span may be named after its step, and memory must not grow with the run
_THE_REST = {"name": "(further names)"}


def outcome_of(error: BaseException | None) -> Outcome:
    if error is None:
        return _DONE
    return Outcome.EXHAUSTED if isinstance(error, StopIteration) else Outcome.RAISED


class Event:
    """A span that is already in the file, marked as open. `Recorder.begin` fills it in, which spares a call."""

    __slots__ = ("clock", "offset", "segment", "started")

    segment: Segment
    offset: int
    clock: ThreadClock | WallClock
    started: Moment

    def set_batch(self, batch: int) -> None:
        _write_int32(self.segment.buffer, self.offset + fmt.EVENT_BATCH_OFFSET, batch)

    def set_value(self, value: int) -> None:
        _write_int64(self.segment.buffer, self.offset + fmt.EVENT_VALUE_OFFSET, value)

    def end(self, error: BaseException | None = None, count: int = 0) -> Moment:
        end, off_core, queued = now = self.clock.read()
        start, was_off_core, had_queued = self.started
        cpu, outcome = end - start - (off_core - was_off_core), _DONE if error is None else outcome_of(error)
        _write_end(self.segment.buffer, self.offset, cpu, queued - had_queued, end, count, outcome)
        return now


class Attachments:
    """Our state for the user's objects, kept beside them so that they pickle and copy as before."""

    def __init__(self) -> None:
        self._by_id: dict[int, tuple[Any, object]] = {}

    def get(self, owner: object) -> Any:
        entry = self._by_id.get(id(owner))
        return entry and entry[0]

    def set(self, owner: object, state: object) -> None:
        # The callback runs no Python, in which a signal handler's exception would be lost.
        self._by_id[id(owner)] = state, weakref.ref(owner, functools.partial(self._by_id.pop, id(owner)))


class Recorder:
    """One process's part in one run."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.control = Control(folder)
        self.flags, self.budget = self.control.words, self.control.budget
        self.writer = Writer(folder, self.control)
        self.attached = Attachments()
        self.local = threading.local()  # what probes remember per thread
        self.shared: dict[str, Any] = {}  # and per process
        self._subjects: dict[tuple[tuple[str, object], ...], int] = {}
        self._subject_ids = iter(range(1, 2**32))
        self._named_threads: set[int] = set()
        self._introduced = False

    def note(self, topic: str, /, **fields: object) -> None:
        if not self._introduced:
            self._introduced = True
            python = sys.version.split()[0]
            has_schedstat = os.path.exists("/proc/thread-self/schedstat")
            self.writer.note("process", parent=os.getppid(), python=python, has_schedstat=has_schedstat)
        self.writer.note(topic, **fields)

    def subject(self, **fields: object) -> int:
        """The number by which events refer to a loader, a source or a name."""
        key = tuple(fields.items())
        number = self._subjects.get(key)
        if number is None:
            if len(self._subjects) >= _MOST_SUBJECTS and "loader" not in fields and fields != _THE_REST:
                return self.subject(**_THE_REST)
            number = self._subjects[key] = next(self._subject_ids)
            self.note("subject", id=number, **fields)
        return number

    def clock(self) -> ThreadClock:
        try:
            clock: ThreadClock = self.local.clock
        except AttributeError:
            clock = self.local.clock = ThreadClock()
            self._name_thread(clock.tid)
        return clock

    def begin(
        self,
        kind: Kind,
        subject: int,
        epoch: int = UNKNOWN,
        batch: int = UNKNOWN,
        value: int = 0,
        wall_only: bool = False,
    ) -> Event:
        try:
            own = self.local.clock
        except AttributeError:
            own = self.clock()
        event = Event()
        event.segment, event.offset = segment, offset = self.writer.reserve(_EVENTS, _EVENT_SIZE)
        event.clock = clock = _WALL if wall_only else own
        event.started = now = clock.read()
        _write_event(segment.buffer, offset, 0, 0, 0, 0, 0, kind, now[0], value, subject, epoch, batch, own.tid)
        return event

    def add(
        self, kind: Kind, subject: int, epoch: int, batch: int, since: Moment, until: Moment, value: int = 0
    ) -> None:
        """Write a finished event of this thread."""
        (start, was_off_core, had_queued), (end, off_core, queued) = since, until
        cpu, queued, tid = end - start - (off_core - was_off_core), queued - had_queued, self.clock().tid
        segment, offset = self.writer.reserve(_EVENTS, _EVENT_SIZE)
        _write_event(segment.buffer, offset, cpu, queued, end, 0, _DONE, kind, start, value, subject, epoch, batch, tid)

    def _name_thread(self, tid: int) -> None:
        if tid not in self._named_threads:
            if len(self._named_threads) >= _MOST_THREADS_REMEMBERED:
                self._named_threads.clear()
            self._named_threads.add(tid)
            # Not current_thread(), which would register a C++ thread with `threading`.
            thread = getattr(threading, "_active", {}).get(threading.get_ident())
            self.note("thread", tid=tid, name=thread and thread.name)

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
from looptrace.capture.writer import Buffer, Writer
from looptrace.format import UNKNOWN, Kind, Outcome, Stream

_EVENTS, _EVENT_SIZE, _DONE = Stream.EVENTS, fmt.EVENT.size, Outcome.DONE
_write_event, _write_end = fmt.EVENT.pack_into, fmt.EVENT_END.pack_into
_write_int32, _write_int64 = Struct("<i").pack_into, Struct("<q").pack_into
_WALL = WallClock()


def outcome_of(error: BaseException | None) -> Outcome:
    if error is None:
        return _DONE
    return Outcome.EXHAUSTED if isinstance(error, StopIteration) else Outcome.RAISED


class Event:
    """A span that is already in the file, marked as open."""

    __slots__ = ("_buffer", "_offset", "clock", "started")

    def __init__(self, buffer: Buffer, offset: int, clock: ThreadClock | WallClock, started: Moment) -> None:
        self._buffer = buffer
        self._offset = offset
        self.clock = clock
        self.started = started

    def set_batch(self, batch: int) -> None:
        _write_int32(self._buffer, self._offset + fmt.EVENT_BATCH_OFFSET, batch)

    def set_value(self, value: int) -> None:
        _write_int64(self._buffer, self._offset + fmt.EVENT_VALUE_OFFSET, value)

    def end(self, error: BaseException | None = None, count: int = 0) -> Moment:
        wall, cpu, queued = now = self.clock.read()
        _, start_cpu, start_queued = self.started
        outcome = _DONE if error is None else outcome_of(error)
        _write_end(self._buffer, self._offset, cpu - start_cpu, queued - start_queued, wall, count, outcome)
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
        self.writer = Writer(folder, self.control.mark_write_failure)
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
        own = self.clock()
        clock = _WALL if wall_only else own
        buffer, offset, _ = self.writer.reserve(_EVENTS, _EVENT_SIZE)
        now = clock.read()
        _write_event(buffer, offset, 0, 0, 0, 0, 0, kind, now[0], value, subject, epoch, batch, own.tid)
        return Event(buffer, offset, clock, now)

    def add(
        self,
        kind: Kind,
        subject: int,
        epoch: int,
        batch: int,
        since: Moment,
        *,
        count: int = 0,
        value: int = 0,
    ) -> None:
        """Write a finished event that began, on this thread, at `since`."""
        clock = self.clock()
        end, cpu, queued = clock.read()
        buffer, offset, _ = self.writer.reserve(_EVENTS, _EVENT_SIZE)
        closing = cpu - since[1], queued - since[2], end, count, _DONE
        _write_event(buffer, offset, *closing, kind, since[0], value, subject, epoch, batch, clock.tid)

    def add_between(self, kind: Kind, subject: int, start: int, end: int, value: int) -> None:
        """Write a finished event of this thread, of which only the wall times are known."""
        buffer, offset, _ = self.writer.reserve(_EVENTS, _EVENT_SIZE)
        tid = self.clock().tid
        _write_event(buffer, offset, 0, 0, end, 0, _DONE, kind, start, value, subject, UNKNOWN, UNKNOWN, tid)

    def _name_thread(self, tid: int) -> None:
        if tid not in self._named_threads:
            self._named_threads.add(tid)
            # Not current_thread(), which would register a C++ thread with `threading`.
            thread = getattr(threading, "_active", {}).get(threading.get_ident())
            self.note("thread", tid=tid, name=thread and thread.name)

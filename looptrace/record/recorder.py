"""What probes write with."""

import functools
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any

from looptrace.record.control import Control
from looptrace.record.event_writer import Event, EventWriter
from looptrace.record.notes import Notes
from looptrace.record.writer import Writer


class Attachments:
    """Our state for the user's objects, kept beside them so that they pickle and copy as before."""

    __slots__ = ("_by_id",)

    def __init__(self) -> None:
        self._by_id: dict[int, tuple[Any, object]] = {}

    def get(self, owner: object) -> Any:
        entry = self._by_id.get(id(owner))
        return entry and entry[0]

    def set(self, owner: object, state: object) -> None:
        # The callback runs no Python, in which a signal handler's exception would be lost.
        self._by_id[id(owner)] = state, weakref.ref(owner, functools.partial(self._by_id.pop, id(owner)))


class _Local(threading.local):
    """What probes remember per thread."""

    producer = device = receipt = None


class Recorder:
    """One process's part in one run. It lends out the methods of its `EventWriter` and `Notes`, which spares a call."""

    # These are for the shortcuts that timing.py describes.
    __slots__ = ("__dict__", "__weakref__", "_main_ident", "_main_locals", "attached", "events", "loading", "local")

    def __init__(self, folder: str, control: Control | None = None) -> None:
        self.folder = folder
        self.control = control or Control(folder)
        self.flags, self.budget = self.control.words, self.control.budget
        self.writer = Writer(folder, self.control)
        self.attached = Attachments()
        self.local: Any = _Local()
        if threading.get_native_id() == os.getpid():  # Finding a thread's part of `local` takes several look-ups.
            self._main_ident, self._main_locals = threading.get_ident(), vars(self.local)
        self.shared: dict[str, Any] = {}  # what probes remember per process
        self.loading: set[Event] | None = None  # the fetches that are under way, once a probe wants to know
        self.native_wrapper: Callable[..., Callable[..., Any]] | None = None
        notes = Notes(self.writer)
        self.note, self.subject = notes.note, notes.subject
        self.events = events = self._go_native(notes) or EventWriter(self.writer, notes.name_thread)
        self.begin, self.add, self.sample_block = events.begin, events.add, events.sample_block
        self.now, self.tid = events.now, events.tid

    def _go_native(self, notes: Notes) -> EventWriter | None:
        if not self.control.options.get("native", True):
            return None
        from looptrace.record.native import extension, native_event_writer

        if extension is None:
            return None
        self.native_wrapper = extension.Wrapper
        return native_event_writer(self.writer, notes.name_thread, self.flags)

"""A process's notes, among them those that say what the numbers in its events stand for."""

import itertools
import os
import sys
import threading

from looptrace.record.writer import Writer

_MOST_THREADS_REMEMBERED = 4096
_MOST_SUBJECTS = 10_000  # a span may be named after its step, and memory must not grow with the run
_THE_REST = {"name": "(further names)"}


class Notes:
    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._subjects: dict[tuple[tuple[str, object], ...], int] = {}
        self._subject_ids = itertools.count(1)
        self._named_threads: set[int] = set()
        self._introduced = False

    def note(self, topic: str, /, **fields: object) -> None:
        if not self._introduced:
            self._introduced = True
            python = sys.version.split()[0]
            has_schedstat = os.path.exists("/proc/thread-self/schedstat")
            self._writer.note("process", parent=os.getppid(), python=python, has_schedstat=has_schedstat)
        self._writer.note(topic, **fields)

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

    def name_thread(self, tid: int) -> None:
        if tid not in self._named_threads:
            if len(self._named_threads) >= _MOST_THREADS_REMEMBERED:
                self._named_threads.clear()
            self._named_threads.add(tid)
            # Not current_thread(), which would register a C++ thread with `threading`.
            thread = getattr(threading, "_active", {}).get(threading.get_ident())
            self.note("thread", tid=tid, name=thread and thread.name)

"""Chooses the fetches to look inside, so that detail costs little however long the job runs."""

import os
import threading

from looptrace.capture.recorder import Event, Recorder
from looptrace.capture.sheet import SampleSheet
from looptrace.format import UNKNOWN, Kind
from looptrace.probes.inside.detail import Detail

# Every fetch is looked into at first. Each time this many more spans are written, half as many are.
_SPANS_BEFORE_HALVING = 10_000
_LONGEST_NAME = 200


class Look:
    """One thread's fetches for one loader. Spans carry that thread's id, by which a reader finds their fetch."""

    __slots__ = ("_fetches", "_is_thinned", "_outer", "_subjects", "detail", "is_open", "recorder", "spent", "tid")

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self.tid = recorder.clock().tid
        self.is_open = self._is_thinned = False
        self.spent = self._fetches = 0
        self.detail: Detail | None = None
        self._subjects: dict[str, int] = {}
        self._outer: Look | None = None

    def begin(self, name: str) -> Event:
        """Open a transform's span. There are so many that the CPU counters are not read."""
        self.spent += 1
        return self.recorder.begin(Kind.TRANSFORM, self.subject(name), UNKNOWN, UNKNOWN, self.tid, wall_only=True)

    def subject(self, name: str) -> int:
        if name not in self._subjects:
            self._subjects[name] = self.recorder.subject(name=name[:_LONGEST_NAME])
        return self._subjects[name]

    def open(self, sheet: SampleSheet, is_timed: bool) -> None:
        self._outer, current.look = current.look, self
        self.detail = Detail.if_due(self.recorder, self._fetches, sheet) if is_timed else None
        stride = 1 << self.spent // _SPANS_BEFORE_HALVING
        self.is_open = is_timed and self._fetches % stride == 0 and self.detail is None
        self._fetches += is_timed
        if stride > 1 and not self._is_thinned:
            self._is_thinned = True
            self.recorder.note("thinned")

    def close(self) -> None:
        current.look, self.is_open = self._outer, False
        if self.detail:
            self.detail.finish()


class _Current(threading.local):
    look: Look | None = None
    """Of the fetch that this thread is running, or helping with."""


current = _Current()
os.register_at_fork(after_in_child=lambda: vars(current).clear())


def open_look(recorder: Recorder, subject: int, sheet: SampleSheet, is_timed: bool) -> Look:
    """Call as a fetch begins, and close the look just before it ends."""
    looks: dict[int, Look] = vars(recorder.local).setdefault("looks", {})
    look = looks.get(subject) or looks.setdefault(subject, Look(recorder))
    look.open(sheet, is_timed)
    return look

"""Chooses the fetches to look inside, so that detail costs little however long the job runs."""

import os
import threading
from typing import Any

from looptrace.format import UNKNOWN, Kind
from looptrace.probes.inside.detail import Detail
from looptrace.record.event_writer import Event
from looptrace.record.recorder import Recorder
from looptrace.record.sample_block import SampleBlock

# Every fetch is looked into at first. Each time this many more spans are written, half as many are.
# Workers of later epochs get fewer, or a job that starts new ones for each would pay in full every time.
_SPANS_BEFORE_HALVING, _FEWEST_SPANS = 10_000, 200
_MOST_STAGE_SPANS = 2000  # in one fetch, which may fill a shuffle buffer of any size
_LONGEST_NAME, _MOST_NAMES = 200, 1000
_TRANSFORM = Kind.TRANSFORM


class FetchSampler:
    """One thread's fetches for one loader. Spans carry that thread's id, by which a reader finds their fetch."""

    # These are for the shortcut in libraries/pytorch/native/fetching.cpp, which repeats `open` and `close`.
    __slots__ = (
        "__dict__",
        "_allowance",
        "_current",
        "_detail",
        "_fetches",
        "_is_thinned",
        "_outer",
        "_wants_detail",
        "is_open",
        "most_spent",
        "recorder",
        "spent",
        "tid",
    )

    def __init__(self, recorder: Recorder, loader_subject: int) -> None:
        self.recorder, self.loader_subject = recorder, loader_subject
        self.tid = recorder.tid()
        self.is_open = self._is_thinned = False
        self.spent = self.most_spent = self._fetches = 0
        self.stream_stages: dict[Any, Any] = {}  # these four are for streams.py
        self.stream_stage_count = self.helpers = self.helped_until = 0
        self._allowance = max(
            _SPANS_BEFORE_HALVING // (1 + max(0, recorder.shared.get("started_in_epoch", 0))), _FEWEST_SPANS
        )
        self._wants_detail = bool(recorder.control.options.get("detail"))
        self._detail: Detail | None = None
        self._subjects: dict[str, int] = {}
        self._outer: FetchSampler | None = None
        self._current = vars(current)  # this thread's part of it, for the shortcut

    def begin(self, name: str) -> Event:
        """Open a transform's span."""
        self.spent += 1
        return self.recorder.begin(
            _TRANSFORM, self._subjects.get(name) or self.subject(name), UNKNOWN, UNKNOWN, self.tid
        )

    def subject(self, name: str) -> int:
        number = self.recorder.subject(name=name[:_LONGEST_NAME])
        if len(self._subjects) < _MOST_NAMES:
            self._subjects[name] = number
        return number

    def open(self, block: SampleBlock, is_timed: bool) -> None:
        """Call as a fetch begins, and `close` just before it ends."""
        self._outer, current.fetch_sampler, self.is_open = current.fetch_sampler, self, is_timed
        self.most_spent = self.spent + _MOST_STAGE_SPANS
        if is_timed and (self._wants_detail or self.spent >= self._allowance):
            self._choose(block)

    def _choose(self, block: SampleBlock) -> None:
        self._detail = Detail.if_due(self.recorder, self._fetches, block) if self._wants_detail else None
        stride = 1 << self.spent // self._allowance
        self.is_open = self._fetches % stride == 0 and self._detail is None
        self._fetches += 1
        if stride > 1 and not self._is_thinned:
            self._is_thinned = True
            self.recorder.note("thinned")

    def close(self) -> None:
        current.fetch_sampler, self.is_open = self._outer, False
        if self._detail:
            self._detail.finish()
            self._detail = None


class _Current(threading.local):
    fetch_sampler: FetchSampler | None = None
    """Of the fetch that this thread is running, or helping with."""
    stream_stage: Any = None
    """The tally of the stream's stage that it is running, or helping with."""


current = _Current()
os.register_at_fork(after_in_child=lambda: vars(current).clear())


def sampler_for(recorder: Recorder, subject: int) -> FetchSampler:
    fetch_samplers: dict[int, FetchSampler] = vars(recorder.local).setdefault("fetch_samplers", {})
    return fetch_samplers.get(subject) or fetch_samplers.setdefault(subject, FetchSampler(recorder, subject))

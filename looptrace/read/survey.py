"""A first pass over a file's events, which learns enough to choose what to read of a run too long to read whole."""

from dataclasses import dataclass, field

import numpy as np

from looptrace.format import Kind, Outcome
from looptrace.read.intervals import Times

WAITS_A_MARK, EVENTS_A_MARK = 4, 1024

# For each way of asking for a batch, the kinds of event that come before it and carry the batch's number.
_EARLIER = {Kind.WAIT: [Kind.SAMPLER, Kind.DISPATCH, Kind.FEED], Kind.TAKE: [Kind.WAIT]}


@dataclass
class Survey:
    """Times are on the file's own clock."""

    events: int = 0
    samples: int = 0
    stacks: int = 0
    last: int = 0
    waits: int = 0
    wait_marks: list[Times] = field(default_factory=list)
    """The start of every few waits. Ranks that train in step have their marks at the same batches."""
    event_marks: list[Times] = field(default_factory=list)
    """The same for events of any kind, for a run with too few waits to be cut by them."""
    first_waits: dict[int, int] = field(default_factory=dict)
    """By subject, and so by loader."""
    first_failure: int | None = None
    longest_fetch: tuple[int, int] = (0, 0)
    """Its length and its start."""
    lead: int = 0
    """How many batches ahead of the loop its work is."""

    @property
    def records(self) -> int:
        """A measure of the memory that reading it takes, in events."""
        return self.events + self.samples // 2

    def add(self, events: np.ndarray) -> None:
        if not len(events):
            return
        kind, start, end = (np.ascontiguousarray(events[name]) for name in ("kind", "start", "end"))
        self.last = max(self.last, int(start.max()), int(end.max()))
        self.event_marks.append(start[-self.events % EVENTS_A_MARK :: EVENTS_A_MARK].copy())
        self.events += len(events)
        if len(fetches := np.flatnonzero(kind == Kind.FETCH)):
            self._add_fetches(events, fetches, start[fetches], end[fetches])
        if len(waits := np.flatnonzero(kind == Kind.WAIT)):
            self.wait_marks.append(start[waits[-self.waits % WAITS_A_MARK :: WAITS_A_MARK]])
            self.waits += len(waits)
            subjects, firsts = np.unique(events["subject"][waits], return_index=True)
            self.first_waits = (
                dict(zip(subjects.tolist(), start[waits[firsts]].tolist(), strict=True)) | self.first_waits
            )
            self.lead = max(self.lead, _lead(events[:4096]))

    def _add_fetches(self, events: np.ndarray, rows: Times, start: Times, end: Times) -> None:
        self.samples += int(events["count"][rows].clip(0) @ (events["value"][rows] > 0).astype(np.int64))
        longest = int((end - start).argmax())
        self.longest_fetch = max(self.longest_fetch, (int(end[longest] - start[longest]), int(start[longest])))
        if self.first_failure is None and len(failed := start[events["outcome"][rows] == Outcome.RAISED]):
            self.first_failure = int(failed[0])


def _lead(events: np.ndarray) -> int:
    """Each step in a batch's journey adds how far its numbers are usually ahead of those of the next step."""
    lead = 0
    for later, earlier in _EARLIER.items():
        behind, ahead = np.flatnonzero(events["kind"] == later), np.flatnonzero(np.isin(events["kind"], earlier))
        if len(behind) and len(ahead := ahead[ahead > behind[0]]):
            latest = events["batch"][behind[np.searchsorted(behind, ahead) - 1]]
            lead += max(0, int(np.median(events["batch"][ahead] - latest)))
    return lead

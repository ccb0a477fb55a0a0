"""A worker's life as spans: its start, its fetches and their hand-offs. Where it was not seen, its peers stand in."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from looptrace.attach.library import Stage
from looptrace.attach.looks import Track
from looptrace.attach.spans.callers import Calls
from looptrace.attach.spans.estimate import BLOCKED, CPU, FIRST, IN_PART, QUEUED, USUAL, Array, Estimate, Series
from looptrace.attach.spans.sheet import Sheet, Spans
from looptrace.format import UNKNOWN, Kind, Outcome

EPOCH = 1 << 32  # A batch's address is its epoch times this, plus its number.

# The columns of a life's costs.
_FETCH, _COLLATE, _OTHERS, _SENDING = slice(0, 3), slice(3, 6), 6, 7


class Worker(NamedTuple):
    id: int
    track: Track
    epochs: list[Calls]
    """Those that it served."""

    @property
    def spawning(self) -> tuple[float, float]:
        """Its even share of the time in which the caller started its epoch's workers."""
        start, end, _ = (each[0] for each in self.epochs[0].between(Stage.SPAWN))
        share = (end - start) / len(self.epochs[0].of.epoch.workers)
        return start + self.id * share, start + (self.id + 1) * share


@dataclass
class Life:
    """Each array has a row for each of its fetches."""

    worker: Worker
    began: float
    ended: float
    starting: Array | None
    """What its start took, in the columns of an `Estimate`. None if it has yet to finish starting."""
    addresses: Array
    kinds: Array
    start: Array
    costs: Array

    @classmethod
    def seen(cls, worker: Worker, series: Series, addresses: Array, estimate: Estimate) -> "Life":
        starting, edges = estimate.of(Stage.STARTUP), series.edges
        costs = np.column_stack([*map(estimate.of, (Stage.FETCH, Stage.COLLATE)), estimate.others, estimate.sending])
        own = addresses != UNKNOWN
        rows = addresses[own], series.kinds[own], (edges[:-1] + starting.sum(axis=1))[own], costs[own]
        return cls(worker, edges[0], edges[-1], None if series.stages[-1] == Stage.STARTUP else starting.sum(0), *rows)

    @classmethod
    def unseen(cls, worker: Worker) -> "Life":
        born = sum(worker.spawning) / 2
        return cls(worker, born, born, None, np.empty(0, int), np.empty(0, int), np.empty(0), np.empty((0, 8)))

    @property
    def end(self) -> Array:
        return np.asarray(self.start + self.costs[:, :_OTHERS].sum(axis=1))

    def complete(self, addresses: Array, sent: Array, peers: "Typical") -> None:
        """For a worker that has ended: adds whatever followed its last look. These are all of its tasks."""
        if self.starting is None:
            self.starting = np.maximum(
                peers.starting, [self.ended - self.began, 0, 0] if self.worker.track.looks else 0
            )
        kept = self.kinds != IN_PART if len(self.kinds) < 2 else (self.kinds != IN_PART) | (self.start < self.start[-1])
        free_at = max([self.began + self.starting.sum(), *self.end[kept], *self.start[~kept]])
        self.addresses, self.kinds, self.start, self.costs = (
            each[kept] for each in (self.addresses, self.kinds, self.start, self.costs)
        )
        is_later = addresses > self.addresses.max(initial=UNKNOWN)
        kinds = np.where((addresses == addresses[:1]) & self.worker.track.is_new, FIRST, USUAL)[is_later]
        costs = np.where((kinds == FIRST)[:, None], peers.first, peers.usual)
        # Each fetch begins once the one before has ended, and its task has been sent.
        before = np.cumsum(lengths := costs[:, :_OTHERS].sum(axis=1)) - lengths
        start = np.maximum.accumulate(np.maximum(sent[is_later] - before, free_at)) + before
        self.addresses, self.kinds = np.append(self.addresses, addresses[is_later]), np.append(self.kinds, kinds)
        self.start, self.costs = np.append(self.start, start), np.concatenate([self.costs, costs])
        self.ended = max(self.ended, self.worker.epochs[-1].end[-1], *self.end[-1:])

    def start_later(self, delay: float) -> None:
        """Its start took that much longer than the looks showed, and its fetches follow as soon as they can."""
        if self.starting is not None and len(self.start):
            self.starting = self.starting + np.eye(3)[BLOCKED] * delay
            before = np.cumsum(lengths := self.end - self.start) - lengths
            self.start = np.maximum(self.start, self.start[0] + delay + before)
            self.ended = max(self.ended, self.end[-1])


class Typical(NamedTuple):
    """What the workers that were seen took, on average."""

    starting: Array
    first: Array
    usual: Array

    @classmethod
    def of(cls, lives: list[Life]) -> "Typical | None":
        kinds = np.concatenate([[], *(life.kinds for life in lives)])
        if not (is_whole := kinds != IN_PART).any():
            return None
        costs = np.concatenate([life.costs for life in lives])
        starts = [x.starting for x in lives if x.worker.track.is_new and x.starting is not None] or [np.zeros(3)]
        means = (costs[kinds == kind if kind in kinds else is_whole].mean(axis=0) for kind in (FIRST, USUAL))
        return cls(np.mean(starts, axis=0), *means)


def write_life(sheet: Sheet, life: Life, source: int | None, size: int) -> None:
    """`source` is the one of its loader's that it calls, and `size` how many samples each of its fetches has."""
    (number, track, (calls, *_)), costs, end = life.worker, life.costs, life.end
    subject, loading = dict[str, Any](loader=calls.key), costs[:, _FETCH] + costs[:, _COLLATE]
    if track.pid == calls.loader.caller.pid:
        subject["worker_id"] = number  # It is a thread.
    else:
        _write_process(sheet, life, loading)

    is_whole, collate_start = life.kinds != IN_PART, life.start + costs[:, _FETCH].sum(axis=1)
    epoch, batch = np.divmod(life.addresses, EPOCH)
    fetches = Spans(Kind.FETCH, track.tid, {**subject, "source": source}, life.start, end, loading, epoch, batch, size)
    outcome = np.where(is_whole, Outcome.DONE, Outcome.SEEN_IN_PART)
    loads = fetches._replace(
        outcome=outcome, collate_start=collate_start * (end > collate_start), others=costs[:, _OTHERS]
    )
    sheet.add(track, loads, is_whole | (end > life.start))
    sheet.mark(track, None, Stage.FETCH, life.start, collate_start)
    sheet.mark(track, None, Stage.COLLATE, collate_start, end)
    if track.sender:
        sending = np.outer(costs[:, _SENDING], [1, 0, 0])
        hand_offs = fetches._replace(kind=Kind.SERIALIZE, tid=track.sender, start=end, size=UNKNOWN, amounts=sending)
        sheet.add(track, hand_offs._replace(end=end + costs[:, _SENDING]), is_whole)


def _write_process(sheet: Sheet, life: Life, loading: Array) -> None:
    number, track, (calls, *_) = life.worker
    subject, starting = {"loader": calls.key}, np.zeros(3) if life.starting is None else life.starting
    sheet.note(track.pid, "worker", loader=calls.key, epoch=calls.of.number, worker_id=number)
    sheet.lifetimes[track.pid] = life.began, life.ended
    began, ended = np.array([[life.began], [life.ended]])
    sheet.add(
        track, Spans(Kind.WORKER, track.tid, subject, began, ended, starting + loading.sum(0)[None], calls.of.number)
    )
    if life.starting is not None:
        used = {"cpu": int(starting[CPU]), "queued": int(starting[QUEUED])} if track.is_new else {}
        sheet.note(track.pid, "ready", time=int(life.began + starting.sum()), cores=track.cores, **used)
    if track.is_new:
        caller, (since, until) = calls.loader.caller, np.array(life.worker.spawning)[:, None]
        amounts = calls.costs.of(Stage.SPAWN)[:1] / len(calls.of.epoch.workers)
        spawn = Spans(Kind.SPAWN, caller.tid, {**subject, "worker_id": number}, since, until, amounts, calls.of.number)
        sheet.add(caller, spawn._replace(size=track.pid))

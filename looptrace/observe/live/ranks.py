"""Whether some of a launcher's ranks ran out of batches just as another took one more."""

from itertools import chain, islice
from typing import NamedTuple

from looptrace import words
from looptrace.format import Kind, Outcome
from looptrace.observe.live.job import LiveJob
from looptrace.observe.live.tail import Tail

_MOST_EVENTS = 30_000  # how far back to look


class _Position(NamedTuple):
    epoch: int
    batches: int
    time: int
    """Of the loader's last answer."""
    has_run_out: bool


class RankEnds:
    def __init__(self, job: LiveJob) -> None:
        self._job = job

    def is_of_a_rank(self, key: str | None) -> bool:
        return (self._job.loaders.get(str(key), {}).get("world_size") or 1) > 1

    def describe(self, key: str, within_ns: float) -> str | None:
        """The start of a sentence that ends in this loader's rank, if others ran out at about its last batch."""
        name, loaders = self._job.loader_name(key), self._job.loaders
        positions = {
            other: position
            for tail in chain(self._job.tails(), self._job.ended_tails())
            for other in tail.loaders
            if self._job.loader_name(other) == name and (position := _position(tail, other))
        }
        own, note = positions.get(key), loaders[key]
        if own is None or (own.has_run_out and not note.get("reads_ahead")):
            return None
        short = {
            loaders[other]["rank"]: end
            for other, end in positions.items()
            # A rank whose epochs are shorter may have got through more of them.
            if end.has_run_out and (-end.epoch, end.batches) < (-own.epoch, own.batches)
            if abs(end.time - own.time) < within_ns
        }
        if not short:
            return None
        # A stream's workers number their tasks, of which some bring no batch.
        is_counted = not (note.get("stream") and note["settings"].get("num_workers", 0) > 1)
        after = words.when(is_counted, f" after {words.count(min(end.batches for end in short.values()), 'batch')}")
        return f"{name} ran out in {words.ranks(list(short))}{after}, but rank {note['rank']}"


def _position(tail: Tail, key: str) -> _Position | None:
    last = None
    for event in islice(tail.newest_events(), _MOST_EVENTS):
        if event.kind == Kind.WAIT and tail.subjects.get(event.subject, {}).get("loader") == key:
            last = last or event
            if event.outcome == Outcome.DONE:
                batches = event.batch + 1 if event.epoch == last.epoch else 0
                return _Position(last.epoch, batches, last.end, last.outcome == Outcome.EXHAUSTED)
    return None

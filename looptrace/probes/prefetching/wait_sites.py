"""Learns where a thread waits for batches: at a place that it leaves as a batch is handed over, and at no other time.

This needs no knowledge of what carries the batch. A training step is told from a wait because the time at which it
ends has nothing to do with the arrival of a batch.
"""

from collections import defaultdict
from dataclasses import dataclass

from looptrace.probes.prefetching.observer import ThreadSample

_MOST_PLACES = 4096
_BUSY = 0.2  # of a core


@dataclass
class _Record:
    """How a thread has left one place."""

    woken: int = 0
    otherwise: int = 0
    was_asleep: bool = False

    @property
    def is_a_wait(self) -> bool:
        return self.woken > 2 * self.otherwise


@dataclass
class Stay:
    """A stretch for which a thread was seen at one place."""

    place: int
    start: int
    cpu_at_start: int
    wakeups: int = 0
    """How often it was seen to have run, and yet to be there still."""
    batches: int = 0
    """How many were handed over meanwhile."""

    @property
    def is_polling(self) -> bool:
        """Its first wakeup does not count, since it may have been seen there just before it went to sleep."""
        return self.wakeups > 2 * self.batches + 1


@dataclass
class Encounter:
    """What a thread was doing as one batch was handed over, and when it next moved."""

    stay: Stay
    was_polling: bool
    was_asleep: bool
    wakeups: int = 0
    left: tuple[int, int] | None = None
    """The times of the two samples between which it moved."""


class WaitSites:
    """The places at which one thread has been seen, and which of them are waits for one loader's batches."""

    def __init__(self, now: int, sample: ThreadSample) -> None:
        self.sample, self._seen_at = sample, now
        self._stay = Stay(sample.place, now, sample.cpu)
        self._records: dict[int, _Record] = defaultdict(_Record)
        self.encounter: Encounter | None = None
        self.is_working = False
        self.worked = 0
        """Nanoseconds in which it neither waited nor polled."""
        self.has_loaded = self.has_run_users_code = False

    @property
    def waits_for_batches(self) -> bool:
        return any(record.is_a_wait and record.was_asleep for record in self._records.values())

    def forget_last_sample(self) -> None:
        self._seen_at = 0

    def see(self, now: int, sample: ThreadSample) -> None:
        if not self._seen_at:
            self.sample, self._seen_at, self._stay = sample, now, Stay(sample.place, now, sample.cpu)
        stay, encounter, elapsed = self._stay, self.encounter, now - self._seen_at
        has_run, has_moved = sample.cpu != self.sample.cpu, sample.place != stay.place
        is_met = encounter is not None and encounter.left is None
        if encounter and is_met and has_run:
            encounter.wakeups += 1
            if has_moved or not encounter.was_polling or self._is_a_wait(stay.place):
                encounter.left = self._seen_at, now
                has_moved |= self._is_a_wait(stay.place) or stay.batches == 1  # it may be back already
        if has_moved:
            if not is_met and len(self._records) < _MOST_PLACES and not self._has_just_left(stay):
                self._records[stay.place].otherwise += 1
            stay = self._stay = Stay(sample.place, self._seen_at + elapsed // 2, sample.cpu)
        else:
            stay.wakeups += has_run
        is_busy = sample.cpu - self.sample.cpu > _BUSY * elapsed
        self.is_working = not (sample.is_parked or self._is_a_wait(stay.place) or (stay.is_polling and not is_busy))
        self.worked += elapsed * self.is_working
        self.has_loaded |= sample.is_loading
        self.has_run_users_code |= sample.runs_users_code
        self.sample, self._seen_at = sample, now

    def meet_batch(self, now: int) -> None:
        stay = self._stay
        was_asleep = self.sample.cpu - stay.cpu_at_start < _BUSY * (now - stay.start) and stay.start < now - 2_000_000
        self.encounter = Encounter(stay, stay.is_polling, was_asleep)
        stay.batches += 1

    def judge(self, hand_overs: list[tuple[int, int]], is_on_its_way: bool) -> tuple[int, int] | None:
        """Close the encounter. Returns the thread's wait for that batch, if it was waiting.

        `hand_overs` are the moments at which the batch may have been passed on, each with the latest time at which a
        thread that it woke would have run. `is_on_its_way` says that it is too early to tell whether this one will.
        """
        encounter, self.encounter = self.encounter, None
        if encounter is None:
            return None
        stay, left = encounter.stay, encounter.left
        record = self._records[stay.place] if len(self._records) < _MOST_PLACES else self._records.get(stay.place)
        if record is None:
            return None
        was_prompt = left is not None and any(left[1] >= moment and left[0] < latest for moment, latest in hand_overs)
        if was_prompt or (left and encounter.was_polling and encounter.wakeups <= 2):
            record.woken += 1
            record.was_asleep |= encounter.was_asleep
        elif left or not (encounter.was_polling or is_on_its_way):
            record.otherwise += 1
        if not record.is_a_wait:
            return None
        handed = hand_overs[0][0]
        return min(stay.start, handed), max(handed, left[0]) if left else handed

    def _is_a_wait(self, place: int) -> bool:
        return place in self._records and self._records[place].is_a_wait

    def _has_just_left(self, stay: Stay) -> bool:
        """A thread that has been woken runs in the kernel, and waits for the GIL, before it is seen to move."""
        left = self.encounter.left if self.encounter and self.encounter.stay.place == stay.place else None
        return left is not None and stay.start >= left[0] and stay.batches == 0 and self._seen_at - left[1] < 6_000_000

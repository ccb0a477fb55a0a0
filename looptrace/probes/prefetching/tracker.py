"""One loader that is used off the main thread, and the thread that trains on its batches."""

import threading
from collections import deque
from typing import NamedTuple, Protocol

from looptrace.format import Kind
from looptrace.probes.prefetching.observer import ThreadSample, is_runnable, observer_of
from looptrace.probes.prefetching.wait_sites import WaitSites
from looptrace.record.clock import Moment
from looptrace.record.recorder import Recorder

UNBOUNDED = 2**20

_WAKING_NS = 2_000_000  # a thread that is woken by a batch is expected to run within this time
_LOOKS_A_BATCH, _SHORTEST_NS, _LONGEST_NS = 12, 1_500_000, 20_000_000
_IDLE_NS = 5 * 10**9  # a loader that nobody has asked for this long is no longer followed
_BATCHES_TO_DECIDE, _BATCHES_TO_RECHECK = 32, 16
_NEGLIGIBLE_SHARE, _LEAST_STEP_SHARE = 0.02, 0.05


class PrefetchedLoader(Protocol):
    key: str
    subject: int
    is_prefetched: bool

    def count_prefetched_wait(self, nanoseconds: int) -> None: ...


class _Batch(NamedTuple):
    epoch: int
    number: int
    ready: int
    cpu: dict[int, int]
    """Each other thread's CPU time then."""


class PrefetchTracker:
    """Follows the thread that asks the loader, called the producer, to learn whether it trains or only prefetches."""

    def __init__(self, recorder: Recorder, loader: PrefetchedLoader) -> None:
        self.recorder, self.loader, self._observer = recorder, loader, observer_of(recorder)
        self.loop_tid: int | None = None
        self.reports = self.puts = 0
        """How often the producer was seen to pass on mere figures, such as a loss, and how often a batch."""
        self.intermediaries: set[int] = set()
        """Threads that take batches only to pass them on again."""
        self._threads: dict[int, WaitSites] = {}
        self._producers: set[int] = set()
        self._producer = 0
        self._is_asking = self._has_exact_takes = False
        self._may_watch = True
        self._batches, self._watch_until = 0, _BATCHES_TO_DECIDE
        self._watched = self._seen_at = self._asked_at = self._period = 0
        self._own_work = 0  # the time that the producer has worked outside the loader
        self._idle = 0  # the time that it has been idle since its last batch
        self._hand_overs: list[tuple[int, int]] = []
        self._batch: _Batch | None = None
        self._last_take: tuple[_Batch, int] | None = None
        self._exact_waits: deque[tuple[int, int, int]] = deque(maxlen=64)  # epoch, batch and start
        self._note_loop(None)

    @property
    def _is_watching(self) -> bool:
        return self._may_watch and self._batches < self._watch_until

    def follow_only_channels(self) -> None:
        """With several producers at once, sampling cannot tell which batch a thread was waiting for."""
        self._may_watch = False

    def ask(self, now: int) -> None:
        """The producer is about to ask for a batch."""
        if not self._is_watching:
            return
        with self._observer.lock:
            self._producers.add(ident := threading.get_ident())
            was_working = ident in self._threads and self._threads[ident].is_working
            if self._batch and was_working:  # it may have worked on the batch before passing it on
                self._hand_overs.append((now, now + _WAKING_NS))
            if self._batch and not (self.puts and self._has_exact_takes):
                self._add(Kind.PUT, self._batch, (now - self._idle, 0, 0), now, 0, 2 if self._idle else UNBOUNDED)
            self._producer, self._is_asking, self._asked_at = ident, True, now
            self._observer.look_for(self)

    def answer(self, now: int, epoch: int, batch: int | None) -> None:
        """The producer's call has returned, with a batch or without."""
        if not (self._is_watching and self._is_asking):
            self._batch = None
            self._batches += batch is not None
            if self.loop_tid is None and self._batches.bit_count() == 1:  # the loop may only now have come for them
                self._watch_until = self._batches + _BATCHES_TO_RECHECK
            return
        with self._observer.lock:
            self._observer.look_for(self)
            self._is_asking, previous = False, self._batch
            self._settle(now)
            if batch is None:
                return
            self._batches += 1
            self._period = now - (previous.ready if previous else self._asked_at)
            self._batch = _Batch(epoch, batch, now, {ident: each.sample.cpu for ident, each in self._threads.items()})
            self._hand_overs, self._idle = [(now, now + _WAKING_NS)], 0
            for ident, sites in self._threads.items():
                if ident not in self._producers:
                    sites.meet_batch(now)
            if self.loop_tid and not self._has_exact_takes:
                self._watch_until = max(self._watch_until, self._batches + _BATCHES_TO_RECHECK)

    def take(self, tid: int, epoch: int, batch: int, since: int, now: int, may_have_waited_elsewhere: bool) -> None:
        """A thread has been seen to take a batch, in a call that began at `since`."""
        if tid != self.loop_tid:
            if self.loop_tid and any(seen[:2] == (epoch, batch) for seen in self._exact_waits):
                self.intermediaries.add(self.loop_tid)
            self._note_loop(tid)
        self._has_exact_takes = True
        self._exact_waits.append((epoch, batch, since))
        self.loader.count_prefetched_wait(now - since)
        if may_have_waited_elsewhere:
            self._watch_until = max(self._watch_until, self._batches + _BATCHES_TO_RECHECK)

    def see(self, now: int, samples: dict[int, ThreadSample]) -> None:
        """Only threads older than the producer can be its loop. Younger ones are its helpers, such as a logger."""
        elapsed, self._seen_at, followed = now - self._seen_at if self._seen_at else 0, now, {}
        for ident, sample in samples.items():
            sites = self._threads.get(ident)
            followed[ident] = sites if sites and sites.sample.tid == sample.tid else WaitSites(now, sample)
            followed[ident].see(now, sample)
            if ident == self._producer:
                break
        self._threads = followed
        self._watched += elapsed
        if not self._is_asking and (producer := followed.get(self._producer)):
            self._own_work += elapsed * producer.is_working
            self._idle += elapsed * (not producer.is_working)
        if self._hand_overs and self._hand_overs[-1][1] <= now and self._hand_overs[-1][1] > now - elapsed:
            self._allow_for_a_late_wakeup(now)

    def next_look(self, now: int) -> int | None:
        last_active = max(self._asked_at, self._batch.ready if self._batch else 0)
        if not self._is_watching or not (self._is_asking or now < last_active + _IDLE_NS):
            self._seen_at = 0
            for sites in self._threads.values():
                sites.forget_last_sample()
            return None
        period = max(self._period, (now - last_active) // 2)
        due = self._seen_at + min(max(period // _LOOKS_A_BATCH, _SHORTEST_NS), _LONGEST_NS)
        return min([due, *(latest for _, latest in self._hand_overs if latest > self._seen_at)])

    def _allow_for_a_late_wakeup(self, now: int) -> None:
        """On a crowded machine, a thread that has been woken may not run for a while."""
        unmoved = (each for each in self._threads.values() if each.encounter and each.encounter.left is None)
        moment, _ = self._hand_overs[-1]
        is_late = any(each.encounter.was_asleep and is_runnable(each.sample.tid) for each in unmoved if each.encounter)
        self._hand_overs[-1] = moment, now + _WAKING_NS if is_late else now

    def _settle(self, now: int) -> None:
        """Judge who waited for the last batch, and who the loop is."""
        batch, self._batch = self._batch, None
        if batch is None:
            return
        is_early = now < self._hand_overs[-1][1]
        waits = {ident: sites.judge(self._hand_overs, is_early) for ident, sites in self._threads.items()}
        if (ident := self._likeliest_loop()) is None:
            return
        loop = self._threads[ident]
        if not self._has_exact_takes and (tid := loop.sample.tid if self._is_the_loop(loop) else None) != self.loop_tid:
            self._note_loop(tid)
        self._record_take(batch, ident, *(waits[ident] or (batch.ready, batch.ready)))

    def _likeliest_loop(self) -> int | None:
        others = {ident: each for ident, each in self._threads.items() if ident not in self._producers}
        if self._has_exact_takes:
            return next((ident for ident, each in others.items() if each.sample.tid == self.loop_tid), None)
        producer = self._threads.get(self._producer)
        in_libraries = not (producer and producer.has_run_users_code)
        main = threading.main_thread().ident
        fit = [
            i for i, x in others.items() if not x.has_loaded and (x.has_run_users_code or (in_libraries and i == main))
        ]
        return max(fit, key=lambda ident: (others[ident].waits_for_batches, others[ident].worked), default=None)

    def _is_the_loop(self, other: WaitSites) -> bool:
        elapsed = self._watched
        if self._producer not in self._threads:  # `threading` did not start it, so nothing is known of its work
            return False
        if self._own_work <= _NEGLIGIBLE_SHARE * elapsed:  # so the producer cannot be training
            return other.waits_for_batches or other.worked > elapsed / 2
        is_reporting = 2 * self.reports >= self._batches
        return other.waits_for_batches and not is_reporting and other.worked >= _LEAST_STEP_SHARE * self._own_work

    def _record_take(self, batch: _Batch, ident: int, start: int, end: int) -> None:
        """Write the loop's step and wait, with its thread id as the value. A batch that was ready has a wait of 0."""
        tid, (last, got) = self._threads[ident].sample.tid, self._last_take or (batch, 0)
        start, end = max(start, got), max(end, got)
        if got and last.epoch == batch.epoch:
            cpu = batch.cpu.get(ident, 0) - last.cpu.get(ident, batch.cpu.get(ident, 0))
            self._add(Kind.STEP, last, (got, 0, 0), start, min(max(cpu, 0), start - got), tid)
        self._add(Kind.TAKE, batch, (start, 0, 0), end, 0, tid)
        self._last_take = batch, end
        exact = (since for epoch, number, since in self._exact_waits if (epoch, number) == batch[:2])
        self.loader.count_prefetched_wait(max(0, min([end, *exact]) - start))

    def _add(self, kind: Kind, batch: _Batch, since: Moment, end: int, cpu: int, value: int) -> None:
        until = end, end - since[0] - cpu, 0
        self.recorder.add(kind, self.loader.subject, batch.epoch, batch.number, since, until, value)

    def _note_loop(self, tid: int | None) -> None:
        self.loop_tid, self.loader.is_prefetched = tid, tid is not None
        self.recorder.note("relay", loader=self.loader.key, tid=tid)

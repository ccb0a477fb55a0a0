"""A watched function that several threads call at once. They are its workers, and the loop takes their results."""

import itertools
import sys
import threading
from collections.abc import Callable
from typing import Any

from looptrace.format import Kind
from looptrace.probes.batch_sizes import samples_in
from looptrace.probes.chains import Chain
from looptrace.probes.loop import Loop
from looptrace.probes.prefetching import channels
from looptrace.probes.prefetching.observer import probe
from looptrace.probes.prefetching.tracker import PrefetchTracker
from looptrace.record import session
from looptrace.record.probe import Hook
from looptrace.record.recorder import Recorder

_MOST_UNTAKEN = 4096


class Calls:
    """Those of one function from one other. Until two overlap, each is the wait of the thread that makes it."""

    def __init__(self, chain: Chain) -> None:
        self.chain = chain
        self._callers: set[int] = set()
        self._numbers = itertools.count()
        self._loops = threading.local()
        self._is_pooled = False

    def time(self) -> Hook:
        if (caller := threading.get_ident()) in self._callers:
            return
        self._callers.add(caller)
        if len(self._callers) > 1 and not self._is_pooled:
            self._become_a_pool()
        try:
            number = next(self._numbers)
            if not self._is_pooled:
                self.chain.batch = number
            yield from self._in_a_pool(number) if self._is_pooled else self.chain.wait()
        finally:
            self._callers.discard(caller)

    def _become_a_pool(self) -> None:
        self._is_pooled, recorder, loader = True, self.chain.recorder, self.chain.loader
        recorder.note("pooled", loader=loader.key, is_pooled=True)
        loader.tracker = loader.tracker or PrefetchTracker(recorder, loader)
        loader.tracker.follow_only_channels()
        channels.watch_channels()
        if "untaken" not in recorder.shared and (pool := sys.modules.get("multiprocessing.pool")):
            recorder.shared["untaken"] = {}
            for owner, name in (
                (pool.ApplyResult, "get"),
                (pool.IMapIterator, "next"),
                (pool.IMapIterator, "__next__"),
            ):
                session.on_stop(probe.patch(owner, name, _take_from_a_thread_pool))

    def _in_a_pool(self, number: int) -> Hook:
        recorder, loader = self.chain.recorder, self.chain.loader
        loop = vars(self._loops).get("own") or vars(self._loops).setdefault("own", Loop(recorder, loader))
        event, fetch = loop.enter(Kind.WAIT, 0, number), recorder.begin(Kind.FETCH, self.chain.stages[0], 0, number)
        data, error = yield None
        fetch.end(error, size := 0 if error else samples_in(data))
        if error is not None:
            loop.leave(event, error)
            return
        loop.deliver(event, 0, number, size, data)
        if (untaken := recorder.shared.get("untaken")) is not None and loader.tracker:
            if len(untaken) >= _MOST_UNTAKEN:
                untaken.clear()
            untaken[id(data)] = channels.Delivery(loader.tracker, 0, number, id(data), recorder.now()[0])


def _take_from_a_thread_pool(recorder: Recorder, *_: object, **__: object) -> Hook:
    """multiprocessing's ThreadPool passes results through queues written in C, so they are known by identity."""
    since = recorder.now()
    result, _error = yield None
    find: Callable[..., Any] = recorder.shared["untaken"].pop
    parts = [result, *result] if type(result) is list else [result]
    if deliveries := [each for part in parts if (each := find(id(part), None))]:
        channels.take(recorder, deliveries, since)

"""One PyDataset as one call to `fit`, `evaluate` or `predict` uses it."""

import itertools
import sys
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

from looptrace.format import UNKNOWN, Kind
from looptrace.libraries.keras import LIBRARY, TICKETS_IN_AN_EPOCH
from looptrace.libraries.keras.probe import trainers
from looptrace.libraries.keras.probe.origins import Origin
from looptrace.probes.batch_sizes import bytes_in, samples_in
from looptrace.probes.chains import Chain, Link, chain_for
from looptrace.probes.failures import note_failure
from looptrace.record.probe import Hook, Probe
from looptrace.record.recorder import Recorder

probe = Probe("Keras")

_MOST_AHEAD = 2**20


class _Ready(NamedTuple):
    ticket: int
    samples: int


class Feed:
    """It refers to neither the dataset nor Keras's adapter for it."""

    def __init__(self, recorder: Recorder, origin: Origin, facts: dict[str, Any]) -> None:
        self.recorder, self._origin, self.facts = recorder, origin, facts
        self.chain: Chain | None = None
        """It is made as the first epoch begins, since only then is its purpose known."""
        self.epoch = UNKNOWN
        """The one for which loading now begins. Whatever Keras loads to build the model belongs to none."""
        self.is_in_an_epoch = False
        self._dispatched: deque[int] = deque(maxlen=_MOST_AHEAD)
        self._ready: deque[_Ready] = deque(maxlen=_MOST_AHEAD)

    def find_chain(self) -> Chain:
        if self.chain is None:
            link = Link(name="__getitem__", runs_on=self.facts["runs_on"], whole_batches=True)
            facts = self.facts | {"kind": LIBRARY.kind, "version": str(vars(sys.modules["keras"]).get("__version__"))}
            site, passes_settings_at, calls_super = self._origin
            facts |= {
                "purpose": trainers.purpose(),
                "passes_settings_at": passes_settings_at,
                "calls_super": calls_super,
            }
            self.chain = chain_for(self.recorder, site, [link], **facts)
            self.chain.serve(self)
        return self.chain

    def begin_epoch(self) -> Hook:
        chain, self.is_in_an_epoch = self.find_chain(), not trainers.is_building()
        self.epoch = chain.epoch + 1 if self.is_in_an_epoch else UNKNOWN
        if self.is_in_an_epoch:
            yield from chain.begin_epoch()

    def end_epoch(self) -> Hook:
        """Keras counts an epoch's batches, and never asks for one more. To the loop this call is that last wait."""
        if not (self.chain and self.is_in_an_epoch):
            return
        event = self.chain.enter(Kind.WAIT, self.epoch, self.chain.batch)
        self._ending_since = event.started
        _, error = yield None
        # What is left once the workers have stopped is the dataset's own on_epoch_end.
        subject, now = self.chain.loader.subject, self.recorder.now()
        self.recorder.add(Kind.PREPARE, subject, self.epoch, UNKNOWN, self._ending_since, now)
        self.chain.leave(event, error or StopIteration())
        self.is_in_an_epoch, self.chain.has_ended = False, True

    def stop_workers(self) -> Hook:
        if self.chain and self.is_in_an_epoch:
            event = self.recorder.begin(Kind.SHUTDOWN, self.chain.loader.subject, self.epoch)
            _, error = yield None
            self._ending_since = event.end(error)

    def dispatch(self, index: int) -> None:
        """Workers' batches reach the loop in the order in which they were asked for, even across epochs."""
        self._dispatched.append(_ticket(self.epoch, index))

    def new_pass(self) -> "Pass":
        """What TensorFlow had prefetched from the last one is thrown away."""
        self._ready = deque(maxlen=_MOST_AHEAD)
        return Pass(self, self._dispatched if self.facts["runs_on"] != "caller" else None, self._ready)

    def wait(self) -> Hook:
        if not ((chain := self.chain) and self.is_in_an_epoch):
            return
        event = chain.enter(Kind.WAIT, self.epoch, chain.batch)
        batch, error = yield None
        if error is not None:
            chain.leave(event, error)
            return
        ticket, samples = self._ready.popleft() if self._ready else _Ready(0, 1)
        event.set_value(ticket)
        chain.deliver(event, self.epoch, chain.batch, samples, batch)
        chain.batch += 1

    def cannot_time_waits(self) -> None:
        self.recorder.note("unseen-waits", loader=self.find_chain().loader.key, are_waits_unseen=True)


class Pass:
    """One of the generators through which Keras takes batches. With `steps_per_epoch`, it outlasts an epoch."""

    def __init__(self, feed: Feed, dispatched: deque[int] | None, ready: deque[_Ready]) -> None:
        self._feed, self._dispatched, self._ready = feed, dispatched, ready
        self._positions: Iterator[int] = itertools.count()

    def produce(self, recorder: Recorder, _: object) -> Hook:
        feed, position, fetch = self._feed, next(self._positions), None
        ticket = _ticket(feed.epoch, position)
        if self._dispatched is None and feed.chain and feed.epoch != UNKNOWN:
            fetch = recorder.begin(Kind.FETCH, feed.chain.stages[0], feed.epoch, position)
        batch, error = yield None
        samples = 0 if error else samples_in(batch)
        if fetch:
            fetch.end(error, samples)
            note_failure(recorder, error)
        if error is None:
            self._ready.append(_Ready(self._dispatched.popleft() if self._dispatched else ticket, samples))
        if error is None and feed.chain and not feed.chain.loader.delivered and not position:
            recorder.note("batch", loader=feed.chain.loader.key, tensors=0, bytes=bytes_in(batch))


def _ticket(epoch: int, number: int) -> int:
    return (epoch + 2) * TICKETS_IN_AN_EPOCH + number

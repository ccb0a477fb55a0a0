"""Constructed jobs whose GPU is the stand-in, timed by looptrace's real clock. Hours of them take moments."""

import sys
import types
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import stand_in
import stand_in_torch

from looptrace.format import Kind
from looptrace.probes.device import clock

sys.path.append(str(Path(__file__).parents[1] / "analysis"))
import constructed


class Bench:
    """One GPU, and a thread's clock on it. `now` is in seconds, and only moves when it is set."""

    def __init__(self, is_a_rank=False, **options):
        self.now, self._is_a_rank = constructed.ORIGIN / 1e9, is_a_rank
        self.gpu = stand_in.Gpu(lambda: self.now, queue_depth=10**6, **options)
        self.gpu.start()
        self.torch = stand_in_torch.without_torch(self.gpu)
        self.written, self.truths = [], []
        """Each wait's batch, start, end and step as the clock wrote them; and when the GPU really reached its end."""
        self.recorder = types.SimpleNamespace(
            note=lambda *_, **__: None,
            tid=lambda: 1,
            add=lambda kind, subject, epoch, batch, start, end, step: self.written.append(
                (epoch, batch, start[0], end[0], step)
            ),
            shared={"meters": defaultdict(lambda: types.SimpleNamespace(device_idle=None))},
        )
        with self.in_force():
            self.clock = clock.DeviceClock(self.recorder, self.torch, stand_in.IN_USE)

    def in_force(self):
        replacements = {
            "monotonic_ns": lambda: round(self.now * 1e9),
            "is_one_of_several_ranks": self._is_a_rank.__bool__,
        }
        return mock.patch.dict(vars(clock), replacements)

    def wait(self, seconds, batch=0, epoch=0):
        with self.in_force():
            self.clock.begin_wait(is_tentative=False)
            self.now += seconds
            self.clock.end_wait(1, epoch, batch, was_tentative=False)
        self.truths.append(self.gpu.current.recent[-1] if self.gpu.current.recent else None)

    def switch_to(self, stream):
        self.gpu.current = stream
        self.clock.streams.note_switch()

    @property
    def idle(self):
        return [(end - start) / 1e9 for _, _, start, end, _ in self.written]

    @property
    def errors(self):
        """In seconds, how late each wait was placed."""
        return [end / 1e9 - truth.end for (*_, end, _), truth in zip(self.written, self.truths, strict=False)]


@dataclass
class OnTheStandIn(constructed.Job):
    """Its host never synchronises, unless it has a `tail`, and is held only when CUDA's queue is full."""

    drift: float = 0.0
    peers: stand_in.Peers | None = None
    steps_queued: int = 25
    reads_loss_every: int = 1
    ends_well: bool = True
    """It waits for its GPU and exits. Otherwise it is killed as its loop ends."""
    step_on_device: object = None
    """If given, it is called with each batch's number, in place of `device`."""

    def act(self, barrier=None):
        self.bench, self._ends = Bench(bool(self.peers), drift=self.drift, peers=self.peers, rank=self.rank), []
        return super().act(barrier)

    def _launch(self, asked, epoch, batch):
        bench, stream = self.bench, self.bench.gpu.default
        bench.now = constructed.ns(asked) / 1e9
        bench.wait((self._engine.now - asked) / 1e3, batch, epoch)
        milliseconds = self.step_on_device(batch) if self.step_on_device else self.device
        stream.launch((milliseconds - (self.tail or 0)) / 1e3, kernels=1)
        self._ends.append(stream.all_reduce() if self.peers else stream.recent[-1])
        stream.launch((self.tail or 0) / 1e3, kernels=1)
        ahead = 1 if self.tail is not None and (batch + 1) % self.reads_loss_every == 0 else self.steps_queued
        return self._engine.start(self._until(self._ends[-ahead])) if len(self._ends) >= ahead else 0

    def _loop(self):
        yield from super()._loop()
        if self.ends_well:
            yield from self._until(self._ends[-1])
            self.bench.now = constructed.ns(self._engine.now) / 1e9 + 1e-6
            with self.bench.in_force():
                self.bench.clock.read_the_rest()
        for *address, start, end, step in self.bench.written:
            edges = ((edge - constructed.ORIGIN) / 1e6 for edge in (start, end))
            self.main.event(Kind.DEVICE_WAIT, *edges, *address, value=step)

    def _until(self, work):
        while not self.bench.gpu.is_done(work) and work.end is None:
            yield 5
        yield work.end * 1e3 - constructed.ORIGIN / 1e6 - self._engine.now

    @property
    def rate(self):
        """In samples a second, until the GPU had done the last step."""
        return self.epochs * self.batches * self.batch_size / (self._ends[-1].end - constructed.ORIGIN / 1e9)

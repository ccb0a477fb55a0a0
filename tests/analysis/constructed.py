"""Capture files for jobs that never ran: a DataLoader acted out sample by sample, with known costs."""

import json
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from profiles import job_of, summarized

from looptrace import format as fmt
from looptrace.format import Gauge, Kind, Layout, Outcome, Stream
from looptrace.read import read_run
from looptrace.reduce.rank import loader_traces
from looptrace.simulate.engine import Engine, Queue, Signal
from looptrace.summary.predictions import predictions

ORIGIN = 10**12


def ns(milliseconds):
    return ORIGIN + round(milliseconds * 1e6)


class File:
    def __init__(self, pid, born=0):
        self.pid, self.born = pid, born
        self.blocks, self.events, self.notes, self.readings = bytearray(), [], [], []

    def note(self, topic, **fields):
        self.notes.append({"topic": topic, **fields})

    def event(self, kind, start, end, epoch=-1, batch=-1, *, cpu=0, queued=0, count=0, value=0, **rest):
        closing = round(cpu * 1e6), round(queued * 1e6), ns(end), count, rest.get("outcome", Outcome.DONE)
        opening = kind, ns(start), value, rest.get("subject", 1), epoch, batch, rest.get("tid", self.pid)
        self.events.append(fmt.EVENT.pack(*closing, *opening))

    def block(self, stamps, indices, process_cpu):
        position = fmt.FILE_HEADER.size + fmt.SEGMENT_HEADER.size + len(self.blocks)
        missing = [0] * (len(indices) + 1 - len(stamps))
        words = [len(indices), Layout.INDICES, round(process_cpu * 1e6), 0, *map(ns, stamps), *missing, *indices]
        self.blocks += np.array(words, "<i8").tobytes()
        return position

    def reading(self, time, pid, gauge, value, tid=0):
        self.readings.append(fmt.READING.pack(ns(time), round(value), pid, tid, gauge))

    def save(self, folder):
        texts = [json.dumps(note).encode() for note in self.notes]
        streams = {
            Stream.SAMPLES: self.blocks,
            Stream.EVENTS: b"".join(self.events),
            Stream.NOTES: b"".join(fmt.NOTE_LENGTH.pack(len(text)) + text + bytes(-len(text) % 8) for text in texts),
            Stream.READINGS: b"".join(self.readings),
        }
        content = fmt.FILE_HEADER.pack(fmt.MAGIC, fmt.VERSION, self.pid, ns(self.born), ns(self.born), b"host")
        for stream, body in streams.items():
            content += fmt.SEGMENT_HEADER.pack(fmt.SEGMENT_MAGIC, stream, fmt.SEGMENT_HEADER.size + len(body)) + body
        (folder / f"host-{self.pid}-0.ltc").write_bytes(content)


@dataclass
class Job:
    """Times are milliseconds."""

    workers: int = 2
    batches: int = 60
    batch_size: int = 4
    epochs: int = 1
    prefetch: int = 2
    persistent: bool = False
    cpu: float = 0.0
    blocked: Callable[[int], float] = lambda index: 0.0
    served_at_once: int | None = None
    """If given, blocked time is spent holding one of this many places, taken in turn."""
    step: Callable[[int], float] = lambda batch: 1.0
    step_cpu: float = 0.0
    sampler: float = 0.01
    receive: float = 0.05
    start_up: float = 2.0
    cores: int = 8
    worker_cores: int | None = None
    quota: float | None = None
    hogs: int = 0
    """Threads of other programs that always want a core."""
    memory: float = 64e9
    private: float = 20e6
    rank: int = 0
    meets_every: int = 1
    name: str = "Items"
    start_method: str = "fork"
    device: float = 0.0
    """If given, each step launches this much work on a GPU as it begins, and ranks meet there."""
    tail: float | None = None
    """If given, each step spins until the GPU has only this much left."""
    files: dict[int, File] = field(default_factory=dict)

    def act(self, barrier=None):
        engine = self._engine = barrier.engine if barrier else Engine()
        self._barrier = barrier
        self._cores = engine.pool(self.worker_cores or self.quota or self.cores, self.hogs)
        self._kernels, self._launched = Queue(engine), []
        engine.start(self._run_device())
        self._places = Queue(engine)
        for place in range(self.served_at_once or 0):
            self._places.put(place)
        self.main = self._process(1000 * (self.rank + 1))
        settings = {
            "num_workers": self.workers,
            "prefetch_factor": self.prefetch if self.workers else None,
            "persistent_workers": self.persistent,
            "in_order": True,
            "batch_size": self.batch_size,
        }
        about = {"file": "train.py", "line": 7, "title": self.name, "start_method": self.start_method, "stream": False}
        self.main.note("loader", key=self._key, kind="torch", rank=self.rank, settings=settings, **about)
        if barrier:
            return self._loop()
        engine.run(self._loop())
        return self

    @property
    def _key(self):
        return f"loader of rank {self.rank}"

    @property
    def worker_files(self):
        return [file for file in self.files.values() if file is not self.main]

    def _process(self, pid):
        file = self.files[pid] = File(pid, self._engine.now)
        file.note("process", parent=1)
        file.note("subject", id=1, loader=self._key)
        return file

    def _timed(self, kind, length, *address, **fields):
        start = self._engine.now
        yield length
        self.main.event(kind, start, self._engine.now, *address, **fields)

    def _loop(self):
        engine, tasks = self._engine, []
        for epoch in range(self.epochs):
            began, ready = engine.now, defaultdict(Signal)
            if not (self.persistent and tasks):
                tasks = []
                for worker_id in range(self.workers):
                    tasks.append((yield from self._start_worker(worker_id, epoch)))
            window = self.workers * self.prefetch
            for batch in range(window):
                yield from self._dispatch(tasks, epoch, batch, ready)
            self.main.event(Kind.PREPARE, began, engine.now, epoch)
            for batch in range(self.batches):
                asked = engine.now
                if self.workers:
                    yield ready[batch]
                    yield from self._timed(Kind.RECEIVE, self.receive, epoch, batch, cpu=self.receive)
                    yield from self._dispatch(tasks, epoch, batch + window, ready)
                else:
                    yield from self._sample(epoch, batch)
                    yield from self._fetch(self.main, epoch, batch)
                own_work = self.sampler + (self.receive if self.workers else self.cpu * self.batch_size)
                self.main.event(Kind.WAIT, asked, engine.now, epoch, batch, cpu=own_work, count=-1)
                stepped = engine.now
                nearly_done = self._launch(asked, epoch, batch)
                yield self.step(batch)
                launched = engine.now
                yield nearly_done
                spun = engine.now - launched
                crowded = engine.now
                yield self._cores, self.step_cpu
                queued = engine.now - crowded - self.step_cpu
                if self._barrier and not self.device and (batch + 1) % self.meets_every == 0:
                    yield self._barrier.arrive(epoch, batch)
                self.main.event(Kind.STEP, stepped, engine.now, epoch, batch, cpu=self.step_cpu + spun, queued=queued)
            yield from self._timed(Kind.WAIT, 0.01, epoch, self.batches, outcome=Outcome.EXHAUSTED)

    def _launch(self, asked, epoch, batch):
        """Returns what the host waits for: its own step's kernels, or room in the GPU's queue."""
        if not self.device:
            return 0
        self._launched.append(Signal())
        self._kernels.put((asked, self._engine.now, epoch, batch, self._launched[-1]))
        behind = 1 if self.tail is not None else 4
        return self._launched[-behind] if len(self._launched) >= behind else 0

    def _run_device(self):
        engine, free_at, step = self._engine, 0.0, -1
        while True:
            asked, got, epoch, batch, nearly_done = yield from self._kernels.take()
            drained, fed = max(free_at, asked), max(free_at, got)
            step = step if step < 0 else round(1e6 * (drained - step))
            self.main.event(Kind.DEVICE_WAIT, drained, fed, epoch, batch, value=step)
            yield self.device - (self.tail or 0)
            if self._barrier:
                yield self._barrier.arrive(epoch, batch)
            engine.set(nearly_done)
            yield self.tail or 0
            free_at, step = engine.now, fed

    def _start_worker(self, worker_id, epoch):
        file, tasks = self._process(max(self.files) + 1), Queue(self._engine)
        file.note("worker", loader=self._key, epoch=epoch, worker_id=worker_id)
        self.main.note("subject", id=file.pid, loader=self._key, worker_id=worker_id)
        yield from self._timed(Kind.SPAWN, 0.5, epoch, cpu=0.5, count=file.pid, subject=file.pid)
        self._engine.start(self._work(file, tasks))
        return tasks

    def _sample(self, epoch, batch):
        return self._timed(Kind.SAMPLER, self.sampler, epoch, batch, cpu=self.sampler, count=self.batch_size)

    def _dispatch(self, tasks, epoch, batch, ready):
        if batch < self.batches:
            yield from self._sample(epoch, batch)
            yield from self._timed(Kind.DISPATCH, 0.001, epoch, batch, value=batch % self.workers)
            tasks[batch % self.workers].put((epoch, batch, ready[batch]))

    def _work(self, file, tasks):
        yield self.start_up
        file.note("ready", time=ns(self._engine.now), cores=list(range(self.worker_cores or self.cores)))
        while True:
            epoch, batch, ready = yield from tasks.take()
            yield from self._fetch(file, epoch, batch)
            self._engine.set(ready)

    def _fetch(self, file, epoch, batch):
        engine, indices = self._engine, range(batch * self.batch_size, (batch + 1) * self.batch_size)
        stamps, on_core = [engine.now], 0.0
        for index in indices:
            place = (yield from self._places.take()) if self.served_at_once else None
            yield self.blocked(index)
            if self.served_at_once:
                self._places.put(place)
                yield 1e-6
            since = engine.now
            yield self._cores, self.cpu
            on_core += engine.now - since
            stamps.append(engine.now)
        cpu = self.cpu * self.batch_size
        block = file.block(stamps, indices, cpu)
        file.event(
            Kind.FETCH,
            stamps[0],
            engine.now,
            epoch,
            batch,
            cpu=cpu,
            queued=on_core - cpu,
            count=len(indices),
            value=block,
        )


class Barrier:
    def __init__(self, parties):
        self.engine, self._parties = Engine(), parties
        self._signals, self._arrived = defaultdict(Signal), defaultdict(int)

    def arrive(self, *moment):
        self._arrived[moment] += 1
        if self._arrived[moment] == self._parties:
            self.engine.set(self._signals[moment])
        return self._signals[moment]


def in_step(*jobs, tied=True):
    """Act out ranks that meet after every step, or with `tied=False` merely run side by side."""
    barrier = Barrier(len(jobs) if tied else 1)

    def together():
        yield from [barrier.engine.start(job.act(barrier)) for job in jobs]

    barrier.engine.run(together())
    return jobs


class Run:
    """Acted jobs, saved as a run. Add to `launcher` or to the jobs' files before asking for anything."""

    def __init__(self, folder: Path, *jobs, **machine_facts):
        self.folder, self.jobs, self.launcher = folder, jobs, File(1 + jobs[0].rank)
        job, self.end = jobs[0], jobs[0]._engine.now
        machine = {"cores": job.cores, "allowed_cores": [*range(job.cores)], "cpu_quota": job.quota}
        machine |= {"memory": job.memory, "shm_size": 1e9, "descriptor_limit": 1024, **machine_facts}
        self.launcher.note("run", command=["python", "train.py"], way_in="run", machine=machine, time=ns(0))
        for time in (0, self.end) if job.hogs else ():
            self.launcher.reading(time, 0, Gauge.MACHINE_BUSY, job.cores * time * 1e6)
        for file in job.worker_files:
            self.launcher.reading(file.born, file.pid, Gauge.PRIVATE, job.private)

    def save(self):
        (capture := self.folder / "capture").mkdir(parents=True, exist_ok=True)
        self.launcher.note("end", status=0, stopped=False, write_failure=None, time=ns(self.end))
        for file in (self.launcher, *(file for job in self.jobs for file in job.files.values())):
            file.save(capture)
        return self.folder

    def summary(self):
        summary = summarized(self.save())
        assert summary["notes"] == [], summary["notes"]
        return summary

    def loaders(self):
        return sorted(self.summary()["loaders"], key=lambda loader: loader["rank"])

    def findings(self):
        return {finding["id"]: finding for finding in self.loaders()[0]["findings"]}

    def measured(self):
        """The first rank's profile."""
        return min(job_of(self.save()).loaders, key=lambda loader: loader.rank)

    def trace(self):
        return loader_traces(read_run(self.save()))[0]

    def predicted(self, faster=None, **changes):
        """For the first rank."""
        entries = predictions(job_of(self.save()), changes, faster or {})["predictions"]
        return min(entries, key=lambda entry: entry["rank"])


def run_of(folder, **costs):
    return Run(folder, Job(**costs).act())


def steady(milliseconds):
    return lambda index: milliseconds


def varying(milliseconds, spread=0.4, seed=0):
    factors = np.random.default_rng(seed).lognormal(0, spread, 10_000)
    return lambda index: milliseconds * factors[index % len(factors)]

"""Acts out a loader's graph. Each link gets batches from the one before, in whichever thread asks it for one."""

import itertools
import math
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from looptrace.profile.graph import Stage, Work
from looptrace.profile.loader import LoaderProfile
from looptrace.simulate.blocks import Block, cut_into_blocks, workers_for
from looptrace.simulate.costs import Costs
from looptrace.simulate.engine import Activity, Engine, Pool, Queue

Row = Generator[Any, None, int | None]
"""An activity that ends with a batch's row in the costs, or None when the epoch has no more."""


@dataclass
class Site:
    """Where one loader runs, and what its work costs."""

    loader: LoaderProfile
    engine: Engine
    cores: Pool
    worker_cores: Pool
    resource: Pool
    overlap: float
    costs: Costs
    is_warm: bool
    """What a job pays only once is free: the start of its first epoch, and the end of its last."""

    def __post_init__(self) -> None:
        self.batches = {name: costs.tolist() for name, costs in self.costs.batches.items()}

    def once_in(self, epoch: "Epoch", name: str) -> Work:
        is_free = self.is_warm and (epoch.is_last if name == "shut-down" else epoch.is_first)
        is_free = is_free or (name == "first-use" and not epoch.is_first)
        is_free = is_free or (epoch.was_under_way and name != "shut-down")
        return Work() if is_free else Work(*self.costs.once[name].tolist())

    def do(self, work: Any, cores: Pool) -> Activity:
        cpu, blocked, shared, helpers = work
        engine, alongside = self.engine, []
        earliest_end = engine.now + cpu * max(1.0, (1 + cores.rivals) / cores.capacity) + blocked + shared
        if shared:
            alongside.append(engine.start(_use(self.resource, shared)))
        if helpers:
            threads = min(math.ceil(helpers / max(cpu + blocked, 1e-6)), math.ceil(self.cores.capacity))
            alongside += [engine.start(_use(cores, helpers / threads)) for _ in range(threads)]
        yield cores, cpu
        if blocked or shared:
            yield max(earliest_end - engine.now, (1 - self.overlap) * blocked)
        yield from alongside

    def end_stream(self, cores: Pool) -> Activity:
        return self.do(self.costs.once["stream-end"].tolist(), cores)

    def work(self, stage: Stage, row: int, cores: Pool, share: float = 1.0) -> Activity:
        cpu, blocked, shared, helpers = self.batches[stage.name][row]
        if self.loader.time_slicing_cost and stage.role in ("loading", "source"):
            cpu *= 1 + self.loader.time_slicing_cost * min(1.0, cores.crowding_with_one_more() - 1)
        waiting = 1.0 if stage.runs_on == "sender" else share  # Each part takes as long to arrive as a whole.
        work = Work(max(0.0, cpu + stage.added_cpu) * share, blocked * waiting, shared * share, helpers * share)
        if stage.runs_on == "pool" and stage.parts > 1:
            yield from [self.engine.start(self.do(work.times(1 / stage.parts), cores)) for _ in range(stage.parts)]
        else:
            yield from self.do(work, cores)


def _use(pool: Pool, amount: float) -> Activity:
    yield pool, amount


class Epoch(NamedTuple):
    rows: range
    builders: list[int]
    """The worker that built each in the recorded run."""
    has_more: bool
    """The loop left it early, so workers ran on past these rows."""
    awaits_shutdown: bool
    is_first: bool
    is_last: bool
    was_under_way: bool = False


class Link:
    """The first link, which has the epoch's rows."""

    def __init__(self, site: Site) -> None:
        self.site = site

    def begin(self, epoch: Epoch) -> Activity:
        self._rows = itertools.cycle(epoch.rows) if epoch.has_more else iter(epoch.rows)
        for name in ("prepare", "draw", "first-use"):
            yield from self.site.do(self.site.once_in(epoch, name), self.site.cores)

    def next(self) -> Row:
        yield from ()
        return next(self._rows, None)

    def end(self, epoch: Epoch) -> Activity:
        yield from ()


class _Inline(Link):
    def __init__(self, site: Site, before: Link, stages: list[Stage]) -> None:
        self.site, self.before, self.stages = site, before, stages

    def begin(self, epoch: Epoch) -> Activity:
        return self.before.begin(epoch)

    def next(self) -> Row:
        row = yield from self.before.next()
        if row is not None:
            for stage in self.stages:
                yield from self.site.work(stage, row, self.site.cores)
        return row

    def end(self, epoch: Epoch) -> Activity:
        if not epoch.has_more and any(stage.role == "loading" for stage in self.stages):
            yield from self.site.end_stream(self.site.cores)
        yield from self.before.end(epoch)


class _Prefetcher(_Inline):
    def begin(self, epoch: Epoch) -> Activity:
        self._ready, self._room = Queue[int | None](self.site.engine), Queue[None](self.site.engine)
        for _ in range(self.stages[0].buffer):
            self._room.put(None)
        self.site.engine.start(self._fill(epoch, self._ready, self._room))
        yield from ()

    def _fill(self, epoch: Epoch, ready: Queue[int | None], room: Queue[None]) -> Activity:
        yield from self.before.begin(epoch)
        for _ in epoch.rows:
            yield from room.take()
            ready.put((yield from super().next()))
        yield from self.before.end(epoch)
        ready.put(None)

    def next(self) -> Row:
        row = yield from self._ready.take()
        (self._ready if row is None else self._room).put(None)  # The end stays there for whoever asks again.
        return row

    def end(self, epoch: Epoch) -> Activity:
        yield from self._ready.take()


@dataclass(eq=False)
class _Task:
    row: int
    worker: int
    parts_left: int
    ends_stream: bool
    """It is the last that its worker has data for."""
    is_dropped: bool = False


class _Buffer(_Inline):
    """Stages that work ahead of the caller, on as many batches as it keeps in flight."""

    def __init__(self, site: Site, before: Link, stages: list[Stage]) -> None:
        super().__init__(site, before, stages)
        self._head = stages[0]
        self._cores = site.worker_cores if self._head.runs_on == "processes" else site.cores
        self._receiving = [stage for stage in stages if stage.runs_on == "receiver"]
        self._inboxes: list[Queue[_Task]] = []
        self._arrivals = Queue[_Task](site.engine)
        self._tasks: deque[_Task] = deque()

    def begin(self, epoch: Epoch) -> Activity:
        yield from self.before.begin(epoch)
        if not self._inboxes:
            yield from self._start_workers(epoch)
        self._turns, self._load = itertools.cycle(range(self._head.width)), Counter[int]()
        self._shards = self._split(epoch) if self._head.routing == "sharded" else None
        for _ in range(self._head.buffer - self._head.refills_first):
            yield from self._refill()

    def _split(self, epoch: Epoch) -> dict[int, deque[int]]:
        """A stream that showed uneven shards keeps them, and any other is taken to divide evenly."""
        active, recorded = min(self._head.width, self._head.shards or self._head.width), dict.fromkeys(epoch.builders)
        places = {builder: place for place, builder in enumerate(recorded)}
        shards: dict[int, deque[int]] = {}
        for turn, (row, builder) in enumerate(zip(epoch.rows, epoch.builders, strict=True)):
            shards.setdefault((places[builder] if self._head.shards else turn) % active, deque()).append(row)
        self._refills_shards = epoch.has_more
        if self.site.loader.works_in_bursts and not self._head.shards and active != len(places):
            # Workers that start together have their bursts together, so each repeats a recorded worker's batches.
            rows = [[row for row, its in zip(epoch.rows, epoch.builders, strict=True) if its == x] for x in places]
            for worker, own in shards.items():
                shards[worker] = deque(itertools.islice(itertools.cycle(rows[worker % len(rows)]), len(own)))
        return shards

    def _start_workers(self, epoch: Epoch) -> Activity:
        site, head = self.site, self._head
        own, *later = _runs([stage for stage in self.stages if stage.runs_on != "receiver"], _has_own_thread)
        sending = later.pop(0) if later and later[0][0].runs_on == "sender" else None
        onward, shared = self._arrivals, Queue[_Task](site.engine)
        for stages in reversed(later):
            onward = self._serve(stages, Queue(site.engine), onward, site.cores)
        spawn, start_up = (
            site.once_in(epoch, name) if head.runs_on == "processes" else Work() for name in ("spawn", "start-up")
        )
        for _ in range(head.width):
            yield site.cores, spawn.cpu
            outbox = self._serve(sending, Queue(site.engine), onward, self._cores) if sending else onward
            inbox = shared if head.routing == "shared" else Queue(site.engine)
            self._inboxes.append(self._serve(own, inbox, outbox, self._cores, start_up))
            yield spawn.blocked  # Under spawn, the parent blocks until the child has read the pickled dataset.

    def _serve(
        self, stages: list[Stage], inbox: Queue[_Task], outbox: Queue[_Task], cores: Pool, start_up: Work | None = None
    ) -> Queue[_Task]:
        def serve() -> Activity:
            yield from self.site.do(start_up or Work(), cores)
            while True:
                task = yield from inbox.take()
                for stage in () if task.is_dropped else stages:
                    yield from self.site.work(stage, task.row, cores, 1 / self._head.parts)
                    if task.ends_stream and stage is self._head:
                        yield from self.site.end_stream(cores)
                outbox.put(task)

        self.site.engine.start(serve())
        return inbox

    def _refill(self) -> Activity:
        head, shards = self._head, self._shards
        active = range(head.width) if shards is None else [worker for worker, rows in shards.items() if rows]
        # Out of order, a worker that is stuck is dealt no more than its share of the buffer.
        most = math.inf if head.ordered or head.routing == "shared" else head.buffer // max(1, len(active))
        turns = itertools.islice(self._turns, head.width)
        if (worker := next((turn for turn in turns if turn in active and self._load[turn] < most), None)) is None:
            return
        if (row := (yield from self.before.next())) is None:
            return
        if shards is not None:
            row = shards[worker].popleft()
            shards[worker].extend([row] * self._refills_shards)
        self._tasks.append(task := _Task(row, worker, head.parts, shards is not None and not shards[worker]))
        self._load[worker] += 1
        self._hand_out(task, head.parts - head.parts_held)

    def _hand_out(self, task: _Task, parts: int) -> None:
        for _ in range(parts):
            self._inboxes[task.worker].put(task)

    def next(self) -> Row:
        if self._head.refills_first or not self._tasks:
            yield from self._refill()
        task = self._tasks[0] if self._tasks else None
        if task:
            self._hand_out(task, self._head.parts_held)
        while task and task.parts_left:
            arrived = yield from self._arrivals.take()
            arrived.parts_left -= 1
            if not (arrived.is_dropped or arrived.parts_left):
                for stage in self._receiving:
                    yield from self.site.work(stage, arrived.row, self.site.cores)
                task = task if self._head.ordered else arrived
        if task is None:
            return None
        self._tasks.remove(task)
        self._load[task.worker] -= 1
        if not self._head.refills_first:
            yield from self._refill()
        return task.row

    def end(self, epoch: Epoch) -> Activity:
        while self._tasks:
            self._tasks.pop().is_dropped = True
        if self._head.restarts_each_epoch:
            workers, self._inboxes, site = self._inboxes, [], self.site
            if epoch.awaits_shutdown:
                yield from [site.engine.start(site.do(site.once_in(epoch, "shut-down"), self._cores)) for _ in workers]
        yield from self.before.end(epoch)


class _BlockPool(_Inline):
    """A stage with `blocks`. A thread of its own takes batches from the link before, so nobody has to ask it first."""

    def begin(self, epoch: Epoch) -> Activity:
        yield from self.before.begin(epoch)
        (stage,), engine = self.stages, self.site.engine
        assert stage.blocks
        blocks = cut_into_blocks(stage.blocks, stage.width, self.site.costs.turns[epoch.rows.start : epoch.rows.stop])
        workers = workers_for(stage.blocks, stage.width)
        self._ready, self._room = Queue[tuple[int, bool]](engine), Queue[None](engine)
        inbox = Queue[tuple[Block, list[int], list[None]] | None](engine)
        for _ in range(stage.buffer):
            self._room.put(None)
        ramp = 0.0 if epoch.was_under_way else stage.blocks.ramp
        is_starting = stage.restarts_each_epoch or epoch.is_first
        running = stage.blocks.running / stage.blocks.shared_among if is_starting else math.inf
        cores = self.site.worker_cores if stage.runs_on == "processes" else self.site.cores

        def feed() -> Activity:
            for block in blocks:
                yield from self._room.take()
                rows, unfinished = list[int](), [None] * block.parts
                for _ in range(block.batches):
                    row = yield from self.before.next()
                    rows += [] if row is None else [row]
                for _ in range(block.parts):
                    inbox.put((block, rows, unfinished))
            for _ in range(workers):
                inbox.put(None)

        def serve(worker: int) -> Activity:
            yield ramp if worker else 0.0
            yield from self.site.do(self.site.once_in(epoch, "start-up") if worker >= running else Work(), cores)
            while task := (yield from inbox.take()):
                (block, rows, unfinished), began = task, engine.now
                costs = map(sum, zip(*(self.site.batches[stage.name][row] for row in rows), strict=True))
                yield from self.site.do(block.overhead, cores)
                yield from self.site.do(Work(*costs).times(block.scale), cores)
                unfinished.pop()
                for row in () if unfinished else rows:
                    self._ready.put((row, row == rows[-1]))
                yield block.rest * (engine.now - began)

        for activity in (feed(), *map(serve, range(workers))):
            engine.start(activity)

    def next(self) -> Row:
        row, ends_block = yield from self._ready.take()
        if ends_block:
            self._room.put(None)
        return row

    def end(self, epoch: Epoch) -> Activity:
        return self.before.end(epoch)


def _has_own_thread(stage: Stage, _: Stage) -> bool:
    return stage.runs_on != "pool"


def _runs(stages: list[Stage], starts_run: Callable[[Stage, Stage], bool]) -> Iterator[list[Stage]]:
    edges = [at for at, stage in enumerate(stages) if not at or starts_run(stage, stages[at - 1])]
    return (stages[first:last] for first, last in itertools.pairwise([*edges, len(stages)]))


def link_up(site: Site, graph: list[Stage]) -> Link:
    """Returns the last link, which the loop calls."""

    def starts_link(stage: Stage, previous: Stage) -> bool:
        return bool(stage.buffer) or (stage.runs_on == "caller") > (previous.runs_on == "caller")

    link = Link(site)
    working = [stage for stage in graph if stage.buffer or stage.added_cpu or site.costs.batches[stage.name].any()]
    for stages in _runs(working, starts_link):
        kind = _Prefetcher if stages[0].runs_on == "prefetcher" else _Buffer if stages[0].buffer else _Inline
        link = (_BlockPool if stages[0].blocks else kind)(site, link, stages)
    return link

"""Where a thread prefetches a loader's batches, the loop is the main thread, and its wait is for that thread."""

import functools
import os
import re

import numpy as np

from looptrace.attach.library import Stage
from looptrace.attach.looks import Loader, Look, Track
from looptrace.attach.sources import Sources
from looptrace.attach.spans.callers import Calls
from looptrace.attach.spans.estimate import Array, estimate, times_of
from looptrace.attach.spans.sheet import Sheet, Spans
from looptrace.format import UNKNOWN, Kind
from looptrace.format.kernel import LOCK
from looptrace.observe.stacks.tree import CallTree
from looptrace.packages import package_of

_TAKES = re.compile(r"\.(get|result|wait|acquire)\(")
_JOINS = ("join", "_wait_for_tstate_lock", "_shutdown")
_BETWEEN_CALLS = (Stage.STEP, Stage.IDLE)
_NEGLIGIBLE = 0.1  # of the time that the thread waits for the loader
_SHORTEST_NS = 1000


class Relay:
    """What a loader's calling thread and its process's main thread were seen to do for each other."""

    def __init__(self, loader: Loader, main: Track, tree: CallTree, sources: Sources) -> None:
        self._loader, self._main, self._tree, self._sources = loader, main, tree, sources
        self._in_main = functools.cache(self._stage_in_main)
        seen = [look for epoch in loader.epochs for look, _ in epoch.seen]
        self._calling = np.array([self.callers_stage(look) for look in seen])
        during = (look for look in main.looks if seen[0].time <= look.time <= seen[-1].time)
        self._looping = np.array([self._in_main(look.stack, look.blocked_on) for look in during] or [Stage.IDLE])

    @property
    def does_main_work(self) -> bool:
        """Whether the main thread does more of its own than the calling thread does, or that one does next to none."""
        own_work, waiting = (self._calling == Stage.STEP).mean(), (~np.isin(self._calling, _BETWEEN_CALLS)).mean()
        is_in_use = (self._looping != Stage.IDLE).mean() > 0.5
        return bool(is_in_use and own_work <= max((self._looping == Stage.STEP).mean(), _NEGLIGIBLE * waiting))

    @property
    def is_evident(self) -> bool:
        """One of them must also have been seen waiting for the other."""
        return self.does_main_work and (Stage.WAITING in self._looping or Stage.IDLE in self._calling)

    def callers_stage(self, look: Look) -> Stage:
        stage = look.stage_for(self._loader)
        return Stage.IDLE if stage is Stage.STEP and look.blocked_on == LOCK else stage

    def write(self, sheet: Sheet, epochs: list[Calls]) -> None:
        """A batch counts as taken when the thread got it. How many can be ready is not seen, so it counts as one."""
        main, caller, times = self._main, self._loader.caller, times_of(self._main.looks)
        sheet.note(main.pid, "relay", loader=epochs[0].key, tid=main.tid)
        seen = ((calls, main.looks[slice(*np.searchsorted(times, calls.of.series.edges[[0, -1]]))]) for calls in epochs)
        pairs = [(calls, looks) for calls, looks in seen if looks]
        series = [calls.of.series._replace(looks=looks, stages=self._stages(looks)) for calls, looks in pairs]
        for (calls, _), costs in zip(pairs, estimate(series, [Stage.WAITING]), strict=True):
            of, subject, end = calls.of, {"loader": calls.key}, calls.end
            earlier, waiting, holding = (
                np.append(costs.edges[0], end[:-1]),
                costs.of(Stage.WAITING),
                calls.costs.of(Stage.IDLE),
            )
            asked = np.maximum(earlier, end - waiting.sum(axis=1) - _SHORTEST_NS)
            batches = np.append(of.batches[:-1], UNKNOWN)
            is_taken = of.is_delivered | (calls.is_shown & of.is_exhausted)
            sheet.add(main, Spans(Kind.TAKE, main.tid, subject, asked, end, waiting, of.number, batches), is_taken)
            steps = Spans(Kind.STEP, main.tid, subject, earlier, asked, costs.of(Stage.STEP), of.number, of.batches - 1)
            sheet.add(main, steps, calls.is_shown & (of.batches > 0))
            since = np.maximum(earlier, calls.start - holding.sum(axis=1))
            puts = Spans(Kind.PUT, caller.tid, subject, since, calls.start, holding, of.number, of.batches - 1, value=1)
            sheet.add(caller, puts, calls.is_shown & (of.batches > 0))

    def _stages(self, looks: list[Look]) -> Array:
        is_waiting = [self._in_main(look.stack, look.blocked_on) is Stage.WAITING for look in looks]
        return np.where(is_waiting, Stage.WAITING, Stage.STEP)

    def _stage_in_main(self, stack: int, blocked_on: str | None) -> Stage:
        """Idle if it only waits for a thread to end, or runs none of the user's code."""
        frames = self._tree.frames(stack)
        if all(package_of(frame.function.file) for frame in frames):
            return Stage.IDLE
        if blocked_on != LOCK:
            return Stage.STEP
        (file, _, _), line = frames[-1]
        if os.path.basename(file) == "threading.py":
            return Stage.IDLE if any(x.function.name.endswith(_JOINS) for x in frames[-2:]) else Stage.WAITING
        # A queue that is written in C has no frame. A lock inside a library's thread pool is part of the step.
        return Stage.WAITING if _TAKES.search(self._sources.line(file, line)) else Stage.STEP

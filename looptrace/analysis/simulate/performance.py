"""One run of the simulator: every loop acts out its script, together, on the machines that they shared."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from looptrace.analysis.changes import NO_CHANGE, Change, Outlook
from looptrace.analysis.costs import capacity, changed_costs, cut
from looptrace.analysis.machine import are_held_by_other_programs, cores_of
from looptrace.analysis.simulate.device_queue import DeviceQueue
from looptrace.analysis.simulate.engine import Activity, Engine, Pool, Signal
from looptrace.analysis.simulate.stages import Epoch, Link, Site, link_up
from looptrace.model.graph import Work
from looptrace.model.intervals import Shares
from looptrace.model.trace import LoaderTrace, share_of

Plan = Mapping[str, Change]
"""By the loader's name, so a change is made in every rank."""

_PLENTY = 1e6


@dataclass
class Loop:
    """A script cut down to the lines that are replayed, which also have their `line` number and `weight`."""

    loaders: list[LoaderTrace]
    lines: pl.DataFrame

    def __post_init__(self) -> None:
        got = self.lines["got"].to_numpy()
        self.rows, self.within = {}, {loader.id: loader.passes.holds(got) for loader in self.loaders}
        self.counted = {id: self.lines["weight"].to_numpy() * within for id, within in self.within.items()}
        self.begins: dict[int, list[tuple[int, Epoch]]] = defaultdict(list)
        self.ends: dict[int, Epoch] = {}
        for loader in self.loaders:
            at = np.flatnonzero(self.lines["loader"].to_numpy() == loader.id)
            self.rows[loader.id] = rows = self.lines["row"].to_numpy()[at]
            numbers, firsts = np.unique(self.lines["epoch"].to_numpy()[at], return_index=True)
            builders, endings = loader.dispatched["worker_id"].gather(rows).to_list(), _endings(loader)
            for number, first, last in zip(numbers, firsts, [*firsts[1:], len(at)], strict=False):
                start, has_more, awaits = endings.get(number, (got[at[first]], False, False))
                epoch = Epoch(range(first, last), builders[first:last], has_more, awaits, first == 0, last == len(at))
                self.ends[at[last - 1]] = epoch
                # zip() starts all its loaders before it takes a batch from any.
                line = np.clip(np.searchsorted(got, start), at[first - 1] + 1 if first else 0, at[first])
                self.begins[int(line)].append((loader.id, epoch))


def _endings(loader: LoaderTrace) -> dict[int, tuple[int, bool, bool]]:
    """By epoch: its start, whether there was more to load, and whether the loop waited for workers to stop."""
    spare = set(loader.capture.batches.filter(pl.col("loader") == loader.id, ~pl.col("delivered"))["epoch"])
    goes_on = loader.passes.holds(loader.epochs["end"].to_numpy() + 1)
    return {
        epoch: (start, not exhausted and (epoch in spare or not loader.workers), bool(exhausted or is_followed))
        for (_, epoch, start, _, exhausted), is_followed in zip(loader.epochs.iter_rows(), goes_on, strict=True)
    }


class Performance:
    def __init__(
        self, loops: list[Loop], neighbours: list[LoaderTrace], plan: Plan, steady: bool, outlook: Outlook
    ) -> None:
        """`neighbours` are a loader from each process that ran meanwhile, replayed or not.

        With `steady`, the warm-up costs nothing. Merely leaving it out of the count would reward changes that move
        work into it.
        """
        self._engine, self._loops, self._neighbours = Engine(), loops, neighbours
        self._plan, self._steady, self._outlook = plan, steady, outlook
        self._cores: dict[object, Pool] = {}
        self._parties = Counter(
            key for loop in loops for key in loop.lines.filter("meets").select("team", "line").rows()
        )
        self._meetings: dict[object, Signal] = defaultdict(Signal)
        self.seconds: list[Shares] = [np.zeros(loop.lines.height) for loop in loops]
        """For each line of each loop."""
        acts = [self._engine.start(self._act(loop, seconds)) for loop, seconds in zip(loops, self.seconds, strict=True)]
        self._engine.run(ended for ended in acts)

    def _act(self, loop: Loop, seconds: Shares) -> Activity:
        engine, links = self._engine, {loader.id: self._link_up(loader, loop) for loader in loop.loaders}
        lines = loop.lines.select("loader", "meets", "team", "line").iter_rows()
        on_device = self._device_steps(loop) if "device" in loop.lines.columns else None
        device = DeviceQueue(engine)
        for at, ((loader, meets, *meeting), step) in enumerate(zip(lines, self._steps(loop), strict=True)):
            began, link = engine.now, links[loader]
            for starting, epoch in loop.begins.get(at, ()):
                yield from links[starting].begin(epoch)
            yield from link.next()
            if on_device:
                lead, rest, behind, spins = on_device[at]
                device.launch(lead, rest, partial(self._arrive, tuple(meeting)) if meets else None)
            yield from link.site.do(step, link.site.cores)
            if on_device:
                yield from device.catch_up(int(behind), spins, link.site.cores)
            elif meets:
                yield self._arrive(tuple(meeting))
            if at in loop.ends:
                yield from link.end(loop.ends[at])
            seconds[at] = engine.now - began

    def _arrive(self, meeting: tuple[Any, ...]) -> Signal:
        self._parties[meeting] -= 1
        if not self._parties[meeting]:
            self._engine.set(self._meetings[meeting])
        return self._meetings[meeting]

    def _steps(self, loop: Loop) -> Any:
        steps = loop.lines.select("cpu", "blocked", pl.lit(0.0), "helpers").to_numpy(writable=True)
        done = np.zeros(len(steps), bool)
        for loader in loop.loaders:
            if self._steady and (own := loop.lines["loader"].to_numpy() == loader.id).any():
                steps[own & loader.warm_up.holds(loop.lines["left"].to_numpy())] = np.median(steps[own], axis=0)
            change, at = self._plan.get(loader.name, NO_CHANGE), loop.within[loader.id] & ~done
            if change == NO_CHANGE or not at.any():
                continue
            done |= at
            per_line = len(loop.rows[loader.id]) / at.sum()
            if typical := dict(change.typical).get("step"):
                steps[at] = np.array(typical) * per_line
            if milliseconds := dict(change.settings).get("step_ms"):
                mean = steps[at].mean(axis=0)
                shape = mean / mean[:2].sum() if mean[:2].sum() > 1e-3 else np.array(Work(blocked=1))
                steps[at] = shape * milliseconds / 1e3 * per_line
            elif milliseconds is not None:
                steps[at] = 0
            steps[at] = cut(steps[at], {"step"}, change.cuts)
        return steps.tolist()

    def _device_steps(self, loop: Loop) -> Any:
        rest = (pl.col("device") - pl.col("lead")).clip(0)
        steps = loop.lines.select("lead", rest, "behind", "spins").to_numpy(writable=True)
        for loader in loop.loaders:
            own, change = loop.lines["loader"].to_numpy() == loader.id, self._plan.get(loader.name, NO_CHANGE)
            if self._steady and own.any():
                steps[own & loader.warm_up.holds(loop.lines["left"].to_numpy())] = np.median(steps[own], axis=0)
            if (milliseconds := dict(change.settings).get("step_ms")) is not None and steps[own, :2].any():
                steps[own, :2] *= milliseconds / 1e3 / steps[own, :2].sum(axis=1).mean()
            steps[own, :2] *= max(0.0, 1 - sum(each.cpu for each in change.cuts if each.role == "device"))
        return steps.tolist()

    def _link_up(self, loader: LoaderTrace, loop: Loop) -> Link:
        change, outlook, seen = self._plan.get(loader.name, NO_CHANGE), self._outlook, cores_of(loader)
        settings = loader.completed(dict(change.settings))
        cores = worker_cores = self._cores_of(loader)
        if "cores" in change.reliefs:
            worker_cores = self._engine.pool(_PLENTY)
        elif seen.allowed < min(seen.given, cores.capacity) and "cores" not in settings:
            worker_cores = self._engine.pool(seen.allowed)
        resource = self._engine.pool(_PLENTY if "capacity" in change.reliefs else capacity(loader, outlook))
        costs = changed_costs(loader, settings, change, outlook, loop.rows[loader.id])
        is_warm = self._steady and loader.recurring is not loader.passes
        site = Site(self._engine, cores, worker_cores, resource, outlook.overlap, costs, is_warm)
        return link_up(site, loader.stages(settings, "shards" in change.reliefs))

    def _cores_of(self, loader: LoaderTrace) -> Pool:
        """Ranks that share cores compete for them. Those left out of the replay keep an even share."""
        if (place := _place(loader)) not in self._cores:
            sharing = [other for other in self._neighbours if _place(other) == place]
            seen, ours = cores_of(loader), sum(cores_of(other).own for other in sharing)
            total = next((cores for c in self._plan.values() if (cores := dict(c.settings).get("cores"))), seen.given)
            strangers = max(0.0, seen.own + seen.others - ours)
            proven = min(total, max(ours + strangers, 1.0))
            # Other programs got no more of a core than our own threads did, so they were that many more.
            running = share_of(loader.of_kind("fetch", "step"), pl.col("cpu")) if strangers > 0.25 * total else 0
            queued = share_of(loader.of_kind("fetch", "step"), pl.col("queued")) if running else 0
            rivals = strangers * (min(4.0, 1 + queued / running) if running else 1)
            replayed = len({loop.loaders[0].main.id for loop in self._loops if _place(loop.loaders[0]) == place})
            part = replayed / max(replayed, len(sharing))
            usable = proven + (seen.worth(total, proven) - proven) * self._outlook.new_cores
            usable = max(min(usable, 1.0), usable * self._outlook.efficiency)
            # Nothing can be promised from crowding others out: under a quota they are the job's own, and elsewhere
            # the scheduler may share the cores among programs, and not among threads.
            if seen.has_quota or are_held_by_other_programs(loader):
                usable, rivals = max(usable - strangers, ours), 0.0
            self._cores[place] = self._engine.pool(max(usable * part, 1e-3), rivals * part)
        return self._cores[place]


def _place(loader: LoaderTrace) -> object:
    return loader.main.host, tuple(loader.machine.get("allowed_cores") or ())

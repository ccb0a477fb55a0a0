"""One run of the simulator: every loop acts out its steps, together, on the machines that they shared."""

from collections import Counter, defaultdict, deque
from functools import partial
from typing import Any

import numpy as np

from looptrace.profile.graph import Work
from looptrace.profile.loader import LoaderProfile
from looptrace.profile.workload import Array, Period
from looptrace.simulate.changes import NO_CHANGE, Outlook, Plan
from looptrace.simulate.costs import capacity, changed_costs, cut
from looptrace.simulate.device_queue import DeviceQueue
from looptrace.simulate.engine import Activity, Engine, Pool, Signal
from looptrace.simulate.links import Link, Site, link_up
from looptrace.simulate.loops import Loop

Neighbours = dict[object, list[LoaderProfile]]
"""For each set of cores, a loader from every process that ran there meanwhile, simulated or not."""

_PLENTY = 1e6


class Simulation:
    def __init__(self, loops: list[Loop], neighbours: Neighbours, plan: Plan, steady: bool, outlook: Outlook) -> None:
        """With `steady`, the warm-up costs nothing.

        Merely leaving it out of the count would reward changes that move work into it.
        """
        self._engine, self._loops, self._neighbours = Engine(), loops, neighbours
        self._plan, self._steady, self._outlook = plan, steady, outlook
        self._cores: dict[object, Pool] = {}
        self._parties = Counter((loop.team, step) for loop in loops for step in loop.steps.number[loop.meets].tolist())
        self._meetings: dict[object, Signal] = defaultdict(Signal)
        self.seconds: list[Array] = [np.zeros(len(loop.steps)) for loop in loops]
        """For each step of each loop, with the wait before it."""
        self.seconds_to_finish = list(self.seconds)
        """The same, but a step is not over until its GPU has done it, which a host that runs ahead does not show."""
        acts = [self._engine.start(self._act(number)) for number in range(len(loops))]
        self._engine.run(ended for ended in acts)

    def _act(self, which: int) -> Activity:
        loop, seconds = self._loops[which], self.seconds[which]
        engine, (begins, ends) = self._engine, loop.epochs
        links = [self._link_up(loader, loop.rows(place)) for place, loader in enumerate(loop.loaders)]
        steps = loop.steps.loader.tolist(), loop.steps.number.tolist(), loop.meets.tolist(), self._host_steps(loop)
        device, on_device = DeviceQueue(engine), self._device_steps(loop)
        arrive = partial(self._arrive, loop.team, deque[Signal](maxlen=loop.lag + 1))
        for at, (place, number, meets, work) in enumerate(zip(*steps, strict=True)):
            began, link, meet = engine.now, links[place], partial(arrive, number) if meets else None
            for starting, epoch in begins.get(at, ()):
                yield from links[starting].begin(epoch)
            yield from link.next()
            if on_device:
                length, lead, behind, spins = on_device[at]
                device.launch(length, int(behind), lead, meet)
            yield from link.site.do(work, link.site.cores)
            if on_device:
                yield from device.catch_up(int(behind), lead, spins, link.site.cores)
            elif meet:
                yield meet()
            if at in ends:
                yield from link.end(ends[at])
            seconds[at] = engine.now - began
        if on_device:
            finished = np.maximum(seconds.cumsum(), (yield from device.drain()))
            self.seconds_to_finish[which] = np.diff(finished, prepend=0)

    def _arrive(self, team: int, latest: deque[Signal], step: int) -> Signal:
        """Returns the meeting to wait for, which is the oldest of this loop's `latest`."""
        self._parties[team, step] -= 1
        if not self._parties[team, step]:
            self._engine.set(self._meetings[team, step])
        latest.append(self._meetings[team, step])
        return latest[0]

    def _past_the_warm_up(self, loop: Loop, steps: Array) -> Array:
        """Where only the steady state counts, the steps of the warm-up are made usual ones."""
        for place, loader in enumerate(loop.loaders) if self._steady else ():
            if (is_own := loop.steps.loader == place).any():
                steps[is_own & loop.steps.within(loader.name, Period.WARM_UP)] = np.median(steps[is_own], axis=0)
        return steps

    def _host_steps(self, loop: Loop) -> Any:
        steps = self._past_the_warm_up(loop, loop.steps.work.astype(float))
        is_done = np.zeros(len(steps), bool)
        for place, loader in enumerate(loop.loaders):
            change = self._plan.get(loader.name, NO_CHANGE)
            at = loop.steps.within(loader.name, Period.IN_A_PASS) & ~is_done
            if change == NO_CHANGE or not at.any():
                continue
            is_done |= at
            batches_a_step = len(loop.rows(place)) / at.sum()
            if typical := dict(change.typical).get("step"):
                steps[at] = np.array(typical) * batches_a_step
            if milliseconds := dict(change.settings).get("step_ms"):
                mean = steps[at].mean(axis=0)
                shape = mean / mean[:2].sum() if mean[:2].sum() > 1e-3 else np.array(Work(blocked=1))
                steps[at] = shape * milliseconds / 1e3 * batches_a_step
            elif milliseconds is not None:
                steps[at] = 0
            steps[at] = cut(steps[at], {"step"}, change.cuts)
        return steps.tolist()

    def _device_steps(self, loop: Loop) -> Any:
        if (device := loop.steps.device) is None:
            return None
        columns = device.seconds, device.lead, device.behind, loop.spins
        steps = self._past_the_warm_up(loop, np.column_stack(columns).astype(float))
        for place, loader in enumerate(loop.loaders):
            own, change = loop.steps.loader == place, self._plan.get(loader.name, NO_CHANGE)
            if (milliseconds := dict(change.settings).get("step_ms")) is not None and steps[own, 0].any():
                steps[own, :2] *= milliseconds / 1e3 / steps[own, 0].mean()
            steps[own, :2] *= max(0.0, 1 - sum(each.cpu for each in change.cuts if each.role == "device"))
        return steps.tolist()

    def _link_up(self, loader: LoaderProfile, rows: Array) -> Link:
        change, outlook, seen = self._plan.get(loader.name, NO_CHANGE), self._outlook, loader.cores
        settings = loader.model.completed(dict(change.settings))
        if (place := cores_shared_by(loader)) not in self._cores:
            self._cores[place] = self._pool_of_cores(loader)
        cores = worker_cores = self._cores[place]
        if "cores" in change.reliefs:
            worker_cores = self._engine.pool(_PLENTY)
        elif seen.allowed < min(seen.given, cores.capacity) and "cores" not in settings:
            worker_cores = self._engine.pool(seen.allowed)
        resource = self._engine.pool(_PLENTY if "capacity" in change.reliefs else capacity(loader, outlook))
        costs, is_warm = (
            changed_costs(loader, settings, change, outlook, rows),
            self._steady and not loader.counts_warm_up,
        )
        site = Site(loader, self._engine, cores, worker_cores, resource, outlook.overlap, costs, is_warm)
        return link_up(site, loader.model.stages(settings, "shards" in change.reliefs))

    def _pool_of_cores(self, loader: LoaderProfile) -> Pool:
        """Ranks that share cores compete for them. Those that are left out of the simulation keep an even share."""
        seen, place = loader.cores, cores_shared_by(loader)
        ours = sum(other.cores.own for other in self._neighbours[place])
        total = next((cores for c in self._plan.values() if (cores := dict(c.settings).get("cores"))), seen.given)
        strangers = max(0.0, seen.own + seen.others - ours)
        proven = min(total, max(ours + strangers, 1.0))
        # Other programs got no more of a core than our own threads did, so their threads were that many more.
        running = loader.loading.cpu + loader.stepping.cpu if strangers > 0.25 * total else 0
        rivals = strangers * (
            min(4.0, 1 + (loader.loading.queued + loader.stepping.queued) / running) if running else 1
        )
        usable = proven + (seen.worth(total, proven) - proven) * self._outlook.new_cores
        usable = max(min(usable, 1.0), usable * self._outlook.efficiency)
        # Nothing can be promised from crowding others out: under a quota they are the job's own, and elsewhere
        # the scheduler may share the cores among programs, and not among threads.
        if seen.has_quota or seen.are_held_by_other_programs:
            usable, rivals = max(usable - strangers, ours), 0.0
        simulated = len({loop.loaders[0].main.pid for loop in self._loops if cores_shared_by(loop.loaders[0]) == place})
        part = simulated / max(simulated, len(self._neighbours[place]))
        return self._engine.pool(max(usable * part, 1e-3), rivals * part)


def cores_shared_by(loader: LoaderProfile) -> object:
    """A key that is equal for the loaders that run on the same cores."""
    return loader.host, tuple(loader.machine.get("allowed_cores") or ())

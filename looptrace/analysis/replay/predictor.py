"""Predictions: the replay of one loader under other settings, with a range and its assumptions."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from looptrace.analysis import gaps, words
from looptrace.analysis.evidence import prefetch_factor
from looptrace.analysis.measurements import Measurements
from looptrace.analysis.replay import dali, dataloader
from looptrace.analysis.replay.caching import CacheModel, survives
from looptrace.analysis.replay.machine import Hardware, Machine, Work
from looptrace.analysis.replay.memory import Footprint, MemoryModel
from looptrace.analysis.replay.stages import Parts, named_stages
from looptrace.analysis.replay.workload import SPREAD, Epoch, Workload, abridge, uniform

Settings = dict[str, Any]

_FEWEST_BATCHES = 4
TOLERATED_MISS = 0.15
_REPLAYED_BATCHES = 256
_NOISE, _CPU_NOISE = 0.04, 0.1  # how much reruns of one setting differ, and how much more if they are all CPU


@dataclass(frozen=True)
class _Outlook:
    """One way to fill in what a run cannot show."""

    overlap: float
    new_cores: float
    """What a core that the run left idle is worth: it may be a hyperthread, or share a cache."""
    guessed_costs: float
    cache_saving: float
    capacity: float
    """A shared resource shows its pace clearly, but only roughly how many it serves at once."""


_LIKELY = _Outlook(overlap=0.75, new_cores=0.95, guessed_costs=1.0, cache_saving=1.0, capacity=1.0)
_WORST = _Outlook(overlap=0.3, new_cores=0.7, guessed_costs=3.0, cache_saving=0.75, capacity=1.25)
_BEST = _Outlook(overlap=1.0, new_cores=1.0, guessed_costs=0.3, cache_saving=1.15, capacity=0.55)


@dataclass(frozen=True)
class Prediction:
    settings: Settings
    samples_per_second: float
    low: float
    high: float
    gain: float
    footprint: Footprint
    assumptions: list[str]


def why_unpredictable(run: Measurements) -> str | None:
    if run.loader.unreached_workers:
        return "its workers were not traced"
    if run.delivered.height < _FEWEST_BATCHES or not run.rate or not run.samples:
        return f"it delivered only {words.count(run.delivered.height, 'batch')}"
    if run.fetches.is_empty() and (not run.is_dali or run.loader.sources):
        return "none of its loading was recorded"
    gap = gaps.in_timing(run) or gaps.in_cores(run)
    return gap.reason if gap else None


class Predictor:
    def __init__(self, run: Measurements) -> None:
        self.run = run
        self._library = dali if run.is_dali else dataloader
        self._workload: Workload = self._library.read_workload(run)
        self._cache = CacheModel(run, run.cache, self._workload) if run.cache and not run.is_dali else None
        self.memory = MemoryModel(run, self._cache)
        self._measured = run.rate or 0.0
        self._abridgements: dict[tuple[Any, ...], tuple[dict[str, Work], list[Epoch]]] = {}
        self._replays: dict[tuple[Any, ...], float] = {}

    @cached_property
    def stages(self) -> dict[str, Parts]:
        return named_stages(self.run, self._workload)

    @cached_property
    def replayed(self) -> float:
        """The self-check: the recorded settings, which should give the measured rate."""
        return self._replay(self.settings_with({}), {}, _LIKELY)

    @property
    def miss(self) -> float:
        return self.replayed / self._measured - 1

    @property
    def warning(self) -> str | None:
        if abs(self.miss) <= TOLERATED_MISS:
            return None
        return (
            f"Replaying the recorded settings gives {words.number(self.replayed)} samples/s where "
            f"{words.number(self._measured)} was measured, so the model misses something here. "
            "Treat its predictions as rough, and check them with `looptrace sweep`."
        )

    def settings_with(self, changes: Settings) -> Settings:
        settings = {**self.run.settings, **changes}
        if not self.run.is_dali:
            has_workers = settings["num_workers"] > 0
            settings["prefetch_factor"] = prefetch_factor(settings) if has_workers else None
            settings["persistent_workers"] = has_workers and bool(settings["persistent_workers"])
        return settings

    def gain(self, changes: Settings, faster: dict[str, float] | None = None) -> float:
        """The likely ratio to the recorded rate, at a third of the cost of a full prediction."""
        return self._corrected(self._replay(self.settings_with(changes), faster or {}, _LIKELY)) / self._measured

    def predict(self, changes: Settings, faster: dict[str, float] | None = None) -> Prediction:
        settings = self.settings_with(changes)
        raw = [self._replay(settings, faster or {}, outlook) for outlook in (_LIKELY, _WORST, _BEST)]
        likely, margin = self._corrected(raw[0]), self._margin(raw[0] / self.replayed)
        rates = [*map(self._corrected, raw), *([raw[0]] if raw[0] != self.replayed else [])]
        low = min(rates) * (1 - margin)
        if self.miss > TOLERATED_MISS:  # whatever slowed the run unseen may still be the limit
            low = min(low, self._measured * (1 - margin))
        footprint, assumptions = self.memory.footprint(settings), self._assumptions(settings)
        return Prediction(
            settings, likely, low, max(rates) * (1 + margin), likely / self._measured, footprint, assumptions
        )

    def _corrected(self, rate: float) -> float:
        """Carry the self-check's error over, so that settings which change nothing predict what was measured.

        No setting can make a GPU more than fully busy.
        """
        ceiling = self._measured / self.run.gpu_busy if self.run.gpu_busy else math.inf
        return min(rate * self._measured / self.replayed, ceiling)

    def _margin(self, gain: float) -> float:
        load = self.run.cores.own * max(1.0, gain)
        return _NOISE + _CPU_NOISE * min(1.0, load) + 0.03 * min(3.0, abs(gain - 1))

    def _replay(self, settings: Settings, faster: dict[str, float], outlook: _Outlook) -> float:
        key = (*settings.items(), *faster.items(), outlook)
        if key not in self._replays:
            budget = max(_REPLAYED_BATCHES, 12 * self._library.batches_in_flight(settings))
            once, epochs = self._abridged(settings, faster, outlook, budget)
            machine = Machine(self._hardware(settings, outlook))
            replay = self._library.Replay(self.run, machine, once, settings)
            machine.run(replay.run(epochs))
            self._replays[key] = self.run.samples / max(replay.seconds, 1e-9)
        return self._replays[key]

    def _abridged(
        self, settings: Settings, faster: dict[str, float], outlook: _Outlook, budget: int
    ) -> tuple[dict[str, Work], list[Epoch]]:
        """Going over a long run's batches takes longer than replaying a few, and few settings change their costs."""
        caching = self._cache and (settings["num_workers"], survives(settings))
        guessing = outlook if self._cache or self._workload.assumed or self.run.resource else None
        key = (caching, guessing, settings.get("step_ms"), *faster.items(), budget)
        if key not in self._abridgements:
            workload = self._adjusted(settings, faster, outlook)
            self._abridgements[key] = workload.once, abridge(workload, budget)
        return self._abridgements[key]

    def _adjusted(self, settings: Settings, faster: dict[str, float], outlook: _Outlook) -> Workload:
        workload = self._workload
        if self._cache:
            workload = self._cache.apply(workload, settings, outlook.cache_saving)
        for stage in workload.assumed:
            workload = workload.scaled(stage, outlook.guessed_costs)
        if resource := self.run.resource:  # fewer at once means a shorter turn for each, at the same pace
            turn = Work(1, 1, self._capacity(outlook) / resource.capacity, 1)
            workload = replace(workload, costs={stage: costs * turn for stage, costs in workload.costs.items()})
        if "step_ms" in settings:
            recorded = workload.costs["step"].mean(axis=0)
            length = recorded[0] + recorded[1]
            step = (
                Work(*(recorded * settings["step_ms"] / 1e3 / length))
                if length > 1e-3
                else Work(0, settings["step_ms"] / 1e3)
            )
            workload = workload.with_costs("step", uniform(workload.batches, step))
        factors: dict[str, float] = {}
        for name, factor in faster.items():
            for stage, share in self.stages[name].items():
                factors[stage] = factors.get(stage, 1.0) - share * (1 - 1 / factor)
        for stage, factor in factors.items():
            workload = workload.scaled(stage, max(factor, 0.0))
        return workload

    def _hardware(self, settings: Settings, outlook: _Outlook) -> Hardware:
        cores = self.run.cores
        # Other ranks take on the same settings, so each keeps an even share. Other programs keep what they had.
        strangers = max(0.0, cores.others - (cores.ranks - 1) * cores.own)
        total = settings.get("cores", cores.given)
        present = max(total - strangers, total / 4) / cores.ranks
        proven = min(present, max(cores.own, 1.0))
        usable = proven + (present - proven) * outlook.new_cores
        confined = cores.allowed if cores.allowed < cores.given and "cores" not in settings else usable
        return Hardware(usable, min(confined, usable), self._capacity(outlook), outlook.overlap)

    def _capacity(self, outlook: _Outlook) -> float:
        seen = self.run.resource.capacity if self.run.resource else 1.0
        return max(seen * outlook.capacity, min(seen, 1.0))

    @cached_property
    def _is_often_blocked(self) -> bool:
        loads = [costs for stage, costs in self._workload.costs.items() if stage.startswith("load")]
        return bool(sum(costs[:, 1].sum() for costs in loads) > 0.3 * sum(costs.sum() for costs in loads))

    def _assumptions(self, settings: Settings) -> list[str]:
        run, found = self.run, []
        workers, had = settings[run.worker_setting], max(1, run.worker_count)
        is_deeper = run.is_dali and (settings["source_queue_depth"] or 0) > (run.settings["source_queue_depth"] or 0)
        is_faster = self._replay(settings, {}, _LIKELY) > 1.05 * self.replayed
        if is_faster and self._is_often_blocked and (workers > had or is_deeper or settings.get(SPREAD)):
            is_serial = had == 1 or (run.workers_busy or 0) * had < 1.1
            seen = "one read at a time" if is_serial else f"up to {had} at a time, with no queueing"
            found.append(
                f"Whatever samples wait for can serve more workers at once. This run saw {seen}; "
                f"if that is its limit, the rate stays near {words.number(self._measured)} samples/s."
            )
        if run.loader.facts.get("stream") and workers > had and dataloader.shards_with_data(run) is None:
            found.append("The stream divides its reading evenly among workers, and none reads what it then skips.")
        if self._workload.assumed and workers:
            found.append("Workers are forked, and a batch is a few tensors: this run had no hand-off to measure.")
        if self._cache and run.cache and not self._cache.is_measured and survives(settings) != survives(run.settings):
            found.append(f"A hit in {run.cache.name} saves nearly all of a sample's time.")
        if settings.get("cores", 0) > run.cores.given:
            found.append("The added cores are as fast as these, and memory bandwidth keeps up.")
        if (
            run.is_dali
            and run.of_kind("operator_task").is_empty()
            and settings["num_threads"] != run.settings["num_threads"]
        ):
            found.append("The operator threads' sampled CPU time divides evenly among threads.")
        if run.uses_gpu and run.gpu_busy is None and is_faster:
            found.append("The GPU keeps up: its own time is not recorded.")
        return found

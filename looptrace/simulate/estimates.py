"""A prediction: the simulated rate after a change, with a range, its memory and its assumptions."""

from dataclasses import dataclass

from looptrace import words
from looptrace.plugins import Settings
from looptrace.profile.graph import in_flight, loading_stage
from looptrace.profile.loader import LoaderProfile
from looptrace.simulate.changes import BEST, WORST, Change, Plan
from looptrace.simulate.memory import Footprint, footprint
from looptrace.simulate.simulator import Simulator

_NOISE, _CPU_NOISE = 0.04, 0.1  # how much reruns of one setting differ, and how much more if they are all CPU
_FROM_OUTSIDE = 0.06  # what estimating each batch's costs from looks adds, beside the shortness of the watch
_CROWDED_HOST = 0.1


@dataclass(frozen=True)
class Prediction:
    settings: Settings
    samples_per_second: float
    low: float
    high: float
    gain: float
    steady_gain: float
    """Over the time that recurs, and so in a job long enough for its warm-up not to matter."""
    footprint: Footprint
    assumptions: list[str]
    is_of_loading_alone: bool
    """The job's device was not seen, so these figures say only how fast batches could come."""


def predict(simulator: Simulator, loader: LoaderProfile, plan: Plan) -> Prediction:
    change, measured = plan[loader.name], loader.rate or 0.0
    settings, gain = loader.model.completed(dict(change.settings)), simulator.gain(loader, plan)
    gains = [gain, *(simulator.gain(loader, plan, outlook=outlook) for outlook in (WORST, BEST))]
    gains += [gain * (1 + simulator.miss(loader))] if gain != 1 else []  # The model's error may not carry over.
    busy = loader.cores.own * max(1.0, gain) + loader.cores.others
    margin = _NOISE + _CPU_NOISE * min(1.0, busy) + 0.03 * min(3.0, abs(gain - 1)) + _stolen_share(loader)
    margin += (_FROM_OUTSIDE + min(0.3, loader.rate_spread)) * bool(loader.watching)
    return Prediction(
        settings,
        measured * gain,
        measured * min(gains) * (1 - margin),
        measured * max(gains) * (1 + margin),
        gain,
        simulator.gain(loader, plan, steady=True),
        footprint(loader, settings, "shards" in change.reliefs),
        _assumptions(loader, settings, change, is_faster=gain > 1.05),
        loader.unseen_device is not None,
    )


def _stolen_share(loader: LoaderProfile) -> float:
    """What a crowded host takes from a virtual machine changes from minute to minute, and its rate with it."""
    return min(0.4, loader.cores.stolen / loader.cores.logical)


def _assumptions(loader: LoaderProfile, settings: Settings, change: Change, is_faster: bool) -> list[str]:
    found, had, stages = (
        [],
        max(1, loader.model.worker_count),
        loader.model.stages(settings, "shards" in change.reliefs),
    )
    before, after = loading_stage(loader.model.graph), loading_stage(stages)
    reads_more = before and after and (after.width > had or "shards" in change.reliefs)
    reads_more = reads_more or (not loader.model.deals_batches and in_flight(stages) > in_flight(loader.model.graph))
    if is_faster and reads_more and loader.loading.blocked_share > 0.3:
        seen = "only one read" if loader.workers_busy * had < 1.1 else f"at most {had}"
        found.append(f"Whatever the samples wait for can serve more workers at once. This run tried {seen} at a time.")
    found += loader.model.assumptions(settings)
    had_hits = loader.model.keeps_workers()
    if (cache := loader.cache) and not had_hits and loader.model.keeps_workers(settings):
        found.append(f"A hit in {cache.name} saves nearly all of a sample's time.")
    if loader.is_stream and loader.lazy_starts.spans and not had_hits and loader.model.keeps_workers(settings):
        found.append("What a worker does before its first sample is kept, and not done again in the stream's __iter__.")
    if settings.get("cores", 0) > loader.cores.given:
        found.append("The added cores are as fast as these, and memory bandwidth keeps up.")
    if (stolen := _stolen_share(loader)) > _CROWDED_HOST:
        found.append(f"The hypervisor goes on taking {words.percent(stolen)} of this machine's cores, as in this run.")
    if not loader.sees_queueing:
        found.append("No other program uses the cores, and threads share them evenly: this system shows only CPU time.")
    return found

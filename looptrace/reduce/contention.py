"""Do the workers queue for one disk, lock or server?

Waiting in a queue and waiting for slow storage look the same inside one worker. They differ in how
workers' samples depend on each other, and any one of four kinds of dependence shows a queue.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from looptrace.profile.evidence import SharedResource
from looptrace.profile.loader import once_per_loader
from looptrace.read.intervals import Intervals, Shares, Times
from looptrace.reduce.cores import cores_of
from looptrace.reduce.sums import BLOCKED, LENGTH, seconds_in
from looptrace.reduce.trace import LoaderTrace

_MOST_SAMPLES = 200_000
_FEWEST_SAMPLES = 40
_LEAST_BLOCKED_SHARE = 0.25
_SIGMAS = 3.5
_MARKEDLY = 0.8


@dataclass(frozen=True)
class _Calls:
    """In order of start."""

    start: Times
    end: Times
    worker: Times
    blocked: Shares
    rivals: Times
    """How many other calls were in flight as each began."""


@once_per_loader
def find_shared_resource(loader: LoaderTrace) -> SharedResource | None:
    fetches = _with_own_times(loader)
    if fetches["worker_id"].n_unique() < 2:
        return None
    if loader.is_attached:
        return _lock_seen_from_outside(loader)
    if any(stage.waits_for_threads for stage in loader.stream):  # They read ahead, so a sample's times say little.
        return None
    blocked_share, cpu = fetches.select(share=BLOCKED.sum() / LENGTH.sum(), cpu=pl.col("cpu").sum()).row(0)
    helpers = fetches.select((pl.col("process_cpu") - pl.col("cpu")).sum()).item()
    # Time blocked on the worker's own compute threads is CPU time in disguise.
    if blocked_share < _LEAST_BLOCKED_SHARE or helpers > max(cpu, 0.15 * fetches.select(BLOCKED.sum()).item()):
        return None
    # The cores are a queue too, and where that one is long its signs drown any other's.
    may_hide_one = not loader.main.sees_queueing and cores_of(loader).are_full
    if (
        may_hide_one
        or loader.gil_waited > _LEAST_BLOCKED_SHARE
        or fetches.select(pl.col("queued").sum() > BLOCKED.sum() / 4).item()
    ):
        return None
    calls, samples_per_call = _calls(loader)
    if len(calls.start) < _FEWEST_SAMPLES or np.median(calls.rivals) < 1:
        return None
    return _judge(calls, samples_per_call)


def _with_own_times(loader: LoaderTrace) -> pl.DataFrame:
    """A fetch that a reader has made out of its library's totals is on no lane."""
    return loader.worker_fetches.drop_nulls("lane")


def _lock_seen_from_outside(loader: LoaderTrace) -> SharedResource | None:
    """Samples have no times of their own there, but the kernel shows a wait for a lock that processes share."""
    fetches, queueing = loader.worker_fetches, loader.facts.get("queued_for_a_lock") or 0.0
    if queueing < _LEAST_BLOCKED_SHARE:
        return None
    samples, seconds = float(fetches["count"].sum()), seconds_in(fetches)
    blocked, in_use = seconds_in(fetches, BLOCKED), Intervals.of(fetches).seconds
    held = min(in_use, (1 - queueing) * seconds)
    sign = "workers were seen waiting for a lock that they share"
    return SharedResource(capacity=1.0, alone=held / samples, crowded=blocked / samples, sign=sign)


def _calls(loader: LoaderTrace) -> tuple[_Calls, float]:
    """Samples where they have their own times, and otherwise whole fetches."""
    fetches = _with_own_times(loader)
    calls, per_call = (
        fetches.select("start", "end", "worker_id", "epoch", blocked=BLOCKED),
        float(fetches.select(pl.col("count").mean()).item() or loader.settings["batch_size"] or 1),
    )
    if loader.timed_samples.height:
        # CPU time is known per fetch, and is taken to be even among its samples.
        busy = fetches.select(fetch="span", busy=(LENGTH - BLOCKED) / pl.col("count"))
        samples = loader.timed_samples.join(busy, on="fetch")
        calls, per_call = (
            samples.select("start", "end", "worker_id", "epoch", blocked=(LENGTH - pl.col("busy")).clip(0)),
            1.0,
        )
    # Calls beyond a stretch's edge were not read, so those inside it would seem to have had no rivals.
    unbroken = loader.capture.stretches.with_margins.end[0]
    calls = calls.filter(pl.col("start") < unbroken).sort("start").head(_MOST_SAMPLES)
    if loader.facts.get("stream"):  # a worker may read past others' records, and its first call past fewer
        calls = calls.filter(~pl.struct("worker_id", "epoch").is_first_distinct())
    start, end = calls["start"].to_numpy(), calls["end"].to_numpy()
    rivals = np.arange(len(start)) - np.searchsorted(np.sort(end), start, "right")
    blocked = calls["blocked"].cast(pl.Float64).to_numpy() / 1e9
    return _Calls(start, end, calls["worker_id"].to_numpy(), blocked, np.maximum(rivals, 0)), per_call


def _judge(calls: _Calls, samples_per_call: float) -> SharedResource | None:
    crowd = int(np.percentile(calls.rivals, 75))
    is_crowded = calls.rivals >= crowd
    crowded = float(calls.blocked[is_crowded].mean())
    # By Little's law, calls in flight over the time that each takes is the resource's pace.
    pace = (crowd + 1) / float((calls.end - calls.start)[is_crowded].mean() / 1e9)
    if alone := _time_without_stalls(calls):
        sign = "one worker speeds up whenever another stalls"
    elif turns := _turn_taking(calls, crowd + 1):
        sign, alone = "samples finish in turn, at a pace that no worker sets", crowded * turns / (crowd + 1)
    elif (alone := _time_when_alone(calls, crowd)) > 0.5 / pace:  # A shorter call never queued: it was a cache hit.
        sign = "samples are much quicker while few workers are reading"
    elif turns := _common_delay(calls, crowd + 1):
        sign, alone = "a slow sample in one worker delays the others", crowded * turns / (crowd + 1)
    else:
        return None
    capacity = max(1.0, pace * alone)
    mean = float(calls.blocked.mean())
    if capacity / pace > _MARKEDLY * mean:
        return None
    return SharedResource(
        capacity=capacity, alone=capacity / pace / samples_per_call, crowded=mean / samples_per_call, sign=sign
    )


def _time_without_stalls(calls: _Calls) -> float:
    """A lock that is not fair lets one worker race ahead while the rest stall. The total stays even.

    Each worker's surplus in a window is its finished calls, less those that its time in flight would
    lead one to expect. Independent surpluses add up in variance, and competing ones cancel.
    """
    length = calls.end - calls.start
    edges = np.arange(calls.start[0], calls.end.max(), 3 * length.mean()).astype(np.int64)
    if not 12 < len(edges) < 10 * len(length):
        return 0.0
    surpluses = []
    for worker in np.unique(calls.worker):
        own = Intervals(calls.start[calls.worker == worker], calls.end[calls.worker == worker])
        surpluses.append(np.diff(np.searchsorted(own.end, edges)) - own.covering(edges[:-1], edges[1:]) / length.mean())
    apart, together = np.var(surpluses, axis=1), np.sum(surpluses, axis=0).var()
    if apart.mean() < 1 or together > apart.sum() * np.exp(-max(0.5, 1.5 * _SIGMAS * np.sqrt(2 / len(edges)))):
        return 0.0
    return min(
        float(calls.blocked[calls.blocked < 3 * np.median(calls.blocked)].mean()), _MARKEDLY * calls.blocked.mean()
    )


def _time_when_alone(calls: _Calls, crowd: int) -> float:
    """Calls that found few rivals, at the start and end of epochs, are quicker than chance allows."""
    usual = calls.blocked[calls.rivals >= crowd]
    ordered, mean = np.sort(usual), usual.mean()
    for most_rivals in range(crowd):
        quiet = calls.blocked[calls.rivals <= most_rivals]
        # Calls that hardly blocked at all were served from a cache, and say nothing of a queue.
        if len(quiet) == 0 or quiet.mean() > _MARKEDLY * mean or np.percentile(quiet, 25) < 0.15 * quiet.mean():
            continue
        # Either so many that their mean is telling, or each rarer than almost any crowded call.
        by_mean = len(quiet) >= 8 and mean - quiet.mean() > _SIGMAS * usual.std() / np.sqrt(len(quiet))
        chances = (np.searchsorted(ordered, quiet / _MARKEDLY * 0.9, "right") + 1) / (len(ordered) + 1)
        surprise = -np.log(chances).sum()
        if by_mean or surprise > len(quiet) + _SIGMAS * np.sqrt(len(quiet)) + 1.3:
            return float(quiet.mean() if len(quiet) >= 8 else np.median(quiet))
    return 0.0


def _turn_taking(calls: _Calls, workers: int) -> int | None:
    """How many are served at a time, if completions are far more regular than independent workers' would be."""
    length = calls.end - calls.start
    never_varies = np.subtract(*np.percentile(length, [95, 5])) < 0.3 * length.mean()
    # Workers that never vary can stay evenly spaced by luck, or because the loop paces them.
    if len(length) < 40 * workers or (never_varies and not _time_when_alone(calls, workers - 1)):
        return None
    ends = [np.sort(calls.end[calls.worker == worker]) for worker in np.unique(calls.worker)]
    rng = np.random.default_rng(0)
    # The same workers, each shifted in time by a few of its own calls, are independent by construction.
    shifted = [[own + rng.integers(4 * length.mean() + 1) for own in ends] for _ in range(12)]
    for turns in range(1, min(2 * workers // 3, 8) + 1):
        seen, by_chance = _irregularity(ends, turns), [_irregularity(other, turns) for other in shifted]
        if seen < 0.45 * np.median(by_chance) and seen < 0.8 * min(by_chance) and np.median(by_chance) > 0.1:
            return turns
    return None


def _irregularity(ends: list[Times], turns: int) -> float:
    merged = np.sort(np.concatenate(ends))
    gaps = merged[turns:] - merged[:-turns]
    low, middle, high = np.percentile(gaps, [15, 50, 85])
    return float((high - low) / max(middle, gaps[gaps <= high].mean(), 1))


def _common_delay(calls: _Calls, workers: int) -> int | None:
    """In a queue, calls that began together share most of their wait, even from different workers."""
    length = (calls.end - calls.start) / 1e9
    if np.subtract(*np.percentile(length, [75, 25])) < 0.08 * np.median(length):
        return None
    rank = np.argsort(np.argsort(length))
    later = np.flatnonzero((calls.worker[1:] != calls.worker[:-1]) & (calls.rivals[1:] >= workers - 1)) + 1
    by_worker = np.argsort(calls.worker, kind="stable")
    if len(later) < 150:
        return None
    # A worker's own calls never overlap, so whatever they have in common is drift, and is taken out.
    drift = max(0.0, np.corrcoef(rank[by_worker[1:]], rank[by_worker[:-1]])[0, 1])
    shared = np.corrcoef(rank[later], rank[later - 1])[0, 1] - drift
    if shared < max(0.2, 5 / np.sqrt(len(later))):
        return None
    return int(np.clip(round(workers * (1 - shared)), 1, workers - 1))

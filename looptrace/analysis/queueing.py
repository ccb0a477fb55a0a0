"""Do the workers queue for one disk, lock or server?

Waiting in a queue and waiting for slow storage look the same inside one worker. They differ in how
workers' samples depend on each other, and any one of three kinds of dependence shows a queue.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from looptrace.analysis.evidence import BLOCKED, LENGTH, Evidence
from looptrace.analysis.intervals import Shares, Times

_MOST_SAMPLES = 200_000
_FEWEST_SAMPLES = 40
_LEAST_BLOCKED_SHARE = 0.25
_SIGMAS = 3.5
_MARKEDLY = 0.8


@dataclass(frozen=True)
class SharedResource:
    capacity: float
    """How many samples it serves at a time. Fractional where part of the blocked time is spent elsewhere."""
    alone: float
    """Seconds that a sample is blocked when it does not queue."""
    crowded: float
    """Seconds that a sample was blocked on average."""
    sign: str
    """The dependence that was seen, in words."""


@dataclass(frozen=True)
class _Calls:
    """In order of start."""

    start: Times
    end: Times
    worker: Times
    blocked: Shares
    rivals: Times
    """How many other calls were in flight as each began."""


def find_shared_resource(evidence: Evidence) -> SharedResource | None:
    fetches = evidence.worker_fetches
    if fetches["worker_id"].n_unique() < 2:
        return None
    blocked_share, cpu, queued = fetches.select(
        BLOCKED.sum() / LENGTH.sum(), pl.col("cpu").sum(), pl.col("queued").sum()
    ).row(0)
    helpers = fetches.select((pl.col("process_cpu") - pl.col("cpu")).sum()).item()
    # Time blocked on the worker's own compute threads is CPU time in disguise.
    if blocked_share < _LEAST_BLOCKED_SHARE or helpers > max(cpu, 0.15 * fetches.select(BLOCKED.sum()).item()):
        return None
    calls, samples_per_call = _calls(evidence)
    if len(calls.start) < _FEWEST_SAMPLES or np.median(calls.rivals) < 1:
        return None
    return _judge(calls, samples_per_call)


def _calls(evidence: Evidence) -> tuple[_Calls, float]:
    """Samples where they have their own times, and otherwise whole fetches."""
    fetches = evidence.worker_fetches
    calls, per_call = (
        fetches.select("start", "end", "worker_id", blocked=BLOCKED),
        float(evidence.settings["batch_size"] or 1),
    )
    if evidence.timed_samples.height:
        # CPU time is known per fetch, and is taken to be even among its samples.
        busy = fetches.select(fetch="span", busy=(LENGTH - BLOCKED) / pl.col("count"))
        samples = evidence.timed_samples.join(busy, on="fetch")
        calls, per_call = samples.select("start", "end", "worker_id", blocked=(LENGTH - pl.col("busy")).clip(0)), 1.0
    calls = calls.sort("start").head(_MOST_SAMPLES)
    start, end = calls["start"].to_numpy(), calls["end"].to_numpy()
    rivals = np.arange(len(start)) - np.searchsorted(np.sort(end), start, "right")
    blocked = calls["blocked"].cast(pl.Float64).to_numpy() / 1e9
    return _Calls(start, end, calls["worker_id"].to_numpy(), blocked, np.maximum(rivals, 0)), per_call


def _judge(calls: _Calls, samples_per_call: float) -> SharedResource | None:
    crowd = int(np.percentile(calls.rivals, 75))
    is_crowded = calls.rivals >= crowd
    crowded = float(calls.blocked[is_crowded].mean())
    alone = _time_when_alone(calls, crowd)
    if alone is not None:
        sign = "samples are much quicker while few workers are reading"
    elif turns := _turn_taking(calls, crowd + 1):
        sign, alone = "samples finish in turn, at a pace that no worker sets", crowded * turns / (crowd + 1)
    elif turns := _common_delay(calls, crowd + 1):
        sign, alone = "a slow sample in one worker delays the others", crowded * turns / (crowd + 1)
    else:
        return None
    # By Little's law, the mean number of blocked calls over their mean time is the resource's pace.
    blocked_at_once = (crowd + 1) * crowded / float((calls.end - calls.start)[is_crowded].mean() / 1e9)
    mean = float(calls.blocked.mean())
    return SharedResource(blocked_at_once * alone / crowded, alone / samples_per_call, mean / samples_per_call, sign)


def _time_when_alone(calls: _Calls, crowd: int) -> float | None:
    """Calls that found few rivals, at the start and end of epochs, are quicker than chance allows."""
    usual = calls.blocked[calls.rivals >= crowd]
    ordered, mean = np.sort(usual), usual.mean()
    for most_rivals in range(crowd):
        quiet = calls.blocked[calls.rivals <= most_rivals]
        if len(quiet) == 0 or quiet.mean() > _MARKEDLY * mean:
            continue
        # Either so many that their mean is telling, or each rarer than almost any crowded call.
        by_mean = len(quiet) >= 8 and mean - quiet.mean() > _SIGMAS * usual.std() / np.sqrt(len(quiet))
        chances = (np.searchsorted(ordered, quiet / _MARKEDLY * 0.9, "right") + 1) / (len(ordered) + 1)
        surprise = -np.log(chances).sum()
        if by_mean or surprise > len(quiet) + _SIGMAS * np.sqrt(len(quiet)) + 1.3:
            return float(quiet.mean() if len(quiet) >= 8 else np.median(quiet))
    return None


def _turn_taking(calls: _Calls, workers: int) -> int | None:
    """How many are served at a time, if completions are far more regular than independent workers' would be."""
    length = (calls.end - calls.start) / 1e9
    spread = np.subtract(*np.percentile(length, [95, 5])) / length.mean()
    if workers < 4 and spread < 0.3:  # a few workers that never vary can stay evenly spaced by luck
        return None
    ends = [np.sort(calls.end[calls.worker == worker]) for worker in np.unique(calls.worker)]
    rng = np.random.default_rng(0)
    period = np.median(np.concatenate([own[4:] - own[:-4] for own in ends]))
    for turns in range(1, min(workers, 9)):
        seen = _irregularity(ends, turns)
        # The same workers, each shifted in time by a few of its own samples, are independent by construction.
        shuffled = [_irregularity([own + rng.integers(4 * period + 1) for own in ends], turns) for _ in range(12)]
        if seen < 0.45 * np.median(shuffled) and seen < 0.8 * min(shuffled) and np.median(shuffled) > 0.1:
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
    is_pair = (calls.worker[1:] != calls.worker[:-1]) & (calls.rivals[1:] >= workers - 1)
    together = np.abs(np.diff(length))[is_pair]
    in_turn = np.concatenate([np.abs(np.diff(length[calls.worker == worker])) for worker in np.unique(calls.worker)])
    if len(together) < 150 or np.median(in_turn) < 0.05 * np.median(length):
        return None
    likeness = np.median(together) / np.median(in_turn)
    if likeness > 1 - max(0.18, 6 / np.sqrt(len(together))):
        return None
    # The quickest calls never queued, which bounds the time of one turn.
    return int(np.clip(round(workers * likeness**2), 1, workers - 1))

"""Caches that fill as the dataset is read, found by comparing looks at it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from looptrace.analysis.evidence import LENGTH, Evidence
from looptrace.model import Process

_FEWEST_ENTRIES = 8
_COSTLY_SHARE = 0.3


@dataclass(frozen=True)
class Cache:
    name: str
    entries: float
    """What one process added in its first epoch."""
    limit: int | None
    samples: float
    """What one process loaded in that time."""
    refills: int
    """How many later sets of workers filled it again."""
    bytes_per_entry: float | None


def find_cache(evidence: Evidence) -> Cache | None:
    generations = evidence.generations or [[evidence.main]]
    fills = [_fills(evidence, processes) for processes in generations]
    if not fills[0]:
        return None
    name = max(fills[0], key=lambda name: fills[0][name][0])
    entries, limit = fills[0][name]
    first = evidence.fetches.filter(evidence.fetches["epoch"] == evidence.fetches["epoch"].min())
    samples = float(first["count"].sum()) / len(generations[0])
    is_per_sample = entries >= max(_FEWEST_ENTRIES, samples / 2) or (limit is not None and entries >= _FEWEST_ENTRIES)
    if not samples or not (is_per_sample or _are_costly(evidence, round(entries * len(generations[0])))):
        return None
    refills = sum(later.get(name, (0,))[0] >= entries / 2 for later in fills[1:])
    return Cache(name.partition("[:")[0], entries, limit, samples, refills, _bytes_gained(evidence, entries))


def _fills(evidence: Evidence, processes: list[Process]) -> dict[str, tuple[float, int | None]]:
    """For each store that grew, its mean growth and its limit."""
    growths: dict[str, list[float]] = {}
    limits: dict[str, int | None] = {}
    for process in processes:
        looks = evidence.looks(process)
        if len(looks) < 2:
            continue
        # The main process is looked at only as each epoch begins.
        last = looks[1] if process is evidence.main else [x for x in looks if x["epoch"] == looks[0]["epoch"]][-1]
        for name, (entries, limit, misses) in last["stores"].items():
            had, _, had_missed = looks[0]["stores"].get(name, (0, None, 0))
            is_thrashing = limit is not None and misses - (had_missed or 0) > 2 * limit
            is_new_list = "[:" in name and name not in looks[0]["stores"]  # one that is appended to is a log
            if entries > had and not (is_thrashing or is_new_list):
                growths.setdefault(name, []).append(entries - had)
                limits[name] = limit
    return {name: (float(np.mean(growth)), limits[name]) for name, growth in growths.items()}


def _are_costly(evidence: Evidence, misses: int) -> bool:
    """A few entries matter if a few samples took much of the time, as when each loads a whole shard."""
    samples = evidence.timed_samples
    lengths = samples.filter(samples["epoch"] == samples["epoch"].min()).select(LENGTH).to_series().to_numpy()
    share = max(_COSTLY_SHARE, 1.7 * misses / max(len(lengths), 1))
    return bool(misses and np.sort(lengths)[-misses:].sum() > share * lengths.sum())


def _bytes_gained(evidence: Evidence, entries: float) -> float | None:
    series: list[Any] = [evidence.readings("private", worker.id)["value"] for worker in evidence.workers]
    gains = [values.max() - values[0] for values in series if len(values) > 1]
    return float(np.median(gains)) / entries if gains else None

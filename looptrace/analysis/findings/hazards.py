"""Faults that hold whatever the speed, found by looking at the dataset inside the workers."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from looptrace.analysis import words
from looptrace.analysis.findings.finding import Case, Finding
from looptrace.analysis.measurements import Measurements
from looptrace.analysis.replay.caching import is_reshuffled

Look = dict[str, Any]

_FEWEST_SHARED_SAMPLES = 4
_WARM_UP_FETCHES = 4
_LEAST_COPIED = 40e6
_ALWAYS_COPIED = 200e6  # more than one pass of the garbage collector over a process's own objects can copy


def _looks_by_epoch(run: Measurements) -> Iterator[dict[int, list[Look]]]:
    """For each epoch, every worker's looks at the dataset, by worker id."""
    epochs: dict[int, dict[int, list[Look]]] = defaultdict(lambda: defaultdict(list))
    for worker in run.workers:
        for look in run.looks(worker):
            epochs[look["epoch"]][worker.worker_id or 0].append(look)
    return (epochs[epoch] for epoch in sorted(epochs))


def cache_lost(case: Case) -> Finding | None:
    run, cache = case.run, case.run.cache
    if cache is None or not cache.refills:
        return None
    gain = case.gain({"persistent_workers": True})
    advice = "persistent_workers=True keeps the cache"
    advice += words.when(gain >= 1.05, f", for about x{gain:.1f} over these {run.epochs.height} epochs")
    advice += ", but later changes to the dataset no longer reach the workers. "
    if is_reshuffled(run) and run.worker_count > 1:
        advice += (
            f"With shuffling, each of the {run.worker_count} workers slowly fills its own copy of everything, so the "
        )
        advice += "real fix is one cache that they share: a memory-mapped file, or data loaded before workers start."
    else:
        advice += "If you ever shuffle, each worker fills its own copy, and one shared cache is the better fix."
    second = run.epochs.row(min(1, run.epochs.height - 1), named=True)
    return Finding(
        "cache-lost",
        f"The cache in {cache.name} gained {words.count(round(cache.entries), 'entry', 'entries')} in each worker and "
        f"died with it. Workers are new processes in every epoch, so it was filled {cache.refills + 1} times.",
        advice,
        {"cache": cache.name, "entries_per_worker": cache.entries, "fills": cache.refills + 1, "limit": cache.limit},
        run.seconds * (1 - 1 / gain) if gain > 1 else None,
        (second["start"], second["end"]),
    )


def duplicate_samples(case: Case) -> Finding | None:
    for workers in _looks_by_epoch(case.run):
        hashes = {worker: [h for look in looks for h in look["samples"]] for worker, looks in workers.items()}
        twins = [
            pair for pair in itertools.combinations(sorted(hashes), 2) if _yield_alike(*map(hashes.__getitem__, pair))
        ]
        if twins:
            alike = sorted({worker for pair in twins for worker in pair})
            first, second = (hashes[worker] for worker in twins[0])
            shared = len(set(first) & set(second))
            return Finding(
                "duplicate-samples",
                f"Workers {words.listing([*map(str, alike)])} yield the same data: {shared} of the first "
                f"{min(len(first), len(second))} samples of two of them are identical. The loop sees such a record "
                f"up to {len(alike)} times an epoch.",
                "Every worker runs the whole of __iter__. Give each its own files or range to read, by "
                "torch.utils.data.get_worker_info().id and .num_workers.",
                {"workers": alike, "identical": shared, "compared": min(len(first), len(second))},
            )
    return None


def _yield_alike(first: list[str], second: list[str]) -> bool:
    """Data with few distinct values also repeats within one worker, so that is the measure of chance."""
    shared = len(set(first) & set(second))
    repeats = len(first) - len(set(first)) + len(second) - len(set(second))
    return shared >= max(_FEWEST_SHARED_SAMPLES, 0.03 * min(len(first), len(second))) and shared > 4 * repeats + 2 * (
        repeats > 0
    )


def duplicate_rng(case: Case) -> Finding | None:
    for workers in _looks_by_epoch(case.run):
        copies: dict[tuple[str, ...], list[int]] = defaultdict(list)
        for worker, looks in workers.items():
            # A stream that shuffles before it shards needs the same numbers in every worker.
            shuffles = case.run.loader.facts.get("stream") and looks[-1].get("only_orders")
            for mark in () if shuffles else _generators_in_use(looks):
                copies[mark].append(worker)
        for (name, *_), alike in copies.items():
            if len(alike) > 1:
                seeding = (
                    "from sample_info.idx_in_epoch"
                    if case.run.is_dali
                    else "in worker_init_fn, from torch.initial_seed()"
                )
                return Finding(
                    "duplicate-rng",
                    f"Workers {words.listing([*map(str, sorted(alike))])} each draw from their own copy of {name}, "
                    "and the copies give the same numbers. Random augmentation repeats across workers.",
                    f"Give it a different seed in each worker: {seeding}.",
                    {"generator": name, "workers": sorted(alike)},
                )
    return None


def _generators_in_use(looks: list[Look]) -> Iterator[tuple[str, ...]]:
    """Marks that two workers share only if they draw the same numbers.

    A generator counts only if it moves on after the first fetch: one that shuffles the shards alike in
    every worker, and then rests, is used as it should be.
    """
    if len(looks) < 3:
        return
    for name, (last_state, last_sequence) in looks[-1]["generators"].items():
        start, first = (look["generators"].get(name) for look in looks[:2])
        if first is None or first[0] == last_state or first[1] != last_sequence:
            continue
        yield name, "after one fetch", first[0]
        if start is not None and start[1] == first[1]:  # never reseeded, though workers may draw unevenly
            yield name, "at the start", start[0]


def stale_worker_state(case: Case) -> Finding | None:
    run = case.run
    in_main = {look["epoch"]: _values(look) for look in run.looks(run.main)}
    for worker in run.workers if run.settings.get("persistent_workers") else ():
        inherited, looks = in_main.get(worker.epoch), run.looks(worker)
        for epoch, current in in_main.items() if inherited else ():
            held = [_values(look) for look in looks if look["epoch"] == epoch]
            changed = [name for name, value in current.items() if inherited and inherited.get(name, value) != value]
            stale = [
                name for name in changed if held and all(v.get(name, current[name]) != current[name] for v in held)
            ]
            if stale:
                return Finding(
                    "stale-worker-state",
                    f"{words.listing(stale, 3)} changed in the main process before epoch {epoch}, but persistent "
                    f"workers kept the copy that they were given in epoch {worker.epoch}.",
                    "Keep such state in a multiprocessing.Value or a shared tensor, or pass it through the sampler. "
                    "persistent_workers=False also works, at the cost of starting workers in every epoch.",
                    {"attributes": stale, "epoch": epoch},
                )
    return None


def _values(look: Look) -> dict[str, object]:
    return {**look["scalars"], **{f"len({name})": length for name, length in look["lengths"].items()}}


def memory_growth(case: Case) -> Finding | None:
    run = case.run
    if run.loader.facts.get("start_method") != "fork":
        return None
    copied = [amount for worker in run.workers if (amount := _copied(run, worker.id))]
    if not copied or len(copied) < run.worker_count / 2:
        return None
    each = float(np.max(copied))
    return Finding(
        "memory-growth",
        f"Each worker copied up to {words.size(each)} of the memory that it inherited, as it read the data: "
        f"about {words.size(each * run.worker_count)} for {words.count(run.worker_count, 'worker')}. "
        "Reading a Python object writes its reference count, which copies its page.",
        "Keep large collections in NumPy arrays, tensors or Arrow tables, not in lists or dicts of Python objects.",
        {"copied_bytes_per_worker": each, "workers": run.worker_count},
    )


def _copied(run: Measurements, process: int) -> float:
    """A copied page leaves the shared total and joins the private one. A cache or a buffer only does the second."""
    shared, private = (
        run.readings(gauge, process).select("time", pl.col("value").alias(gauge))
        for gauge in ("shared_dirty", "private")
    )
    readings = private.join_asof(shared, on="time").drop_nulls()
    fetched = run.worker_fetches.filter(pl.col("process") == process)["end"]
    if readings.height < 2 or fetched.is_empty():
        return 0.0
    steps = np.minimum(np.diff(readings["private"].to_numpy()), -np.diff(readings["shared_dirty"].to_numpy())).clip(0)
    net = float(min(steps.sum(), readings["shared_dirty"][0] - readings["shared_dirty"][-1]))
    # The first batches are built in the free heap that the worker inherited. That copies pages too, but then stops.
    warmed_up = fetched.head(_WARM_UP_FETCHES)[-1]
    early = float(np.interp(warmed_up, readings["time"].to_numpy(), np.concatenate([[0], np.cumsum(steps)])))
    goes_on = net - early >= _LEAST_COPIED and steps.max() < 0.75 * steps.sum()
    return net if goes_on or net - early >= _ALWAYS_COPIED else 0.0


RULES = (duplicate_samples, duplicate_rng, stale_worker_state, cache_lost, memory_growth)

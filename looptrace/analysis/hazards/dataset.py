"""Faults that hold whatever the speed, found by inspecting the dataset inside the workers."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from looptrace import words
from looptrace.analysis.caches import find_cache, is_reshuffled
from looptrace.analysis.finding import Finding
from looptrace.model.trace import LoaderTrace

Snapshot = dict[str, Any]

_FEWEST_SHARED_SAMPLES = 4


def _snapshots_by_epoch(loader: LoaderTrace) -> Iterator[dict[int, list[Snapshot]]]:
    """For each epoch, every worker's snapshots of the dataset, by worker id."""
    epochs: dict[int, dict[int, list[Snapshot]]] = defaultdict(lambda: defaultdict(list))
    for worker in loader.workers:
        for snapshot in loader.snapshots(worker):
            epochs[snapshot["epoch"]][worker.worker_id or 0].append(snapshot)
    return (epochs[epoch] for epoch in sorted(epochs))


def cache_lost(loader: LoaderTrace) -> Finding | None:
    if (cache := find_cache(loader)) is None or not cache.refills:
        return None
    setting = loader.setting("persistence")
    advice = f"{setting.name}=True keeps the cache. {setting.risk} " if setting else f"{loader.phrases['rebuilt']} "
    if is_reshuffled(loader) and loader.worker_count > 1:
        advice += f"With shuffling, each of the {loader.worker_count} workers slowly fills its own copy, so the "
        advice += "real fix is one cache that they share: a memory-mapped file, or data loaded before workers start."
    else:
        advice += "If you ever shuffle, each worker fills its own copy, and one shared cache is the better fix."
    fills = loader.epochs.height
    second = loader.epochs.row(min(1, loader.epochs.height - 1), named=True)
    return Finding(
        "cache-lost",
        f"The cache in {cache.name} gained {words.count(round(cache.entries), 'entry', 'entries')} in each worker and "
        f"died with it. Workers are new processes in every epoch, so each epoch fills it again.",
        advice,
        {"cache": cache.name, "entries_per_worker": cache.entries, "fills": fills, "limit": cache.limit},
        window=(second["start"], second["end"]),
    )


def duplicate_samples(loader: LoaderTrace) -> Finding | None:
    for workers in _snapshots_by_epoch(loader):
        hashes = {
            worker: [h for snapshot in snapshots for h in snapshot["samples"]] for worker, snapshots in workers.items()
        }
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
                loader.phrases["shard"],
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


def duplicate_rng(loader: LoaderTrace) -> Finding | None:
    for workers in _snapshots_by_epoch(loader):
        copies: dict[tuple[str, ...], list[int]] = defaultdict(list)
        for worker, snapshots in workers.items():
            # A stream that shuffles before it shards needs the same numbers in every worker.
            shuffles = loader.facts.get("stream") and snapshots[-1].get("only_orders")
            for mark in () if shuffles else _generators_in_use(snapshots):
                copies[mark].append(worker)
        for (name, *_), alike in copies.items():
            if len(alike) > 1:
                return Finding(
                    "duplicate-rng",
                    f"Workers {words.listing([*map(str, sorted(alike))])} each draw from their own copy of {name}, "
                    "and the copies give the same numbers. Random augmentation repeats across workers.",
                    f"Give it a different seed in each worker: {loader.phrases['seed']}.",
                    {"generator": name, "workers": sorted(alike)},
                )
    return None


def _generators_in_use(snapshots: list[Snapshot]) -> Iterator[tuple[str, ...]]:
    """Marks that two workers share only if they draw the same numbers.

    A generator counts only if it moves on after the first fetch: one that shuffles the shards alike in
    every worker, and then rests, is used as it should be.
    """
    if len(snapshots) < 3:
        return
    for name, (last_state, last_sequence) in snapshots[-1]["generators"].items():
        start, first = (snapshot["generators"].get(name) for snapshot in snapshots[:2])
        if first is None or first[0] == last_state or first[1] != last_sequence:
            continue
        yield name, "after one fetch", first[0]
        if start is not None and start[1] == first[1]:  # never reseeded, though workers may draw unevenly
            yield name, "at the start", start[0]


def stale_worker_state(loader: LoaderTrace) -> Finding | None:
    in_main = {snapshot["epoch"]: _values(snapshot) for snapshot in loader.snapshots(loader.main)}
    for worker in loader.workers if loader.keeps_workers(loader.settings) else ():
        inherited, snapshots = in_main.get(worker.epoch), loader.snapshots(worker)
        for epoch, current in in_main.items() if inherited else ():
            held = [_values(snapshot) for snapshot in snapshots if snapshot["epoch"] == epoch]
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
                    "New workers in every epoch also see it, at the cost of starting them.",
                    {"attributes": stale, "epoch": epoch},
                )
    return None


def _values(snapshot: Snapshot) -> dict[str, object]:
    return {**snapshot["scalars"], **{f"len({name})": length for name, length in snapshot["lengths"].items()}}


def shared_file_offset(loader: LoaderTrace) -> Finding | None:
    """The offset of an inherited file moved, and not because it grew."""
    for workers in _snapshots_by_epoch(loader):
        seen = [snapshot.get("files", {}) for snapshots in workers.values() for snapshot in snapshots]
        for name in sorted({name for files in seen for name in files}) if len(workers) > 1 else ():
            offsets, sizes = map(set, zip(*(files[name] for files in seen if name in files), strict=True))
            if len(offsets) > 1 and len(sizes) == 1:
                return Finding(
                    "shared-file-offset",
                    f"{name} was opened before the workers were forked, so all {len(workers)} share its one offset, "
                    "and they move it. One's seek can land between another's seek and read, which then gets the "
                    "wrong bytes.",
                    "Open the file in each worker, on first use, or read with os.pread or mmap, which use no offset.",
                    {"file": name, "workers": sorted(workers)},
                )
    return None


RULES = (duplicate_samples, duplicate_rng, stale_worker_state, cache_lost, shared_file_offset)

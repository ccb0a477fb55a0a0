"""What one process is doing, and how its loaders have fared lately."""

import json
from collections import defaultdict
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from looptrace.format import Block, Kind, Layout, Outcome
from looptrace.observe.live.tail import Tail

_MOST_EVENTS = 30_000  # how far back to look


class Activity(NamedTuple):
    what: str
    since: int
    """When it last made progress, on the monotonic clock."""
    is_working: bool
    loader: str | None
    """The loader's key."""
    tid: int
    is_asking: bool = False
    """Whether its thread is inside a call to the loader."""


def activity(tail: Tail) -> Activity | None:
    """None for a process that has had no part in loading."""
    for event in islice(tail.newest_events(), _MOST_EVENTS):
        is_open, loader = event.outcome == Outcome.OPEN, tail.subjects.get(event.subject, {}).get("loader")
        if event.kind == Kind.FETCH and is_open:
            return Activity(*_place_in_fetch(tail, event), True, loader, event.tid, is_asking=True)
        if event.kind == Kind.WORKER_INIT and is_open:
            return Activity("in worker_init_fn", event.start, True, loader, event.tid)
        if event.kind in (Kind.FETCH, Kind.WORKER_INIT, Kind.WORKER) and "worker" in tail.latest:
            if ready := tail.latest.get("ready"):
                return Activity("waiting for work", max(event.end, ready["time"]), False, loader, event.tid)
            return Activity("starting", max(event.start, event.end), True, loader, event.tid)
        if event.kind in (Kind.WAIT, Kind.PREPARE):
            waiting = "waiting for a batch" if event.kind == Kind.WAIT else "starting an epoch"
            since = max(event.start, event.end)
            return Activity(waiting if is_open else "in its own code", since, False, loader, event.tid, is_open)
    return None


def _place_in_fetch(tail: Tail, fetch: Any) -> tuple[str, int]:
    def words(start: int, count: int) -> list[int]:
        return memoryview(tail.read(fetch.value + 8 * start, 8 * count)).cast("q").tolist()

    if not fetch.value:  # it has no block
        return "loading", fetch.start
    head = words(0, Block.STAMPS)
    if not head:  # the file has grown since it was mapped
        return "loading a batch", fetch.start
    size, layout = head[Block.SIZE], head[Block.LAYOUT]
    if head[Block.COLLATE_START]:
        return "collating", head[Block.COLLATE_START]
    stamps = list(filter(None, words(Block.STAMPS, size + 1)))
    position, keys_at = len(stamps) - 1, Block.STAMPS + size + 1
    if not 0 <= position < size:
        return "loading a batch", max([fetch.start, *stamps])
    if layout & Layout.INDICES:
        return f"in sample {words(keys_at + position, 1)[0]}", stamps[-1]
    if layout & Layout.TEXT_KEYS:
        keys = json.loads(tail.read(fetch.value + 8 * (keys_at + 1), words(keys_at, 1)[0]))
        return f"in sample {keys[position]}", stamps[-1]
    return f"in item {position + 1} of its batch", stamps[-1]


@dataclass
class Pace:
    """One loader's loop over the last few seconds."""

    epoch: int | None = 0
    batch: int | None = None
    samples_per_second: float | None = None
    wait_fraction: float | None = None


def paces(tail: Tail, now: int, window: int) -> dict[str, Pace]:
    """By the key of each loader that the loop has asked for a batch lately."""
    waits: dict[str, list[Any]] = defaultdict(list)
    sizes: dict[str, list[int]] = defaultdict(list)
    takes: dict[tuple[str, int, int], int] = defaultdict(int)  # one may have been seen in two ways
    for event in islice(tail.newest_events(), _MOST_EVENTS):
        loader = tail.subjects.get(event.subject, {}).get("loader", "")
        if event.kind == Kind.TAKE:
            takes[loader, event.epoch, event.batch] = max(
                takes[loader, event.epoch, event.batch], event.end - event.start
            )
        elif event.kind in (Kind.WAIT, Kind.PREPARE):
            waits[loader].append(event)
            if 0 < event.end < now - window:
                break
        elif event.kind == Kind.SAMPLER and event.outcome == Outcome.DONE and event.count > 0:
            sizes[loader].append(event.count)
    found = {loader: _pace(events, sizes[loader], now) for loader, events in waits.items()}
    for loader in found.keys() & tail.prefetched:  # whose calls are a prefetching thread's, and not the loop's
        newest, waited = waits[loader][0], sum(length for (key, *_), length in takes.items() if key == loader)
        is_stuck = newest.outcome == Outcome.OPEN and now - newest.start > window / 2
        waited += now - newest.start if is_stuck else 0
        found[loader].wait_fraction = min(1, waited / max(1, now - waits[loader][-1].start))
    return found


def _pace(waits: list[Any], sampled_sizes: list[int], now: int) -> Pace:
    """`waits` is newest first. Only DALI's say how many samples came; for torch, the sampler's batches do."""
    deliveries = [wait for wait in waits if wait.kind == Kind.WAIT and wait.outcome == Outcome.DONE]
    elapsed = max(1, now - waits[-1].start)
    usual = sum(sampled_sizes) / len(sampled_sizes) if sampled_sizes else None
    sizes = [wait.count if wait.count >= 0 else usual for wait in deliveries]
    return Pace(
        epoch=waits[0].epoch,
        batch=deliveries[0].batch if deliveries and deliveries[0].epoch == waits[0].epoch else None,
        samples_per_second=None if None in sizes else 1e9 * sum(filter(None, sizes)) / elapsed,
        wait_fraction=min(1, sum((wait.end or now) - wait.start for wait in waits) / elapsed),
    )

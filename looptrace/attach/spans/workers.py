"""The spans of a loader's workers, and of the threads that help it in the caller's process."""

import math
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from looptrace.attach.library import Sighting, Stage
from looptrace.attach.looks import Look, ThreadId, Track
from looptrace.attach.spans.callers import Calls
from looptrace.attach.spans.estimate import FIRST, IN_PART, STARTING, USUAL, Array, Series, edges_of, estimate, times_of
from looptrace.attach.spans.lives import EPOCH, Life, Typical, Worker, write_life
from looptrace.attach.spans.sheet import Sheet, Spans
from looptrace.format import UNKNOWN, Kind

_LOADING = (Stage.FETCH, Stage.COLLATE)


def write_workers(sheet: Sheet, epochs: list[Calls], tracks: Mapping[ThreadId, Track], usual_size: int) -> float:
    """Returns the share of the workers that were seen."""
    workers, description = _workers(epochs, tracks), epochs[0].loader.description
    dealt = {calls: _deal(calls, workers) for calls in epochs if description.deals_batches}
    seen = [worker for worker in workers if worker.track.looks]
    cuts = [_cut(worker, dealt) for worker in seen]
    costs = estimate([series for series, _ in cuts], [Stage.IDLE], Stage.FETCH)
    lives = [Life.seen(worker, *cut, own) for worker, cut, own in zip(seen, cuts, costs, strict=True)]
    if peers := Typical.of(lives):
        lives += (Life.unseen(worker) for worker in workers if not worker.track.looks)
        for life in lives:
            if life.worker.epochs[-1].of.has_ended and life.worker.epochs[-1] is not epochs[-1]:
                life.complete(*_tasks(life.worker, dealt), peers)
    for calls in (calls for calls in dealt if not calls.of.skipped):
        _fit_first_batch(calls, [x for x in lives if x.worker.epochs[0] is calls and x.worker.track.is_new])
    for life in lives:
        sources = [look.sighting.source for look in life.worker.track.looks if look.sighting.stage is Stage.FETCH]
        parts = 1 if description.deals_batches else len(life.worker.epochs[0].of.epoch.workers)
        source = statistics.mode(sources or [0]) if description.feeds else None
        write_life(sheet, life, source, math.ceil(usual_size / parts))
    return len(seen) / len(workers) if workers else 1.0


def _fit_first_batch(calls: Calls, crew: list[Life]) -> None:
    """A start is over within a look or two. It lasted for as long as the caller waited for the first batch."""
    if first := next((life for life in crew if life.worker.id == 0 and len(life.start)), None):
        since, until, _ = (each[0] for each in calls.between(Stage.WAITING))
        delay = max(0.0, until - max(since, first.end[0]))
        for life in crew:
            life.start_later(delay)


def seen_loading(epochs: list[Calls], tracks: Mapping[ThreadId, Track]) -> list[Look]:
    """Every look at one of the loader's batches being loaded. This also tells each epoch the sizes that they show."""
    found: list[Look] = []
    for calls in epochs:
        own = [(look, position.delivered) for look, position in calls.of.epoch.seen if look.loader is calls.loader]
        for track in filter(None, map(tracks.get, calls.of.epoch.workers)):
            looks = [look for look in looks_during(calls, track) if look.sighting.task is not None]
            own += zip(looks, calls.of.batch_of(np.array([x.sighting.task for x in looks], int)).tolist(), strict=True)
        own = [(look, batch) for look, batch in own if look.sighting.stage in _LOADING]
        calls.sizes = {batch: look.sighting.size for look, batch in own if look.sighting.size}
        found += (look for look, _ in own)
    return found


def write_helpers(sheet: Sheet, epochs: list[Calls], tracks: Mapping[ThreadId, Track]) -> None:
    """A helper's work on a batch is shown just before the caller gets that batch."""
    pairs = [(calls, track) for calls in epochs for track in filter(None, map(tracks.get, calls.of.epoch.helpers))]
    pairs = [(calls, track) for calls, track in pairs if looks_during(calls, track)]
    series = (calls.of.series._replace(looks=looks_during(calls, track)) for calls, track in pairs)
    costs = estimate([each._replace(stages=_stages(each.looks)) for each in series], [Stage.IDLE], Stage.RECEIVE)
    for (calls, track), own in zip(pairs, costs, strict=True):
        end = own.edges[1:]
        for stage, kind in ((Stage.PIN, Kind.PIN), (Stage.RECEIVE, Kind.RECEIVE)):
            start = end - (amounts := own.of(stage)).sum(axis=1)
            spans = Spans(
                kind, track.tid, {"loader": calls.key}, start, end, amounts, calls.of.number, calls.of.batches
            )
            sheet.add(track, spans, calls.of.is_delivered & (end > start))
            sheet.mark(track, None, stage, start, end)
            end = start


def _workers(epochs: list[Calls], tracks: Mapping[ThreadId, Track]) -> list[Worker]:
    """One that came and went unseen has a track with no looks. One that had gone before we came is left out."""
    served: dict[tuple[int, ThreadId], list[Calls]] = defaultdict(list)
    for calls in epochs:
        for number, thread in enumerate(calls.of.epoch.workers):
            served[number, thread].append(calls)
    peer = next((tracks[thread] for _, thread in served if thread in tracks), None)
    found = []
    for (number, (namespace, pid)), own in served.items():
        if track := tracks.get((namespace, pid)):
            found.append(Worker(number, track, own))
        elif peer and pid and own[0] is not epochs[0] and own[-1] is not epochs[-1]:
            stand_in = replace(peer, pid=pid, tid=pid, is_new=True, looks=[], sender=peer.sender and pid)
            found.append(Worker(number, stand_in, own))
    return found


def looks_during(calls: Calls, track: Track) -> list[Look]:
    edges = calls.of.series.edges
    first, last = np.searchsorted(times_of(track.looks), [edges[0], edges[-1]])
    return track.looks[first:last]


def _stages(looks: Sequence[Look]) -> Array:
    """Until a new process is inside its library's loop for workers, it is starting."""
    return np.array([Stage.STARTUP if look.sighting.stage is Stage.STEP else look.sighting.stage for look in looks])


def _deal(calls: Calls, workers: list[Worker]) -> Array:
    """The worker that built each of an epoch's batches, those still in flight included.

    Workers take turns, passing over any whose stream has run out. Where a worker was seen on a batch, that counts.
    """
    of, count = calls.of, len(calls.of.epoch.workers)
    seen: dict[int, int] = {}
    for worker in (worker for worker in workers if calls in worker.epochs):
        tasks = [look.sighting.task for look in looks_during(calls, worker.track) if look.sighting.stage in _LOADING]
        seen |= dict.fromkeys(of.batch_of(np.array([x for x in tasks if x is not None], int)).tolist(), worker.id)
    spent = {position.delivered: position.spent_workers for _, position in reversed(of.epoch.seen)}
    in_flight = 0 if of.is_exhausted else calls.loader.description.ahead
    owners, owner, gone = [], (of.first - 1) % max(1, count), spent.get(of.first, frozenset())
    for batch in range(of.first, of.batches[-1] + in_flight):
        gone = spent.get(batch + 1, gone) if len(spent.get(batch + 1, ())) < count else gone
        turns = ((owner + step) % count for step in range(1, count + 1))
        owners.append(owner := seen.get(batch, next((turn for turn in turns if turn not in gone), owner)))
    return np.array(owners, int)


def _tasks(worker: Worker, dealt: dict[Calls, Array]) -> tuple[Array, Array]:
    """The addresses of the batches that it had a part in, and when each was sent to it."""
    addresses, sent = [np.empty(0, int)], [np.empty(0)]
    for calls in worker.epochs:
        of, ahead = calls.of, calls.loader.description.ahead
        own = np.flatnonzero(dealt[calls] == worker.id) if calls in dealt else np.arange(len(of.batches) - of.has_ended)
        addresses.append(of.number * EPOCH + of.first + own)
        sent.append(of.series.edges[np.clip(own + 1 - max(1, ahead), 0, len(of.batches))])
    return np.concatenate(addresses), np.concatenate(sent)


def _deliveries(worker: Worker, dealt: dict[Calls, Array]) -> Array:
    """When each of its batches reached the caller, apart from the last, which it cannot have got beyond."""
    own = ((calls.of.series.edges, np.flatnonzero(dealt[calls] == worker.id)) for calls in worker.epochs)
    return np.concatenate([edges[np.minimum(batches + 1, len(edges) - 1)] for edges, batches in own])[:-1]


def _cut(worker: Worker, dealt: dict[Calls, Array]) -> tuple[Series, Array]:
    """Its time in units that each begin with a fetch, and their batches' addresses. The first unit is its start."""
    track, (addresses, sent) = worker.track, _tasks(worker, dealt)
    looks = [_at_birth(worker), *track.looks] if track.is_new else _with_sending_from_the_start(track.looks)
    times, stages = times_of(looks), _stages(looks)
    # A worker that is idle has finished all that was sent to it.
    units = np.where(stages == Stage.STARTUP, 0, np.searchsorted(sent, times, "right"))
    is_loading = np.isin(stages, _LOADING)
    if worker.epochs[0] in dealt:
        tasks = np.array([UNKNOWN if look.sighting.task is None else look.sighting.task for look in looks])
        epoch = np.searchsorted([calls.of.series.edges[0] for calls in worker.epochs[1:]], times, "right")
        # One whose task could not be read is at least on the batch after the last that the caller has had from it.
        units[is_loading] = np.searchsorted(_deliveries(worker, dealt), times[is_loading]) + bool(len(addresses))
        for number, calls in enumerate(worker.epochs):
            own = is_loading & (tasks != UNKNOWN) & (epoch == number)
            units[own] = np.searchsorted(addresses, calls.of.number * EPOCH + calls.of.batch_of(tasks[own]), "right")
    first = 0 if track.is_new else int(units[0])
    # While the caller waits for a batch, its worker is on that one. That is seen far more often than the worker is.
    awaited_at, awaited = _awaited(worker, addresses, times[0], times[-1])
    order = np.argsort(np.append(times, awaited_at), kind="stable")
    known = np.maximum.accumulate(np.append(units, awaited)[order])
    last = int(known[-1])
    edges = edges_of(np.append(times, awaited_at)[order], known - first, times[0] - 1, times[-1] + 1, last - first + 1)
    earliest = sent[first:last]
    # A part of a batch is given out as the caller collects the last. A whole batch may have to wait its turn.
    begun = np.maximum(edges[1:-1], earliest) if worker.epochs[0] in dealt else earliest
    edges[1:-1] = np.clip(begun, edges[0], edges[-1])
    floors = np.zeros(len(edges) - 1)
    places = np.clip(awaited - first, 0, len(floors) - 1)
    np.maximum.at(floors, places, awaited_at - edges[places])
    kinds = np.full(len(edges) - 1, USUAL)
    kinds[1:2] = FIRST if track.is_new else USUAL
    kinds[-1] = IN_PART if is_loading[-1] else kinds[-1]
    kinds[0] = STARTING if first == 0 and stages[0] == Stage.STARTUP else IN_PART
    return Series(looks, stages, edges, kinds, floors), np.append(UNKNOWN, addresses)[first : last + 1]


def _awaited(worker: Worker, addresses: Array, since: float, until: float) -> tuple[Array, Array]:
    """When the caller was seen waiting for one of this worker's batches, and the unit of each.

    The wait for a new worker's first batch may be a wait for its start, so that one is left out.
    """
    in_order = (x for x in worker.epochs if x.loader.description.facts["settings"].get("in_order") is not False)
    seen = [
        (look.time, calls.of.number * EPOCH + position.delivered)
        for calls in in_order
        for look, position in calls.of.epoch.seen
        if look.stage_for(calls.loader) is Stage.WAITING and not look.is_ready and since < look.time < until
    ]
    times, wanted = np.array(seen, int).reshape(-1, 2).T
    is_own = np.isin(wanted, addresses[int(worker.track.is_new) :])
    return times[is_own].astype(float), np.searchsorted(addresses, wanted[is_own], "right")


def _at_birth(worker: Worker) -> Look:
    start, end = worker.spawning
    return Look(int(min((start + end) / 2, worker.track.looks[0].time - 1)), Sighting(Stage.STARTUP), None, True, 0, 0)


def _with_sending_from_the_start(looks: list[Look]) -> list[Look]:
    """Its sending thread had been at work for long when we first told it from the others."""
    first = next((look.sending for look in looks if look.sending), 0)
    return [look if look.sending else look._replace(sending=first) for look in looks]

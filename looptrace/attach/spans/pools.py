"""The spans of threads or processes that take a loader's batches from one queue, whichever is free first."""

from collections.abc import Iterable

import numpy as np

from looptrace.attach.library import Stage
from looptrace.attach.looks import Track
from looptrace.attach.spans.callers import Calls
from looptrace.attach.spans.estimate import Array, estimate
from looptrace.attach.spans.sheet import Sheet, Spans
from looptrace.attach.spans.workers import looks_during
from looptrace.format import Kind


def write_pool(sheet: Sheet, epochs: list[Calls], tracks: Iterable[Track], size: int) -> float:
    """`tracks` are those of the caller's process and its children. Each is shown with an even part of every batch.

    Returns the share of the epochs whose pool was seen. The nearest of those stands for each of the others.
    """
    pool, caller = epochs[0].loader.description.pool, epochs[0].loader.caller
    members = [track for track in tracks if pool and any(look.sighting.pool == pool for look in track.looks)]
    seen = {place: costs for place, calls in enumerate(epochs) if (costs := _costs_a_batch(calls, members, pool))}
    for place, calls in enumerate(epochs if seen else ()):
        is_delivered = calls.of.is_delivered
        for number, (track, each) in enumerate(seen[min(seen, key=lambda other: abs(other - place))]):
            so_far = each.sum() * np.arange(len(is_delivered))
            end = np.minimum.accumulate((calls.end - so_far)[::-1])[::-1] + so_far
            start, subject = end - each.sum(), {"loader": calls.key, "source": 0, "worker_id": number}
            amounts = np.tile(each, (len(end), 1))
            spans = Spans(Kind.FETCH, track.tid, subject, start, end, amounts, calls.of.number, calls.of.batches, size)
            sheet.add(track, spans, is_delivered & (end > start))
            if place not in seen:
                continue
            sheet.mark(track, None, Stage.FETCH, start[is_delivered], end[is_delivered])
            if track.pid != caller.pid:
                sheet.note(track.pid, "worker", loader=calls.key, epoch=calls.of.number, worker_id=number)
                sheet.note(track.pid, "ready", time=track.looks[0].time, cores=track.cores)
    return len(seen) / len(epochs) if seen else 1.0


def _costs_a_batch(calls: Calls, members: list[Track], pool: int) -> list[tuple[Track, Array]]:
    """For each member that was seen to load in this epoch."""
    seen = [(track, looks_during(calls, track)) for track in members]
    seen = [(track, looks) for track, looks in seen if any(look.sighting.pool == pool for look in looks)]
    stages = ([Stage.FETCH if look.sighting.pool == pool else Stage.IDLE for look in looks] for _, looks in seen)
    series = [calls.of.series._replace(looks=x[1], stages=np.array(own)) for x, own in zip(seen, stages, strict=True)]
    batches = max(1, calls.of.is_delivered.sum())
    return [
        (track, costs.of(Stage.FETCH)[calls.of.skipped :].sum(axis=0) / batches)
        for (track, _), costs in zip(seen, estimate(series, [Stage.IDLE]), strict=True)
    ]

"""Charges each moment of the loop's wait to what the awaited batch was doing just then."""

import numpy as np
import polars as pl

from looptrace.profile.loader import once_per_loader
from looptrace.profile.waits import (
    FEEDING,
    HAND_OFF,
    LOADING_BLOCKED,
    OPERATORS,
    OVERHEAD,
    PINNING,
    QUEUED,
    RECEIVING,
    RELAYING,
    RUNNING,
    SAMPLER,
    SERIAL_SOURCE,
    SET_UP,
    SHUT_DOWN,
    START_UP,
    UNFINISHED,
)
from looptrace.read.intervals import Intervals, Shares, Times, charged_pieces, total
from looptrace.reduce.handoffs import beside_own_worker, held_up_by_loading
from looptrace.reduce.sums import BLOCKED, LENGTH
from looptrace.reduce.trace import LoaderTrace

_LOADING_SHARES = {
    RUNNING: (pl.col("cpu") / LENGTH).fill_null(0),
    QUEUED: (pl.col("queued") / LENGTH).fill_null(0),
    LOADING_BLOCKED: (BLOCKED / LENGTH).fill_null(0),
    UNFINISHED: pl.col("cpu").is_null(),
}


def wait_seconds(loader: LoaderTrace, during: Intervals) -> dict[str, float]:
    """In the whole run, by cause, largest first."""
    seconds = total({cause: float(_seconds(pieces, weight, during).sum())} for cause, pieces, weight in _waits(loader))
    return {cause: amount for cause, amount in sorted(seconds.items(), key=lambda item: -item[1]) if amount > 0}


def waits_between(loader: LoaderTrace, edges: Times, during: Intervals) -> dict[str, Shares]:
    """By cause, the seconds waited from each edge to the next. No wait may span an edge."""
    found: dict[str, Shares] = {}
    for cause, pieces, weight in _waits(loader):
        place = np.searchsorted(edges, pieces.start, "right")
        seconds = np.bincount(place, _seconds(pieces, weight, during), len(edges) + 1)[1:-1]
        found[cause] = found.get(cause, np.zeros(len(seconds))) + seconds
    return found


def _seconds(pieces: Intervals, weight: Shares, during: Intervals) -> Shares:
    return during.covering(pieces.start, pieces.end) * weight / 1e9


@once_per_loader
def lazy_starts(loader: LoaderTrace) -> pl.DataFrame:
    """Where workers open things lazily: their first fetches, cut to what each took beyond the usual."""
    if loader.model.deals_batches and loader.first_uses.height:
        return loader.first_uses.drop_nulls("worker_id")
    fetches, is_first = loader.worker_fetches, pl.col("process").is_first_distinct()
    firsts = fetches.filter(is_first).filter(loader.is_in_a_begun_epoch)
    usual = fetches.filter(~is_first).select(LENGTH.median()).item()
    if (
        not (loader.model.deals_batches and usual and firsts.height)
        or loader.read_ahead
        or firsts.select(LENGTH.quantile(0.25, "lower")).item() < 3 * usual
    ):
        return fetches.clear()
    return firsts.with_columns(end=pl.col("end") - int(usual)).filter(LENGTH > 0)


@once_per_loader
def _waits(loader: LoaderTrace) -> list[tuple[str, Intervals, Shares]]:
    """Each cause's pieces of the wait, with how many times each piece counts towards it."""
    return [
        (cause, pieces, share * loader.capture.stretches.weight_at(pieces.start) * loader.scale)
        for cause, pieces, share in charged_pieces(loader.waiting, _layers(loader))
        if share.any()
    ]


def _layers(loader: LoaderTrace) -> list[Intervals]:
    """The most direct explanation first: what the caller did itself, then whatever it was waiting for."""
    of_kind, is_callers = loader.of_kind, loader.is_callers
    roles = {stage.role for stage in loader.model.graph}
    calls = of_kind("wait", "prefetch")
    is_set_up = pl.col("batch").is_null() & bool(loader.facts.get("stream"))  # a stream has no sampler to start
    collecting = loader.collecting
    is_loading_in_feeds = "source" in roles and loader.fetches.is_empty()
    layers = [
        Intervals.of(of_kind("sampler"), {SAMPLER: ~is_set_up, SET_UP: is_set_up}),
        Intervals.of(of_kind("spawn"), START_UP),
        Intervals.of(of_kind("shutdown"), SHUT_DOWN),
        Intervals.of(of_kind("fetch").filter(is_callers), SERIAL_SOURCE if "source" in roles else _LOADING_SHARES),
        Intervals.of(of_kind("pin").filter(is_callers), PINNING),
        Intervals.of(of_kind("relay"), RELAYING),
        Intervals.of(of_kind("pin"), PINNING) & collecting,
        Intervals.of(of_kind("fetch"), _LOADING_SHARES) & collecting,
        Intervals.of(of_kind("serialize"), HAND_OFF) & collecting,
        Intervals.of(of_kind("collect").filter(is_callers), RECEIVING),
        Intervals.of(of_kind("feed"), SERIAL_SOURCE if is_loading_in_feeds else FEEDING),
        Intervals.of(of_kind("output"), OPERATORS),
    ]
    if not loader.model.deals_batches:
        starting = Intervals.of(loader.start_ups, START_UP), Intervals.of(of_kind("prepare"), SET_UP)
        return [*layers, *starting, Intervals.of(loader.calls, OVERHEAD)]
    receipts = held_up_by_loading(loader, of_kind("receive").filter(is_callers))
    held_up = (pl.col("held_up") / LENGTH).fill_nan(0)
    return [
        *layers,
        Intervals.of(of_kind("dispatch"), OVERHEAD),
        Intervals.of(receipts, {RECEIVING: 1 - held_up, RUNNING: held_up}),
        *_awaited_batches(loader),
        # With no batch to follow: the end of a stream, or persistent workers clearing the last epoch's tasks.
        Intervals.of(loader.start_ups, START_UP),
        Intervals.of(of_kind("prepare"), START_UP),
        Intervals.of(of_kind("fetch"), _LOADING_SHARES) & Intervals.of(calls.filter(pl.col("outcome") != "done")),
        Intervals.of(calls.with_columns(start=pl.col("end") - pl.col("cpu")), OVERHEAD),
    ]


def _awaited_batches(loader: LoaderTrace) -> list[Intervals]:
    """A batch that sits in its worker's queue is held up by whatever that worker is loading."""
    batches = loader.delivered

    def waits(since: str, until: str) -> pl.DataFrame:
        """The part of each wait for which its own batch was between two points of its journey."""
        start, end = pl.max_horizontal(since, "wait_start"), pl.min_horizontal(until, "wait_end")
        return batches.drop_nulls([since, until]).select("worker_id", start=start, end=end).filter(LENGTH > 0)

    def stage(since: str, until: str, cause: str) -> Intervals:
        return Intervals.of(waits(since, until), cause)

    layers = [stage("pin_start", "pin_end", PINNING), stage("receive_start", "receive_end", RECEIVING)]
    layers += [stage("receive_end", "pin_start", PINNING)]
    getting_ready = pl.concat(
        part.select("worker_id", "start", "end") for part in (loader.start_ups, lazy_starts(loader))
    )
    # From outside, a fetch's end is not known well enough to tell it from the next one's start.
    loaded = "wait_end" if loader.is_attached else "fetch_end"
    unfinished = Intervals.by_worker(waits("wait_start", loaded).drop_nulls("worker_id"))
    for doing in (Intervals.by_worker(getting_ready, START_UP), _loading_in_workers(loader)):
        layers.append(Intervals.union(doing[worker] & own for worker, own in unfinished.items() if worker in doing))
    # What a worker does between being sent a task and fetching it is part of passing work to and fro.
    # For the same reason, only the hand-off's own work is known from outside. The rest of that gap is unexplained.
    handed_over = "serialize_end" if loader.is_attached else "receive_start"
    return [*layers, stage("fetch_end", handed_over, HAND_OFF), stage("dispatch_end", "fetch_start", OVERHEAD)]


def _loading_in_workers(loader: LoaderTrace) -> dict[int, Intervals]:
    """Pickling the last batch holds the GIL, so a fetch that is blocked meanwhile is waiting for hand-off."""
    fetches, pickling = loader.of_kind("fetch"), loader.of_kind("serialize")
    overlap, running = beside_own_worker(fetches, "worker_id", pickling, pl.col("cpu"))
    # A fetch that was asleep anyway lost nothing, and it is told by being blocked for far longer.
    for_the_gil = pl.when(BLOCKED.lt(2 * overlap)).then(pl.min_horizontal(BLOCKED, overlap * running) / LENGTH)
    handing_over = pl.col("handing_over")
    shares = {
        **_LOADING_SHARES,
        HAND_OFF: handing_over,
        LOADING_BLOCKED: _LOADING_SHARES[LOADING_BLOCKED] - handing_over,
    }
    return Intervals.by_worker(fetches.with_columns(handing_over=for_the_gil.fill_null(0)), shares)

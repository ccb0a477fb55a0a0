"""Charges each moment of the loop's wait to what the awaited batch was doing just then."""

import numpy as np
import polars as pl

from looptrace.analysis.device import starved
from looptrace.model.handoffs import held_up_by_loading
from looptrace.model.intervals import UNEXPLAINED, Intervals, Shares, Times, charged_pieces, total
from looptrace.model.trace import BLOCKED, LENGTH, LoaderTrace, memoised, share_of

START_UP = "starting workers"
SHUT_DOWN = "stopping workers"
SET_UP = "starting the epoch"
SAMPLER = "sampler"
RUNNING = "loading: running"
QUEUED = "loading: waiting for a core"
LOADING_BLOCKED = "loading: blocked"
UNFINISHED = "loading: never finished"
HAND_OFF = "hand-off from the worker"
RECEIVING = "receiving"
PINNING = "pinning"
SERIAL_SOURCE = "source in the loop's thread"
FEEDING = "feeding the pipeline"
OPERATORS = "operators"
RELAYING = "the prefetching thread's own work"
OVERHEAD = "the library's own work"

ROLES = {
    "startup": (START_UP, SHUT_DOWN),
    "setup": (SET_UP,),
    "sampler": (SAMPLER,),
    "loading": (RUNNING, QUEUED, LOADING_BLOCKED, UNFINISHED),
    "transfer": (HAND_OFF, RECEIVING, PINNING, FEEDING),
    "source": (SERIAL_SOURCE,),
    "operators": (OPERATORS,),
    "overhead": (OVERHEAD, RELAYING),
    "unexplained": (UNEXPLAINED,),
}

_LOADING_SHARES = {
    RUNNING: (pl.col("cpu") / LENGTH).fill_null(0),
    QUEUED: (pl.col("queued") / LENGTH).fill_null(0),
    LOADING_BLOCKED: (BLOCKED / LENGTH).fill_null(0),
    UNFINISHED: pl.col("cpu").is_null(),
}


def wait_seconds(loader: LoaderTrace, during: Intervals) -> dict[str, float]:
    """By cause, largest first."""
    seconds = total(
        {cause: float(during.covering(pieces.start, pieces.end) @ share) / 1e9}
        for cause, pieces, share in _waits(loader)
    )
    return {cause: amount for cause, amount in sorted(seconds.items(), key=lambda item: -item[1]) if amount > 0}


def waits_between(loader: LoaderTrace, edges: Times, during: Intervals) -> dict[str, Shares]:
    """By cause, the seconds waited from each edge to the next. No wait may span an edge."""
    found: dict[str, Shares] = {}
    for cause, pieces, share in _waits(loader):
        place = np.searchsorted(edges, pieces.start, "right")
        seconds = np.bincount(place, during.covering(pieces.start, pieces.end) * share / 1e9, len(edges) + 1)[1:-1]
        found[cause] = found.get(cause, np.zeros(len(seconds))) + seconds
    return found


@memoised
def recurring_waits(loader: LoaderTrace) -> dict[str, float]:
    """Seconds by role, largest first. On a GPU, only those that it lost."""
    seconds = wait_seconds(loader, loader.recurring & starved(loader))
    by_role = total({role: seconds.get(cause, 0.0)} for role, causes in ROLES.items() for cause in causes)
    return dict(sorted(by_role.items(), key=lambda item: -item[1]))


def wait_share(loader: LoaderTrace, *roles: str) -> float:
    """Of the time that recurs, the part spent waiting for these roles, or for any."""
    waits = recurring_waits(loader)
    return sum(waits[role] for role in roles or waits) / max(loader.recurring.seconds, 1e-9)


@memoised
def lazy_starts(loader: LoaderTrace) -> pl.DataFrame:
    """Where workers open things lazily: their first fetches, cut to what each took beyond the usual."""
    fetches, is_first = loader.worker_fetches, pl.col("process").is_first_distinct()
    firsts, usual = fetches.filter(is_first), fetches.filter(~is_first).select(LENGTH.median()).item()
    if (
        not (loader.deals_batches and usual)
        or loader.read_ahead
        or firsts.select(LENGTH.quantile(0.25, "lower")).item() < 3 * usual
    ):
        return fetches.clear()
    return firsts.with_columns(end=pl.col("end") - int(usual)).filter(LENGTH > 0)


@memoised
def _waits(loader: LoaderTrace) -> list[tuple[str, Intervals, Shares]]:
    return [
        (cause, pieces, share)
        for cause, pieces, share in charged_pieces(loader.waiting, _layers(loader))
        if share.any()
    ]


def _layers(loader: LoaderTrace) -> list[Intervals]:
    """The most direct explanation first: what the caller did itself, then whatever it was waiting for."""
    of_kind, is_callers = loader.of_kind, loader.is_callers
    roles = {stage.role for stage in loader.graph}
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
        Intervals.of(of_kind("fetch"), _LOADING_SHARES) & collecting,
        Intervals.of(of_kind("serialize"), HAND_OFF) & collecting,
        Intervals.of(of_kind("collect").filter(is_callers), RECEIVING),
        Intervals.of(of_kind("feed"), SERIAL_SOURCE if is_loading_in_feeds else FEEDING),
        Intervals.of(of_kind("output"), OPERATORS),
    ]
    if not loader.deals_batches:
        return [*layers, Intervals.of(of_kind("prepare"), SET_UP), Intervals.of(loader.calls, OVERHEAD)]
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

    def stage(since: str, until: str, cause: str | None = None, of: pl.DataFrame = batches) -> Intervals:
        """The part of each wait for which its own batch was between two points of its journey."""
        start, end = pl.max_horizontal(since, "wait_start"), pl.min_horizontal(until, "wait_end")
        return Intervals.of(of.drop_nulls([since, until]).select(start=start, end=end).filter(LENGTH > 0), cause)

    layers = [stage("pin_start", "pin_end", PINNING), stage("receive_start", "receive_end", RECEIVING)]
    layers += [stage("receive_end", "pin_start", PINNING), stage("fetch_end", "receive_start", HAND_OFF)]
    getting_ready = pl.concat(
        part.select("worker_id", "start", "end") for part in (loader.start_ups, lazy_starts(loader))
    )
    starting, loading = [], []
    for (worker_id,), own in batches.drop_nulls("worker_id").group_by("worker_id"):
        is_theirs, unfinished = pl.col("worker_id") == worker_id, stage("wait_start", "fetch_end", of=own)
        starting.append(Intervals.of(getting_ready.filter(is_theirs), START_UP) & unfinished)
        loading.append(_loading_in_a_worker(loader, is_theirs) & unfinished)
    # What a worker does between being sent a task and fetching it is part of passing work to and fro.
    return [*layers, _merged(starting), _merged(loading), stage("dispatch_end", "fetch_start", OVERHEAD)]


def _loading_in_a_worker(loader: LoaderTrace, is_theirs: pl.Expr) -> Intervals:
    """Pickling the last batch holds the GIL, so a fetch that is blocked meanwhile is waiting for hand-off."""
    fetches, pickling = (loader.of_kind(kind).filter(is_theirs) for kind in ("fetch", "serialize"))
    overlap, running = Intervals.of(pickling).inside(fetches), share_of(pickling, pl.col("cpu"))
    # A fetch that was asleep anyway lost nothing, and it is told by being blocked for far longer.
    for_the_gil = pl.when(BLOCKED.lt(2 * overlap)).then(pl.min_horizontal(BLOCKED, overlap * running) / LENGTH)
    handing_over = pl.col("handing_over")
    shares = {
        **_LOADING_SHARES,
        HAND_OFF: handing_over,
        LOADING_BLOCKED: _LOADING_SHARES[LOADING_BLOCKED] - handing_over,
    }
    return Intervals.of(fetches.with_columns(handing_over=for_the_gil.fill_null(0)), shares)


def _merged(parts: list[Intervals]) -> Intervals:
    """Parts that lie in different waits, and so cannot overlap."""
    if not parts:
        return Intervals.between([])
    start = np.concatenate([part.start for part in parts])
    order = np.argsort(start, kind="stable")
    shares = {name: np.concatenate([part.shares[name] for part in parts])[order] for name in parts[0].shares}
    return Intervals(start[order], np.concatenate([part.end for part in parts])[order], shares)

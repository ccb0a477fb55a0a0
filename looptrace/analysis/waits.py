"""Charges each moment of the loop's wait to what the awaited batch was doing just then."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from looptrace.analysis.evidence import BLOCKED, LENGTH, Evidence
from looptrace.analysis.intervals import UNEXPLAINED, Intervals, charge, total

START_UP = "starting workers"
SHUT_DOWN = "stopping workers"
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
OVERHEAD = "the library's own work"

GROUPS = {
    "start-up": (START_UP, SHUT_DOWN),
    "sampler": (SAMPLER,),
    "loading": (RUNNING, QUEUED, LOADING_BLOCKED, UNFINISHED),
    "transfer": (HAND_OFF, RECEIVING, PINNING, FEEDING),
    "serial source": (SERIAL_SOURCE,),
    "operators": (OPERATORS,),
    "overhead": (OVERHEAD,),
    "unexplained": (UNEXPLAINED,),
}

LOADING_SHARES = {
    RUNNING: (pl.col("cpu") / LENGTH).fill_null(0),
    QUEUED: (pl.col("queued") / LENGTH).fill_null(0),
    LOADING_BLOCKED: (BLOCKED / LENGTH).fill_null(0),
    UNFINISHED: pl.col("cpu").is_null(),
}


@dataclass(frozen=True)
class WaitAccount:
    """Layers that explain the wait, the most direct first, so that any part of it can be charged."""

    waiting: Intervals
    layers: list[Intervals]

    def during(self, time: Intervals | None = None) -> dict[str, float]:
        seconds = charge(self.waiting if time is None else self.waiting & time, self.layers)
        return {cause: amount for cause, amount in sorted(seconds.items(), key=lambda item: -item[1]) if amount > 0}


def by_group(seconds: dict[str, float]) -> dict[str, float]:
    return total({group: seconds.get(cause, 0.0)} for group, causes in GROUPS.items() for cause in causes)


def account_for_waits(evidence: Evidence) -> WaitAccount:
    return WaitAccount(evidence.waiting, _dali_layers(evidence) if evidence.is_dali else _dataloader_layers(evidence))


def _dataloader_layers(evidence: Evidence) -> list[Intervals]:
    of_kind, waits = evidence.of_kind, evidence.of_kind("wait")
    in_loop = pl.col("lane").is_in(waits["lane"].unique().to_list())
    own_work = [
        Intervals.of(of_kind("sampler"), SAMPLER),
        Intervals.of(of_kind("spawn"), START_UP),
        Intervals.of(of_kind("shutdown"), SHUT_DOWN),
        Intervals.of(of_kind("fetch").filter(in_loop), LOADING_SHARES),
        Intervals.of(of_kind("pin").filter(in_loop), PINNING),
    ]
    if not evidence.worker_count:
        return [*own_work, Intervals.of(of_kind("wait", "prepare"), OVERHEAD)]
    return [
        *own_work,
        Intervals.of(of_kind("dispatch"), OVERHEAD),
        _receipts(evidence, of_kind("receive").filter(in_loop)),
        *_awaited_batches(evidence),
        # With no batch to follow: the end of a stream, or persistent workers clearing the last epoch's tasks.
        Intervals.of(evidence.start_ups, START_UP),
        Intervals.of(of_kind("prepare"), START_UP),
        Intervals.of(of_kind("fetch"), LOADING_SHARES) & Intervals.of(waits.filter(pl.col("outcome") != "done")),
        Intervals.of(waits.with_columns(start=pl.col("end") - pl.col("cpu")), OVERHEAD),
    ]


def _receipts(evidence: Evidence, receipts: pl.DataFrame) -> Intervals:
    held_up = (pl.col("held_up") / LENGTH).fill_nan(0)
    return Intervals.of(held_up_by_loading(evidence, receipts), {RECEIVING: 1 - held_up, RUNNING: held_up})


def held_up_by_loading(evidence: Evidence, hand_offs: pl.DataFrame) -> pl.DataFrame:
    """Adds `held_up`: the nanoseconds for which each span was only waiting for its worker's GIL.

    Serialising and receiving both need threads in the worker, which its own loading can keep waiting.
    """
    senders = evidence.delivered.select("epoch", "batch", sender="worker_id")
    parts = [hand_offs.clear().with_columns(held_up=0.0)]
    for (sender,), sent in hand_offs.join(senders, on=["epoch", "batch"], how="left").group_by("sender"):
        fetches = evidence.fetches.filter(pl.col("worker_id").eq_missing(sender))
        running = fetches.select(1 - BLOCKED.sum() / LENGTH.sum()).fill_nan(0).item()
        overlap = pl.Series(Intervals.of(fetches).covering(sent["start"].to_numpy(), sent["end"].to_numpy()))
        # The other side of the exchange does about as much work again, which is no delay.
        held_up = pl.min_horizontal((LENGTH - 3 * pl.col("cpu")).clip(0).fill_null(0), overlap * running)
        parts.append(sent.drop("sender").with_columns(held_up=held_up.cast(pl.Float64)))
    return pl.concat(parts)


def _awaited_batches(evidence: Evidence) -> list[Intervals]:
    """A batch that sits in its worker's queue is held up by whatever that worker is loading."""
    batches = evidence.delivered

    def stage(since: str, until: str, cause: str | None = None, of: pl.DataFrame = batches) -> Intervals:
        """The part of each wait for which its own batch was between two points of its journey."""
        start, end = pl.max_horizontal(since, "wait_start"), pl.min_horizontal(until, "wait_end")
        return Intervals.of(of.drop_nulls([since, until]).select(start=start, end=end).filter(LENGTH > 0), cause)

    layers = [stage("pin_start", "pin_end", PINNING), stage("receive_start", "receive_end", RECEIVING)]
    layers += [stage("receive_end", "pin_start", PINNING), stage("fetch_end", "receive_start", HAND_OFF)]
    getting_ready = pl.concat(
        part.select("worker_id", "start", "end") for part in (evidence.start_ups, evidence.warm_ups)
    )
    starting, loading = [], []
    for (worker_id,), own in batches.drop_nulls("worker_id").group_by("worker_id"):
        is_theirs, unfinished = pl.col("worker_id") == worker_id, stage("wait_start", "fetch_end", of=own)
        starting.append(Intervals.of(getting_ready.filter(is_theirs), START_UP) & unfinished)
        loading.append(_loading_in_a_worker(evidence, is_theirs) & unfinished)
    # What a worker does between being sent a task and fetching it is part of passing work to and fro.
    return [*layers, _merged(starting), _merged(loading), stage("dispatch_end", "fetch_start", OVERHEAD)]


def _loading_in_a_worker(evidence: Evidence, is_theirs: pl.Expr) -> Intervals:
    """Pickling the last batch holds the GIL, so a fetch that is blocked meanwhile is waiting for hand-off."""
    fetches, pickling = (evidence.of_kind(kind).filter(is_theirs) for kind in ("fetch", "serialize"))
    running = pickling.select(pl.col("cpu").sum() / LENGTH.sum()).fill_nan(0).item()
    overlap = pl.Series(Intervals.of(pickling).covering(fetches["start"].to_numpy(), fetches["end"].to_numpy()))
    # A fetch that was asleep anyway lost nothing, and it is told by being blocked for far longer.
    for_the_gil = pl.when(BLOCKED.lt(2 * overlap)).then(pl.min_horizontal(BLOCKED, overlap * running) / LENGTH)
    handing_over = pl.col("handing_over")
    shares = {**LOADING_SHARES, HAND_OFF: handing_over, LOADING_BLOCKED: LOADING_SHARES[LOADING_BLOCKED] - handing_over}
    return Intervals.of(fetches.with_columns(handing_over=for_the_gil.fill_null(0)), shares)


def _merged(parts: list[Intervals]) -> Intervals:
    """Parts that lie in different waits, and so cannot overlap."""
    if not parts:
        return Intervals.between([])
    start = np.concatenate([part.start for part in parts])
    order = np.argsort(start, kind="stable")
    shares = {name: np.concatenate([part.shares[name] for part in parts])[order] for name in parts[0].shares}
    return Intervals(start[order], np.concatenate([part.end for part in parts])[order], shares)


def _dali_layers(evidence: Evidence) -> list[Intervals]:
    of_kind, fetches = evidence.of_kind, evidence.of_kind("fetch")
    in_loop = pl.col("process") == evidence.main.id
    collecting = Intervals.of(of_kind("collect"))
    return [
        Intervals.of(fetches.filter(in_loop), SERIAL_SOURCE),
        Intervals.of(fetches.filter(~in_loop), LOADING_SHARES) & collecting,
        Intervals.of(of_kind("serialize"), HAND_OFF) & collecting,
        Intervals.of(of_kind("collect"), RECEIVING),
        Intervals.of(of_kind("feed"), FEEDING),
        Intervals.of(of_kind("output"), OPERATORS),
        Intervals.of(of_kind("wait", "prepare", "reset"), OVERHEAD),
    ]

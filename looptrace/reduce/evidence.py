"""Small measurements of a loader's batches and fetches, each of which some finding rests on."""

import math

import numpy as np
import polars as pl

from looptrace.profile.evidence import Cost, DiskUse, Order, SerialLoading, SlowFetches, Window
from looptrace.read.intervals import Intervals, Times, total
from looptrace.reduce.accounting import lazy_starts
from looptrace.reduce.lines import feeding_in_the_step
from looptrace.reduce.sums import BLOCKED, LENGTH, seconds_in
from looptrace.reduce.trace import LoaderTrace

_COMPARED_BATCHES = 256
_PARTS_OF_A_RUN = 6


def typical_stretch(loader: LoaderTrace) -> Window | None:
    middle = loader.delivered.slice(max(0, loader.delivered.height // 2 - 6), 12)
    return (middle["wait_start"][0], middle["wait_end"][-1]) if middle.height else None


def steady_rate(loader: LoaderTrace) -> float | None:
    """Samples a second in the steady state. For a long run, the stretches give only its ratio to the overall rate."""
    samples = loader.delivered["size"].to_numpy() * loader.delivered["weight"].to_numpy()
    if not (seconds := loader.whole_seconds(loader.steady)) or not samples.any():
        return None
    share = samples @ loader.steady.holds(loader.delivered["wait_end"].to_numpy()) / samples.sum()
    return float(share * loader.epochs["samples"].sum() / seconds)


def rate_spread(loader: LoaderTrace) -> float:
    got = loader.delivered["wait_end"].to_numpy()
    parts = np.array_split(np.diff(loader.steady.covering(0 * got, got)), _PARTS_OF_A_RUN)
    paces = np.array([part.mean() for part in parts if len(part)])
    return float(2 * paces.std() / paces.mean() / math.sqrt(len(paces) - 1)) if len(paces) > 1 and paces.any() else 0.0


def slow_fetches(loader: LoaderTrace) -> SlowFetches | None:
    # Where several stages load, one's fetches say nothing of how long another's should take.
    fetches = loader.worker_fetches if loader.stage_names and loader.worker_fetches.height else loader.fetches
    fetches = fetches.filter(~pl.col("span").is_in(lazy_starts(loader)["span"].implode()))
    if fetches.is_empty():
        return None
    if not (is_paid_once := (loader.warm_up - loader.recurring).holds(fetches["end"])).all():
        fetches = fetches.filter(~is_paid_once)
    start, end, weight = (fetches[name].to_numpy() for name in ("start", "end", "weight"))
    order = np.argsort(end - start, kind="stable")
    length, weight = (end - start)[order] / 1e9, weight[order]
    usual = length[(len(length) - 1) // 2]
    lost = np.cumsum((length - usual).clip(0) * weight)
    is_slow = length >= (usual + length[np.searchsorted(lost, lost[-1] / 2)]) / 2
    samples = loader.timed_samples.filter(pl.col("fetch").is_in(fetches["span"].implode()))
    samples = samples.top_k(3, by=LENGTH).sort(-LENGTH)
    return SlowFetches(
        count=round(weight @ is_slow),
        share=weight @ is_slow / max(weight.sum(), 1),
        usual=usual,
        least=length[is_slow][0],
        most=length[-1],
        window=_costliest_wait(loader, start[order[is_slow]], end[order[is_slow]]),
        indices=samples["index"].drop_nulls().to_list(),
        slowest_sample=seconds_in(samples.head(1)),
    )


def _costliest_wait(loader: LoaderTrace, start: Times, end: Times) -> Window:
    """Of these fetches, which come shortest first, the one that held the loop up longest, together with that wait.

    A fetch that holds the loop up ends during the wait. An epoch's first waits count only if no later one was held up.
    """
    for waits in (loader.waiting & loader.steady, loader.waiting):
        if len(awaited := np.flatnonzero(waits.holds(end))):
            wait = np.searchsorted(waits.end, end[awaited])
            worst = np.argmax(end[awaited] - np.maximum(start[awaited], waits.start[wait]))
            return min(start[awaited[worst]], waits.start[wait[worst]]), waits.end[wait[worst]]
    return start[-1], end[-1]


def first_fetch(loader: LoaderTrace) -> Cost:
    if not loader.read_ahead:
        return Cost()
    firsts = loader.fetches.filter(pl.struct("epoch", "worker_id").is_first_distinct(), loader.is_in_a_begun_epoch)
    return Cost(seconds_in(firsts) / firsts.height, (firsts["start"][-1], firsts["end"][-1]))


def workers_with_data(loader: LoaderTrace) -> float:
    """On average over an epoch, which lasts as long as its busiest worker does."""
    built = loader.delivered.group_by("epoch", "worker_id").agg(built=pl.col("weight").sum())
    active = built.group_by("epoch").agg(active=pl.col("built").sum() / pl.col("built").max())["active"].to_numpy()
    return float(active.mean()) if len(active) else 0.0


def serial_loading(loader: LoaderTrace) -> SerialLoading:
    if not (loader.model.has_role("source") or loader.noted("fed-by-hand")):
        return SerialLoading()
    in_loop, steps = loader.fetches.filter(pl.col("worker_id").is_null()), loader.whole_time(loader.of_kind("step"))
    seconds = {
        number: loader.whole_time(own).seconds for (number,), own in in_loop.drop_nulls("source").group_by("source")
    }
    costliest, cut = max(seconds, key=seconds.__getitem__, default=None), feeding_in_the_step(loader)
    return SerialLoading(
        source=None if costliest is None else loader.record.sources[costliest]["name"],
        source_seconds=seconds.get(costliest, 0.0),
        all_sources_seconds=sum(seconds.values()),
        fed_by=next((note["how"] for note in loader.noted("fed-by-hand")), None),
        feeding_seconds=cut.cpu * steps.cpu + cut.blocked * (steps.blocked + steps.queued),
        feeding=cut,
    )


def span_shares(loader: LoaderTrace) -> dict[str, float]:
    spans, fetches = loader.capture.spans.filter(kind="span").drop_nulls("name"), loader.fetches
    seconds = total(
        {str(name): (Intervals.of(named) & Intervals.of(fetches.filter(lane=lane))).seconds}
        for (lane, name), named in spans.join(fetches, on="lane", how="semi").group_by("lane", "name")
    )
    largest = sorted(seconds, key=seconds.__getitem__)[-200:]
    return {name: seconds[name] / seconds_in(fetches) for name in sorted(largest) if seconds[name]}


def disk_use(loader: LoaderTrace) -> tuple[DiskUse, DiskUse]:
    """In the first epoch, and in all later ones."""
    if loader.epochs.is_empty() or not loader.disk_bytes(loader.in_epochs):
        return DiskUse(), DiskUse()

    def use(time: Intervals, fetches: pl.DataFrame) -> DiskUse:
        blocked = seconds_in(fetches, BLOCKED) / max(float(fetches["count"].fill_null(1).sum()), 1)
        return DiskUse(time.seconds, loader.disk_bytes(time), blocked)

    first, is_first = Intervals.of(loader.epochs.head(1)), pl.col("epoch") == loader.epochs["epoch"][0]
    return use(first, loader.fetches.filter(is_first)), use(
        loader.whole_passes - first, loader.fetches.filter(~is_first)
    )


def dropped_batches(loader: LoaderTrace) -> tuple[int, float]:
    """The epochs that left loaded batches behind, and those batches' share. The last may, as the job ends."""
    earlier = loader.batches.drop_nulls("fetch_start").filter(pl.col("epoch") < pl.col("epoch").max())
    dropped = earlier.filter(~pl.col("delivered"))
    return dropped["epoch"].n_unique(), dropped.height / max(1, earlier.height)


def order_of(loader: LoaderTrace) -> Order:
    if loader.epochs.height < 2 or not loader.shuffles:
        return Order()
    samples = loader.loaded_samples.drop_nulls("index").filter(pl.col("batch") < _COMPARED_BATCHES)
    samples = samples.filter(loader.is_in_a_begun_epoch).sort("epoch", "batch", maintain_order=True)
    # A thinned capture has the indices of only some batches, so only those that every epoch has are compared.
    common = samples.filter(pl.col("epoch").n_unique().over("batch") == pl.col("epoch").n_unique())
    orders = common.group_by("epoch").agg("index")["index"]
    return Order(len(orders), orders.n_unique(), len(orders[0]), orders[0].n_unique()) if len(orders) else Order()


def own_code_at_start(loader: LoaderTrace) -> Cost:
    """By the main thread's stacks since any loader before it was last used."""
    capture, begins = loader.capture, loader.whole_passes.extent[0]
    if not (loader.facts.get("code") and capture.stacks.height):
        return Cost()
    own = pl.DataFrame(loader.facts["code"], capture.frames.select("file", "first_line").schema, orient="row")
    inside = capture.frames.join(own, on=own.columns, how="semi")["stack"].implode()
    ends = (other.whole_passes.end for other in loader.others if other.main is loader.main)
    is_before = pl.col("time").is_between(max((end[end < begins].max(initial=0) for end in ends), default=0), begins)
    stacks = capture.stacks.filter(
        is_before, pl.col("stack").is_in(inside), process=loader.main.id, tid=loader.main.pid
    )
    return Cost(
        seconds_in(stacks, pl.col("weight")), (stacks["time"][0], stacks["time"][-1]) if stacks.height else None
    )


def first_worker_start(loader: LoaderTrace) -> Cost:
    """What starting workers took before the first batch, unless that is part of the recurring time."""
    if loader.delivered.is_empty():
        return Cost()
    starting = Intervals.of(loader.start_ups) & Intervals.between([(-(2**62), loader.delivered["wait_end"][0])])
    return Cost((starting - loader.recurring).seconds, starting.extent)

"""What never finished: the loop's last wait or step, and the fetches that raised, hung or were cut off."""

from typing import Any

import polars as pl

from looptrace.profile.evidence import Hang, LastStep, UnfinishedFetch
from looptrace.profile.loader import once_per_loader
from looptrace.read.intervals import Intervals
from looptrace.read.origins import from_the_loaders_call, with_packages
from looptrace.reduce.gaps import pauses
from looptrace.reduce.sums import LENGTH
from looptrace.reduce.trace import LoaderTrace

_HANG_S, _HANG_WITHOUT_PRECEDENT_S = 2.0, 5.0
_EXIT_BY_SIGNAL = 128
_MAY_HANG = ("sampler", "worker_init", "operator", "pin")
_MOST_OPEN, _MOST_PLACES = 128, 12
_MOVED_ON_NS = 250_000_000
_OFTEN = 0.03  # of a hung fetch's time

_outcome = pl.col("outcome")


def _shortest_hang(finished: pl.DataFrame) -> float:
    """How many nanoseconds work that never finished must have lasted to count as hung, given work that did finish."""
    if finished.is_empty():
        return _HANG_WITHOUT_PRECEDENT_S * 1e9
    usual, slow = finished.select(usual=LENGTH.median(), slow=LENGTH.slice(1).top_k(2).min().fill_null(0)).row(0)
    return float(max(_HANG_S * 1e9, 20 * usual, 2 * slow))


def _is_unfinished(loader: LoaderTrace) -> pl.Expr:
    """Work that is still open does not count if a thread was only prefetching, and the job ended without its batch."""
    job = loader.capture.job
    is_cut_short = job.stopped or job.died_in_block or job.raised == "KeyboardInterrupt"
    has_exited = job.ended is not None and 0 <= (job.status or 0) < _EXIT_BY_SIGNAL
    was_unwanted = loader.of_kind("prefetch").height and has_exited and not is_cut_short
    return _outcome.is_in(["raised"] if was_unwanted else ["open", "raised"])


@once_per_loader
def unfinished_wait(loader: LoaderTrace) -> Intervals:
    """The loop's last calls, if they brought no batch because they failed or the job was ended."""
    is_last = pl.col("end") > loader.delivered["wait_end"].to_numpy().max(initial=0)
    calls = loader.of_kind("wait", "prepare", "prefetch").filter(_is_unfinished(loader), is_last)
    return Intervals.of(calls) - loader.held


def find_hang(loader: LoaderTrace) -> Hang | None:
    if not (stuck := unfinished_wait(loader)).seconds:
        return None
    finished = loader.of_kind("prefetch" if loader.of_kind("prefetch").height else "wait").filter(outcome="done")
    if stuck.seconds * 1e9 <= _shortest_hang(finished) and not loader.is_attached:  # which leaves open only a hang
        return None
    doing = loader.of_kind(*_MAY_HANG).filter(_outcome.is_in(["open", "raised"]), stuck.seconds * 5e8 < LENGTH)
    return Hang(
        seconds=stuck.seconds,
        window=stuck.extent,
        beyond=(stuck - loader.whole_passes).seconds,
        paused=(pauses(loader.capture, loader.main) & stuck).seconds,
        inside=next(iter(doing["kind"]), None),
    )


def last_step(loader: LoaderTrace) -> LastStep | None:
    """A framework that reads ahead finds the loader's end before the last step, so there that proves nothing."""
    capture, main = loader.capture, loader.main
    if (loader.facts.get("world_size") or 1) < 2 or loader.delivered.height < 2:
        return None
    if capture.budget.spent_at:
        return _last_step_past_the_budget(loader)
    if loader.is_attached:  # It has not counted each rank's batches from the start.
        return None
    if unfinished_wait(loader).seconds or (loader.epochs["exhausted"][-1] and not loader.facts.get("reads_ahead")):
        return None
    start = max(each.in_epochs.extent[1] for each in (loader, *loader.beside))
    if any(other.main is main and other.in_epochs.extent[1] > start for other in loader.others):
        return None
    end = min(main.end if main.has_ended else capture.end, *loader.held.start, capture.end)
    stacks = capture.stacks.filter(pl.col("time").is_between(start, end), process=main.id, tid=main.pid)
    own = _users_frames(loader, stacks)
    if (loop := next(iter(loader.noted("loop")), {})).keys() >= {"file", "lines"}:
        is_inside = (pl.col("file") == loop["file"]) & pl.col("line").is_between(*loop["lines"])
        stays = pl.col("stack").is_in(own.filter(is_inside)["stack"].implode())
        outside, own = own.filter(~stays).unique("stack")["weight"].sum(), own.filter(stays)
        if outside > max(_MOVED_ON_NS, own.unique("stack")["weight"].sum()):
            return None
    paused = (pauses(capture, main) & Intervals.between([(start, max(start, end))])).seconds
    return LastStep(
        window=(start, max(start, end)),
        usual=loader.delivered.select(pl.col("wait_end").diff().median()).item() / 1e9,
        has_hung=end - start - paused * 1e9 > _shortest_hang(loader.of_kind("step")),
        place=next(own.sort("weight", "stack", "depth", descending=True).select("file", "line").iter_rows(), None),
    )


def _last_step_past_the_budget(loader: LoaderTrace) -> LastStep | None:
    """Only the launcher's watch for stalls saw it. A later digest shows that the rank went on after all."""
    budget, key = loader.capture.budget, loader.record.key
    note = next((note for note in reversed(budget.left_behind) if note["loader"] == key), None)
    if not note or any(later["loader"] == key and later["end"] > note["time"] for later in budget.digests):
        return None
    window, place = (note["since"] + loader.main.shift, loader.capture.duration), note["place"]
    return LastStep(window=window, usual=0.0, has_hung=True, place=place and tuple(place), was_left_behind=True)


def _users_frames(loader: LoaderTrace, stacks: pl.DataFrame, in_a_fetch: bool = False) -> pl.DataFrame:
    """Of these stacks, each with the `weight` of its stack. In a fetch with none, a library's frames stand in."""
    frames = loader.capture.frames.join(stacks.group_by("stack").agg(pl.col("weight").sum()), on="stack")
    frames = with_packages(from_the_loaders_call(frames) if in_a_fetch else frames, loader.capture.libraries)
    own = frames.filter(pl.col("package").is_null())
    return (
        frames.filter(pl.col("depth") == pl.col("depth").max().over("stack")) if in_a_fetch and own.is_empty() else own
    )


def unfinished_fetches(loader: LoaderTrace) -> list[UnfinishedFetch]:
    """By start: the first that raised, the first that hung, and those that were still open."""
    if (fetches := loader.of_kind("fetch").filter(_outcome.is_in(["open", "raised"]))).is_empty():
        return []
    samples = loader.capture.samples.filter("unfinished").select("key", span="fetch", sample="index", since="start")
    fetches = fetches.join(samples.unique("span"), on="span", how="left", maintain_order="left")
    fetches = fetches.with_columns(since=pl.coalesce("since", "collate_start", "start"))
    paused = pauses(loader.capture, loader.main).inside(fetches.with_columns(start="since"))
    warned = [stall["since"] for process in (loader.main, *loader.workers) for stall in process.stalls]
    is_long = pl.col("end") - pl.col("since") - paused > _shortest_hang(loader.whole_fetches)
    fetches = fetches.with_columns(has_hung=_is_unfinished(loader) & (is_long | pl.col("since").is_in(warned)))
    chosen = pl.concat(
        [
            fetches.filter(outcome="raised").head(1),
            fetches.filter("has_hung").sort("since").head(1),
            fetches.filter(outcome="open").head(_MOST_OPEN),
        ]
    )
    return [_described(loader, fetch) for fetch in chosen.unique("span").sort("span").iter_rows(named=True)]


def _described(loader: LoaderTrace, fetch: dict[str, Any]) -> UnfinishedFetch:
    process = loader.capture.processes[fetch["process"]]
    raised = (note for note in process.notes if note["topic"] == "raised")
    errors = (note["type"] for note in raised if note["time"] + process.shift >= fetch["start"])
    states = loader.gauges.readings("blocked_in", process.id).filter(pl.col("time") <= fetch["end"] - 1e9)
    return UnfinishedFetch(
        pid=process.pid,
        label=process.label,
        worker_id=process.worker_id,
        start=fetch["start"],
        end=fetch["end"],
        last_progress=fetch["since"],
        epoch=fetch["epoch"],
        batch=fetch["batch"],
        index=fetch["sample"],
        key=fetch["key"],
        was_collating=bool(fetch["collate_start"]),
        is_open=fetch["outcome"] == "open",
        error=next(errors, None),
        has_hung=fetch["has_hung"],
        blocked_in=states["name"][-1] if states.height else None,
        stack=next((stall["stack"] for stall in reversed(process.stalls) if stall["stack"]), []),
        running_on=_running_on(loader, fetch) if fetch["has_hung"] else None,
    )


def _running_on(loader: LoaderTrace, fetch: dict[str, Any]) -> list[tuple[str, int, str]] | None:
    """By its sampled stacks. Without those, by the stall warning, or else by its process's CPU time."""
    process, since, end = loader.capture.processes[fetch["process"]], fetch["since"], fetch["end"]
    stacks = loader.capture.stacks.filter(pl.col("time").is_between(since, end), process=process.id, tid=fetch["tid"])
    if stacks.is_empty():
        if warning := next((x for x in process.stalls if x["since"] == since and "running_on" in x), None):
            return warning["running_on"] and list(map(tuple, warning["running_on"]))
        used = loader.gauges.growth("cpu", process.id, Intervals.between([(since, end)])) or 0
        return [] if process is not loader.main and used > (end - since) / 2 else None
    running = stacks.filter(pl.col("state") != "blocked")
    if running["weight"].sum() <= (whole := int(stacks["weight"].sum())) / 2:
        return None
    places = _users_frames(loader, running, in_a_fetch=True).drop_nulls("line").group_by("file", "line", "function")
    seen = places.agg(pl.col("weight").sum(), pl.col("depth").min()).filter(pl.col("weight") >= _OFTEN * whole)
    return seen.sort("depth", "file", "line").select("file", "line", "function").head(_MOST_PLACES).rows()

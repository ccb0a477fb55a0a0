"""The whole job's time, as its first rank spent it, in parts that add up to its wall time."""

import functools
import operator

import polars as pl

from looptrace import words
from looptrace.analysis.device import starved
from looptrace.analysis.endings import unfinished_wait
from looptrace.analysis.finding import Finding
from looptrace.analysis.verdict.workers import why_slow_to_start
from looptrace.model import Capture
from looptrace.model.budget_use import Totals
from looptrace.model.intervals import Intervals, charge
from looptrace.model.trace import LoaderTrace, seconds_in

START_UP, TRAINING, VALIDATION, OTHER = "start-up", "training", "validation", "other loaders"
BETWEEN, UNFINISHED, AFTER = "between epochs", "a wait that never ended", "after the last batch"
_SLOW_START, _SLOW_START_S = 0.25, 1.0


def first_ranks(loaders: list[LoaderTrace]) -> list[LoaderTrace]:
    """The loaders of the process that stands for the job."""
    used = [loader for loader in loaders if loader.seconds]
    first = min(used, key=lambda loader: (loader.rank, -loader.seconds), default=None)
    return [loader for loader in used if first and loader.main is first.main]


def later_totals(loader: LoaderTrace) -> Totals:
    return loader.capture.budget.totals.get(loader.record.key, Totals())


def purposes(loaders: list[LoaderTrace]) -> dict[int, str]:
    """By id. Training is whatever took longest and is not known to be validation, with those that feed its steps."""
    main = max(loaders, key=lambda loader: (not loader.is_evaluation, loader.seconds))
    found = {}
    for loader in loaders:
        trains = loader.facts["title"] == main.facts["title"] and loader.facts["line"] == main.facts["line"]
        trains = trains or (loader.passes & main.passes).seconds > loader.seconds / 2
        found[loader.id] = VALIDATION if loader.is_evaluation else TRAINING if trains else OTHER
    return found


def job_parts(capture: Capture, loaders: list[LoaderTrace]) -> dict[str, float]:
    if not (loaders := first_ranks(loaders)):
        return {"no loader": capture.duration / 1e9}
    purpose, end = purposes(loaders), min(capture.duration, capture.budget.spent_at or capture.duration)
    first, last = min(x.passes.start[0] for x in loaders), max(x.passes.end[-1] for x in loaders)
    layers = [
        Intervals.between(zip(loader.passes.start, loader.passes.end, strict=True), purpose[loader.id])
        for loader in sorted(loaders, key=lambda loader: purpose[loader.id] != VALIDATION)
    ]
    layers += [Intervals.between(zip(x.start, x.end, strict=True), UNFINISHED) for x in map(unfinished_wait, loaders)]
    layers += [Intervals.between([(0, first)], START_UP)]
    parts = charge(Intervals.between([(0, end)]), [*layers, Intervals.between([(first, last)], BETWEEN)], AFTER)
    # Past the budget only each loader's totals are known. Those of loaders that feed the same steps overlap.
    rest = (capture.duration - end) / 1e9
    for name in (VALIDATION, TRAINING, OTHER):
        totals = [later_totals(loader).elapsed / 1e9 for loader in loaders if purpose[loader.id] == name]
        seconds = min(rest, max(totals, default=0) if name == TRAINING else sum(totals))
        parts[name], rest = parts.get(name, 0.0) + seconds, rest - seconds
    parts["outside loaders, past the budget"] = rest
    order = [START_UP, TRAINING, VALIDATION, OTHER, BETWEEN, UNFINISHED, AFTER]
    return {name: parts[name] for name in dict.fromkeys([*order, *parts]) if parts.get(name, 0) > 0}


def waited_seconds(loaders: list[LoaderTrace]) -> float:
    recorded = functools.reduce(operator.or_, map(starved, loaders), Intervals.between([]))
    return recorded.seconds + sum(later_totals(loader).waiting for loader in loaders) / 1e9


def slow_start(loader: LoaderTrace) -> Finding | None:
    if loader.delivered.is_empty() or loader.capture.job.get("is_excerpt"):
        return None
    least, got = max(_SLOW_START * loader.capture.duration / 1e9, _SLOW_START_S), loader.delivered["wait_end"][0]
    share = f"of the job's {words.duration(loader.capture.duration / 1e9)}"
    before = work_before_the_first_batch(loader)
    if (seconds := seconds_in(before, pl.col("weight"))) >= least:
        return Finding(
            "slow-start",
            f"Before the first batch, the main process spent about {words.duration(seconds)} {share} in the code of "
            f"this loader's {loader.phrases['dataset']} or sampler, where no worker helps.",
            "Work it out once and save it beside the data, such as the lengths or labels that a sampler needs.",
            {"seconds": seconds, "in": loader.phrases["dataset"]},
            seconds,
            before.select(start=pl.col("time").min(), end=pl.col("time").max()).row(0),
        )
    starting = Intervals.of(loader.start_ups.filter(pl.col("start") < got).with_columns(pl.col("end").clip(None, got)))
    if (seconds := (starting - loader.recurring).seconds) < least:
        return None
    why, advice = why_slow_to_start(loader)
    return Finding(
        "slow-start",
        f"Starting {words.count(len(loader.generations[0]), 'worker')} took {words.duration(seconds)} {share}.{why}",
        f"{advice} It is paid once, so it matters less in a longer job.",
        {"seconds": seconds, "in": "starting workers"},
        seconds,
        (int(starting.start[0]), int(starting.end[-1])),
    )


def work_before_the_first_batch(loader: LoaderTrace) -> pl.DataFrame:
    """The main thread's stacks from before the first epoch that are inside a method of the dataset or the sampler."""
    capture = loader.capture
    own = pl.DataFrame(loader.facts.get("code") or [], capture.frames.select("file", "first_line").schema, orient="row")
    inside = capture.frames.join(own, on=own.columns, how="semi")["stack"].implode()
    earlier = (
        x for x in loader.others if x.main is loader.main and x.seconds and x.passes.end[0] < loader.passes.start[0]
    )
    since = max((other.passes.end[other.passes.end < loader.passes.start[0]][-1] for other in earlier), default=0)
    is_before = pl.col("time").is_between(since, loader.passes.start[0])
    return capture.stacks.filter(
        pl.col("process") == loader.main.id, pl.col("tid") == loader.main.pid, is_before, pl.col("stack").is_in(inside)
    )

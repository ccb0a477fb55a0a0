"""The part of a run that an output shows: a window of it in full, or all of it, thinned to a budget."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from looptrace import words
from looptrace.read import Capture
from looptrace.read.batches import ADDRESS
from looptrace.read.intervals import Intervals

Stretch = tuple[int, int]

_LANDMARKS = ("build", "prepare", "reset", "spawn", "worker", "worker_init", "shutdown")
# What is kept from end to end of a thinned run: the first of these that leaves room for detail.
_OUTLINES = {
    "every batch": (*_LANDMARKS, "wait", "fetch", "step", "operator", "device_wait", "device_step"),
    "every batch's loading and wait": (*_LANDMARKS, "wait", "fetch"),
    "every batch's wait": (*_LANDMARKS, "wait"),
    "the starts and ends of workers": _LANDMARKS,
    "": (),
}
_OUTLINE_SHARE, _OUTLIER_SHARE = 0.75, 0.005
_STRETCHES, _MOST_ANCHORS = 10, 5
_EXPORT = "`looptrace export --from 10s --to 20s` gives all that was recorded in any part of the run."
_PROBES = 100_000  # enough start times to tell how densely bars lie

_kind, _duration = pl.col("kind"), pl.col("end") - pl.col("start")


@dataclass(frozen=True)
class Thinning:
    note: str
    stretches: list[Stretch]
    """Nothing is missing from these."""
    whole_kinds: tuple[str, ...]
    """Nor is any span of these kinds."""


@dataclass(frozen=True)
class Selection:
    spans: pl.DataFrame
    """Rows of `capture.spans`, and is_detailed: whether the span's parts are shown too."""
    samples: pl.DataFrame
    window: Stretch
    thinning: Thinning | None = None


def everything(capture: Capture) -> Selection:
    return Selection(capture.spans.with_columns(is_detailed=True), capture.samples, (0, capture.end))


def window(capture: Capture, start: int, end: int) -> Selection:
    """All that overlaps the window, uncut."""
    spans = capture.spans.filter(_overlap(capture.spans, [(start, end)])).with_columns(is_detailed=True)
    return Selection(spans, capture.samples.filter(_overlap(_sample_times(capture), [(start, end)])), (start, end))


def thinned(capture: Capture, budget: int, anchors: Sequence[int] = ()) -> Selection:
    """About `budget` bars: an outline of the run, its outliers, and whole stretches, some starting at `anchors`."""
    spans = capture.spans
    total = spans.height + capture.samples.height
    if total + _parts(spans).height <= budget:
        whole = everything(capture)
        return _of_a_long_run(capture, whole, [whole.window]) if capture.is_sampled else whole
    outline, kinds = next(
        (words, kinds)
        for words, kinds in _OUTLINES.items()
        if spans.select(_kind.is_in(kinds).sum()).item() <= _OUTLINE_SHARE * budget
    )
    in_outline = spans.select(_kind.is_in(kinds)).to_series().to_numpy()
    outliers, times = max(1, int(_OUTLIER_SHARE * budget)), _sample_times(capture)
    starts = pl.concat([spans["start"].filter(~in_outline), _parts(spans)["start"], times["start"]])
    stretches = _stretches(starts, budget - int(in_outline.sum()) - 3 * outliers, anchors)
    is_detailed = _overlap(spans, stretches)
    kept_spans = spans.with_columns(is_detailed=is_detailed).filter(
        is_detailed | in_outline | _outlying_spans(spans, outliers)
    )
    kept_samples = capture.samples.filter(_overlap(times, stretches) | _outlying_samples(capture.samples, outliers))
    if capture.is_sampled:
        return _of_a_long_run(capture, Selection(kept_spans, kept_samples, (0, capture.end)), stretches)
    note = _describe(kept_spans.height + kept_samples.height, total, outline, stretches)
    return Selection(kept_spans, kept_samples, (0, capture.end), Thinning(note, stretches, kinds))


def _of_a_long_run(capture: Capture, selection: Selection, stretches: list[Stretch]) -> Selection:
    """Only what was both read and selected is whole."""
    whole = Intervals.between(stretches) & capture.stretches.intervals
    note = (
        f"This run is long, so the timeline shows only {words.count(len(whole.start), 'part')} of it in full "
        f"({words.duration(whole.seconds)} in all). Statistics are estimated from a fair sample of the run. {_EXPORT}"
    )
    thinning = Thinning(note, list(zip(whole.start.tolist(), whole.end.tolist(), strict=True)), _LANDMARKS)
    return replace(selection, thinning=thinning)


def finding_starts(summary: dict[str, Any]) -> list[int]:
    """Where the stretches that the findings point at begin."""
    findings = (finding for loader in summary["loaders"] for finding in loader.get("findings", ()))
    return [round(finding["window"]["start"] * 1e9) for finding in findings if finding.get("window")]


def _parts(spans: pl.DataFrame) -> pl.DataFrame:
    """The spans that are drawn with a second bar: a fetch's collation, or a wait's delivery."""
    return spans.select("kind", "start").filter(_kind.is_in(["fetch", "wait"]))


def _sample_times(capture: Capture) -> pl.DataFrame:
    """The samples of a batched fetch have no times but the fetch's."""
    times = capture.samples.select("start", "end")
    if not times["start"].has_nulls():
        return times
    fetches = capture.spans.select("start", "end")[capture.samples["fetch"]]
    return times.select(pl.col(name).fill_null(fetches[name]) for name in times.columns)


def _stretches(starts: pl.Series, room: int, anchors: Sequence[int]) -> list[Stretch]:
    """Stretches that hold `room` of these bars between them, from the run's first to its last."""
    stride = max(1, len(starts) // _PROBES)
    probes = np.sort(starts.gather_every(stride).to_numpy())
    at_anchors = np.searchsorted(probes, anchors[:_MOST_ANCHORS])
    width = min(max(1, room // stride // (_STRETCHES + len(at_anchors))), len(probes))
    last = len(probes) - width
    stretches: list[Stretch] = []
    for first in sorted([*np.linspace(0, last, _STRETCHES).astype(int), *np.minimum(at_anchors, last)]):
        start, end = int(probes[first]), int(probes[first + width - 1])
        if stretches and start <= stretches[-1][1]:
            start = stretches.pop()[0]
        stretches.append((start, end))
    return stretches


def _overlap(bars: pl.DataFrame, stretches: list[Stretch]) -> NDArray[np.bool_]:
    overlaps = ((pl.col("end") >= start) & (pl.col("start") <= end) for start, end in stretches)
    return bars.select(pl.any_horizontal(overlaps).fill_null(False)).to_series().to_numpy()


def _outlying_spans(spans: pl.DataFrame, count: int) -> NDArray[np.bool_]:
    """The longest of each kind, whatever never ended, and the journeys of the batches longest waited for."""
    waits = spans.select("kind", "start", "end", *ADDRESS).filter(_kind == "wait")
    late = waits.top_k(count // 50 + 1, by=_duration).select(ADDRESS)
    journeys = spans.select("span", *ADDRESS).join(late, on=ADDRESS, how="semi")["span"].head(count)
    each = count // spans["kind"].n_unique() + 1
    longest = (
        spans.select("kind", "span", "start", "end")
        .group_by("kind")
        .agg(pl.col("span").top_k_by(_duration, each))["span"]
        .to_list()
    )
    is_outlier = spans["outcome"].is_in(["open", "raised"]).to_numpy().copy()
    is_outlier[np.concatenate([journeys.to_numpy(), *longest])] = True
    return is_outlier


def _outlying_samples(samples: pl.DataFrame, count: int) -> NDArray[np.bool_]:
    durations = samples.select(_duration.fill_null(-1)).to_series().to_numpy()
    is_outlier = samples["unfinished"].to_numpy().copy()
    if count := min(count, len(durations)):
        is_outlier[np.argpartition(durations, -count)[-count:]] = True
    return is_outlier


def _describe(kept: int, total: int, outline: str, stretches: list[Stretch]) -> str:
    seconds = sum(end - start for start, end in stretches) / 1e9
    contents = f"{outline}, the slowest events," if outline else "the slowest events"
    where = f"{words.count(len(stretches), 'part')} of the run ({words.duration(seconds)} in all)"
    return (
        f"The timeline has room for only {kept:,} of {total:,} events: {contents} and everything in {where}. "
        f"Statistics count every event. {_EXPORT}"
    )

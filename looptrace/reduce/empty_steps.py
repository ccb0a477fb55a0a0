"""Finds batches that the loop takes and does not train on."""

import re
from itertools import islice

import numpy as np
import polars as pl

from looptrace.profile.evidence import EmptySteps
from looptrace.profile.loader import once_per_loader
from looptrace.read.intervals import Intervals
from looptrace.reduce.culprits import line_that_asks
from looptrace.reduce.source_lines import source_line
from looptrace.reduce.trace import LoaderTrace

_COMPARED_BATCHES, _MOST_TWINS = 256, 8
_NO_STEP = 0.05  # of a usual step
_SHORTEST_STEP_NS = 1e6
_LONG_RUN, _FEWEST_IN_AN_EPOCH = 16, 4
_COUNTS = re.compile(r"\blen\((list\(|tuple\(|\[)|\bsum\(\[?(1|len\(.*\)) for\b")
_IGNORES_BATCHES = re.compile(r"\bfor (\w+, )?_ in\b")


def empty_steps(loader: LoaderTrace) -> EmptySteps:
    steps = _steps(loader)
    if loader.is_attached:  # A step that no look fell in seems empty.
        return EmptySteps(steps.height)
    own = _usual_step(steps)
    # A loader that is built only to be counted has no real step, but its twin that trains has.
    twins = (other for other in loader.others if other.facts["title"] == loader.facts["title"])
    usual = own or next(filter(None, (_usual_step(_steps(twin)) for twin in islice(twins, _MOST_TWINS))), 0)
    if loader.beside or not (is_short := steps["step"] < _NO_STEP * usual).any():
        return EmptySteps(steps.height)
    # A progress bar or the garbage collector may lengthen one here and there.
    is_empty = is_short | (
        is_short.shift(1, fill_value=True) & is_short.shift(-1, fill_value=True) & (steps["step"] < usual / 2)
    )
    steps = steps.with_columns(is_empty=is_empty, run=is_empty.rle_id())
    is_drained = pl.col("is_empty").all().over("epoch") & (pl.len().over("epoch") >= _FEWEST_IN_AN_EPOCH)
    steps = steps.with_columns(is_drained=is_drained)
    is_long = (pl.len().over("run") >= _LONG_RUN) | pl.col("is_drained")
    empty, whole = steps.filter("is_empty"), float(steps["weight"].sum())
    in_long_runs, drained = steps.filter("is_empty", is_long), steps.filter("is_drained")
    drained_epochs = loader.epochs.filter(pl.col("epoch").is_in(drained["epoch"].implode()))
    time = Intervals.union([_time_of(in_long_runs), Intervals.of(drained_epochs)]) & loader.passes
    place = line_that_asks(loader, time if time.seconds else _time_of(empty), _time_of(steps.filter(~is_empty)))
    code = (place and source_line(loader.capture, *place)) or ""
    if not (own or _COUNTS.search(code) or _IGNORES_BATCHES.search(code)):
        return EmptySteps(steps.height)  # It may be kept for later, as by list(loader).
    first_run = in_long_runs.filter(run=0)
    return EmptySteps(
        steps=steps.height,
        share=float(empty["weight"].sum()) / whole,
        runs=empty["run"].n_unique(),
        long_runs=in_long_runs["run"].n_unique(),
        share_in_long_runs=float(in_long_runs["weight"].sum()) / whole,
        pattern=is_empty.head(_COMPARED_BATCHES).to_list(),
        seconds=loader.whole_seconds(time),
        window=_time_of(in_long_runs.filter(pl.col("run") == pl.col("run").min())).extent if time.seconds else None,
        place=place,
        drained_epochs=drained_epochs.height if 2 * drained.height > in_long_runs.height else 0,
        is_counting=bool(_COUNTS.search(code)),
        is_catching_up=first_run.height == in_long_runs.height > 0 and not first_run["is_drained"][-1],
    )


@once_per_loader
def _steps(loader: LoaderTrace) -> pl.DataFrame:
    """Its batches, each with the nanoseconds of its `step`, less any wait for a core."""
    queued = loader.of_kind("step").group_by("epoch", "batch").agg(pl.col("queued").sum())
    batches = loader.delivered.select("epoch", "batch", "weight", "wait_start", "step_start", "step_end")
    batches = batches.join(queued, on=["epoch", "batch"], how="left", maintain_order="left")
    step = pl.col("step_end") - pl.col("step_start") - pl.col("queued").fill_null(0)
    return batches.with_columns(step=step).drop_nulls("step")


def _usual_step(steps: pl.DataFrame) -> float:
    """Zero if the loop has none that are clearly real."""
    if steps.height and (usual := float(np.percentile(steps["step"], 90))) > _SHORTEST_STEP_NS:
        return usual
    # Nearly every batch may have been skipped, as in a short run that resumes late in its epoch.
    usual = float(steps["step"].rolling_median(_LONG_RUN).drop_nulls().to_numpy().max(initial=0))
    return min(usual, 5 * _SHORTEST_STEP_NS) if usual > _SHORTEST_STEP_NS else 0.0


def _time_of(batches: pl.DataFrame) -> Intervals:
    return Intervals.of(batches.select(start="wait_start", end="step_end"))

"""The names that `--faster` accepts, and the part of the workload that each stands for."""

import difflib

import polars as pl

from looptrace.analysis.evidence import LENGTH
from looptrace.analysis.intervals import Intervals, total
from looptrace.analysis.measurements import Measurements
from looptrace.analysis.replay.workload import Workload
from looptrace.errors import LooptraceError

Parts = dict[str, float]
"""Stages of the workload, and the share of each."""

_SYNONYMS = {
    **dict.fromkeys(("samples", "load", "loading", "fetch", "dataset", "source", "__getitem__"), "sample"),
    **dict.fromkeys(("start-up", "worker-startup"), "startup"),
    "hand-off": "transfer",
    "operator": "operators",
}
_OPERATOR_STAGES = ("serial operators", "pooled operators", "device stage")


def named_stages(run: Measurements, workload: Workload) -> dict[str, Parts]:
    known = {*workload.costs, *workload.once}
    loads = [stage for stage in workload.costs if stage.startswith("load")]
    loading = max(1.0, float(run.fetches.select(LENGTH.sum()).item()))
    collating = float(run.fetches.select((pl.col("end") - pl.col("collate_start")).sum()).item()) / loading
    whole = {
        "step": ["step"],
        "sampler": ["sampler"],
        "transfer": ["serialize", "receive", "pin", "feed"],
        "startup": ["spawn", "start-up", "shut-down"],
        "operators": _OPERATOR_STAGES,
    }
    stages = {name: dict.fromkeys(known.intersection(parts), 1.0) for name, parts in whole.items()}
    stages["sample"] = dict.fromkeys(loads, 1 - collating)
    stages["collate"] = dict.fromkeys(loads, collating) if collating else {}
    for name, share in operator_shares(run).items():
        stages.setdefault(name, dict.fromkeys(_OPERATOR_STAGES, share))
    transforms = {name: share * (1 - collating) for name, share in run.transform_shares.items()}
    for name, share in {**transforms, **_span_shares(run)}.items():
        stages.setdefault(name, dict.fromkeys(loads, share))
    return {name: parts for name, parts in stages.items() if parts}


def operator_shares(run: Measurements) -> dict[str, float]:
    """Of the time that operators ran, largest first."""
    runs = run.of_kind("operator", "operator_setup").drop_nulls("name")
    shares = runs.group_by("name").agg(share=LENGTH.sum()).with_columns(pl.col("share") / pl.col("share").sum())
    return dict(shares.drop_nans().sort("share", "name", descending=True).iter_rows())


def _span_shares(run: Measurements) -> dict[str, float]:
    """Of the time in fetches, the share inside each of the user's own spans."""
    spans = run.capture.spans.filter(pl.col("kind") == "span").drop_nulls("name")
    seconds = total(
        {str(name): (Intervals.of(named) & Intervals.of(run.fetches.filter(pl.col("lane") == lane))).seconds}
        for (lane, name), named in spans.join(run.fetches, on="lane", how="semi").group_by("lane", "name")
    )
    loading = float(run.fetches.select(LENGTH.sum()).item()) / 1e9
    return {name: amount / loading for name, amount in sorted(seconds.items()) if amount}


def canonical(name: str, known: list[str]) -> str:
    by_spelling = {stage.lower(): stage for stage in known}
    wanted = name.lower().removeprefix("fn.")
    if found := by_spelling.get(wanted) or by_spelling.get(_SYNONYMS.get(wanted, "")):
        return found
    close = difflib.get_close_matches(wanted, by_spelling, 1)
    hint = f"Did you mean {by_spelling[close[0]]}? " if close else ""
    raise LooptraceError(f"this run has no stage named {name!r}. {hint}Its stages are: {', '.join(known)}.")

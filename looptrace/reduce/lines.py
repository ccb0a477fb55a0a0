"""The lines that cost the time, from sampled stacks."""

import os
import re
from collections import defaultdict
from typing import Any

import polars as pl

from looptrace import words
from looptrace.format.kernel import LOCK
from looptrace.profile.chain import IN_THE_LOOP
from looptrace.profile.graph import Cut
from looptrace.profile.lines import Line, Lines, StackTime
from looptrace.read import Capture
from looptrace.read.origins import with_packages
from looptrace.reduce.remedies import remedy_for
from looptrace.reduce.source_lines import quotable_line, source_line
from looptrace.reduce.trace import LoaderTrace

_LEAST_SHARE = 0.01  # of a stage. That is too little to show, but it may be more once ranks are pooled
_MOST_A_STAGE = 10
_LOADS = r"(?i)batch|load|data|sampl|read|fetch|next|iter"
_LEAST_SHARE_TO_WATCH = 0.05

_seconds = pl.col("weight") / 1e9
_is_ready = ~pl.col("state").is_in(["blocked", "waiting-for-gil"])
_SUMS = {
    "stacks": pl.len(),
    "seconds": _seconds.sum(),
    "squares": (_seconds**2).sum(),
    "ready": (_seconds * _is_ready).sum(),
    "beside_helpers": (_seconds * (_is_ready | pl.col("blocked_on").eq_missing(LOCK))).sum(),
    "slow_count": pl.col("slow").sum(),
    "slow_seconds": (_seconds * pl.col("slow")).sum(),
}
_ALIKE = ("stage", "role", "file", "line", "function", "state", "inside", "blocked_on", "stack")

Row = dict[str, Any]


def loader_lines(loader: LoaderTrace) -> Lines:
    """Of its stacks in stages that have a cost in the simulation, each under the role or stage that holds that cost."""
    stacks, stage, in_main = loader.stacks, pl.col("stage"), pl.col("process") == loader.main.id
    has_source, is_loading = loader.model.has_role("source"), stage.is_in(["sample", "collate"])
    is_feeding = (stage == "handoff") & in_main & pl.col("is_own") & has_source
    source = pl.lit(loader.capture.spans["source"]).gather(pl.when(pl.col("span") >= 0).then("span"))
    named = source.replace_strict(loader.stage_names, default=None, return_dtype=pl.String)
    role = (
        pl.when(is_loading & bool(loader.stage_names))
        .then(named.fill_null(IN_THE_LOOP))
        .when((is_loading & in_main & has_source) | is_feeding)
        .then(pl.lit("source"))
        .when(is_loading)
        .then(pl.lit("loading"))
        .when(stage == "startup")
        .then(pl.when(in_main).then(pl.lit("setup")).otherwise(pl.lit("start-up")))
        .when((stage == "sampler") | ((stage == "step") & pl.Series(loader.recurring.holds(stacks["time"]))))
        .then(stage)
    )
    stacks = stacks.with_columns(role=role, stage=pl.when(is_feeding).then(pl.lit("sample")).otherwise(stage))
    return costliest_lines(loader.capture, stacks.drop_nulls("role"))


def costliest_lines(capture: Capture, stacks: pl.DataFrame) -> Lines:
    """`stacks` are as `staged` gives them, each with a `role`."""
    rows = stacks.group_by(_ALIKE, maintain_order=True).agg(**_SUMS).to_dicts()
    by_stage, by_role = ({key: _time(own) for key, own in _grouped(rows, name).items()} for name in ("stage", "role"))
    lines = []
    for stage, own in _grouped([row for row in rows if row["line"] is not None], "stage").items():
        places = sorted(_grouped(own, "file", "line").values(), key=lambda rows: -_time(rows).seconds)
        least = _LEAST_SHARE * by_stage[stage].seconds
        lines += [_line(capture, rows) for rows in places[:_MOST_A_STAGE] if _time(rows).seconds >= least]
    return Lines(lines=lines, by_stage=by_stage, by_role=by_role)


def _grouped(rows: list[Row], *names: str) -> dict[Any, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[tuple(row[name] for name in names) if len(names) > 1 else row[names[0]]].append(row)
    return groups


def _time(rows: list[Row]) -> StackTime:
    return StackTime(*(sum(row[name] for row in rows) for name in _SUMS))


def _commonest(rows: list[Row], name: str) -> Any:
    seconds = {value: sum(row["seconds"] for row in own) for value, own in _grouped(rows, name).items()}
    return max(seconds, key=lambda value: (seconds[value], str(value or "")))


def _line(capture: Capture, rows: list[Row]) -> Line:
    stage, file, line, state = rows[0]["stage"], rows[0]["file"], rows[0]["line"], _commonest(rows, "state")
    typical = [row for row in rows if row["state"] == state]
    blocked_on = _commonest(typical, "blocked_on") if state == "blocked" else None
    frames = capture.frames.filter(stack=_commonest(typical, "stack")).select("file", "line", "function").rows()
    depth = next((depth for depth, frame in enumerate(frames) if frame[:2] == (file, line)), len(frames))
    beneath = [f"{path} {function}" for path, _, function in frames[depth + 1 :]]
    return Line(
        stage=stage,
        file=file,
        line=line,
        function=min((row["function"] for row in rows), key=lambda name: ("<" in name, name)),  # not its comprehension
        state=state,
        inside=_commonest(rows, "inside"),
        blocked_on=blocked_on,
        source=quotable_line(capture, file, line),
        advice=remedy_for(stage, state, source_line(capture, file, line), beneath, blocked_on),
        by_role={role: _time(own) for role, own in _grouped(rows, "role").items()},
    )


def feeding_in_the_step(loader: LoaderTrace) -> Cut:
    """For a loader that the script feeds by hand: the part of the step spent on the way to the call that feeds it."""
    if not (notes := loader.noted("fed-by-hand")):
        return Cut("step", 0.0, 0.0)
    is_feeding = pl.any_horizontal(
        (pl.col("file") == note["file"])
        & (pl.col("first_line") == note["first_line"])
        & pl.col("line").is_between(note["from_line"], note["line"])
        for note in notes
    )
    stacks = loader.stacks.filter(stage="step")
    feeding = stacks.filter(pl.col("stack").is_in(loader.capture.frames.filter(is_feeding)["stack"].implode()))
    part, whole = (StackTime(*each.select(**_SUMS).row(0)) for each in (feeding, stacks))
    return part.cut_from(whole, "step")


def what_to_watch(capture: Capture) -> str | None:
    """For a run with no loader: the outermost function of the user's that sounds like one, and took the most time."""
    own = with_packages(capture.frames).filter(pl.col("package").is_null(), ~pl.col("function").str.contains("<"))
    first = own.filter(pl.col("function").str.contains(_LOADS)).sort("depth").unique("stack", keep="first")
    stacks = capture.stacks.join(first, on="stack").group_by("file", "function").agg(pl.col("weight").sum())
    if stacks.is_empty():
        return None
    file, function, weight = stacks.sort("weight", "function").row(-1)
    if weight < _LEAST_SHARE_TO_WATCH * capture.duration:
        return None
    name = re.sub(r"\.__(next|iter|call)__$", "", function)
    return (
        f"{function} in {os.path.basename(file)} took about {words.duration(weight / 1e9)}. If it loads your batches, "
        f"run again with --watch {name}."
    )

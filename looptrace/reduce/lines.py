"""The lines that cost the time, from sampled stacks."""

import os
import re
from collections.abc import Iterator

import polars as pl

from looptrace import words
from looptrace.packages import short_place
from looptrace.profile.chain import IN_THE_LOOP
from looptrace.profile.graph import Cut
from looptrace.profile.lines import Line, Lines, StackTime
from looptrace.read import Capture
from looptrace.read.origins import Frame, with_packages
from looptrace.read.streams import runs_on_threads
from looptrace.reduce.advice import Advisor
from looptrace.reduce.calls import LOADING, SUMS, Call, calls_of, commonest, grouped, seconds, time_by
from looptrace.reduce.handed_on import THREAD, charged_to_the_work
from looptrace.reduce.inside_libraries import descended, described, is_a_transform
from looptrace.reduce.source_lines import quotable_line, source_line
from looptrace.reduce.trace import LoaderTrace

_LEAST_SHARE = 0.01  # of a stage. That is too little to show, but it may be more once ranks are pooled
_MOST_A_STAGE = 10
_LOADS = r"(?i)batch|load|data|sampl|read|fetch|next|iter"
_LEAST_SHARE_TO_WATCH = 0.05
_ITERATES = re.compile(r"\bfor\b.+\bin\b|\b(next|iter)\(")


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
    calls = list(_past_the_loops_line(loader, charged_to_the_work(loader, stacks.drop_nulls("role"))))
    if runs_on_threads(loader.stream):  # Their work counts as the fetches' own CPU time, so it must here too.
        calls = [x._replace(time=x.time._replace(ready=x.time.beside_helpers)) if x.runs_on else x for x in calls]
    return _table(loader.capture, calls, Advisor(loader, calls))


def costliest_lines(capture: Capture, stacks: pl.DataFrame) -> Lines:
    """`stacks` are as `staged` gives them, each with a `role`."""
    return _table(capture, calls_of(capture, stacks), None)


def _past_the_loops_line(loader: LoaderTrace, calls: list[Call]) -> Iterator[Call]:
    """`for batch in loader` is above all of a loader's work, so that work goes to a library's line or to none."""
    steps = loader.stacks.filter(stage="step").select("stack", "weight")
    seen = steps.join(loader.capture.frames, on="stack").group_by("depth", "file", "function").agg(pl.sum("weight"))
    of_the_loop = set(seen.filter(pl.col("weight") * 2 > steps["weight"].sum()).drop("weight").rows())
    for call in calls:
        if call.stage in LOADING and call.lead is not None and not call.frame.package:
            file, line, function, *_ = call.frame
            machinery = [depth for depth, each in enumerate(call.frames) if each.is_machinery]
            is_above = machinery[0] > call.lead if machinery else (call.lead, file, function) in of_the_loop
            if is_above and _ITERATES.search(source_line(loader.capture, file, line) or "next("):
                depths = (depth for depth, each in enumerate(call.beneath, call.lead + 1) if each.is_a_librarys_work)
                call = call._replace(lead=next(depths, None))
        yield call


def _table(capture: Capture, calls: list[Call], advisor: Advisor | None) -> Lines:
    lines = []
    for stage, own in grouped(calls, lambda call: call.stage).items():
        whole, led = seconds(own), [call for call in own if call.lead is not None]
        if stage in LOADING:
            theirs = descended([call for call in led if call.frame.package], whole)
            led = [*(call for call in led if not call.frame.package), *theirs]
        costliest = list(grouped(led, _place).values())[:_MOST_A_STAGE]
        lines += [(_line(capture, here), here) for here in costliest if seconds(here) >= _LEAST_SHARE * whole]
    return Lines(
        lines=advisor.advised(lines) if advisor else [line for line, _ in lines],
        by_stage=time_by(calls, lambda call: call.stage),
        by_role=time_by(calls, lambda call: call.role),
        on_other_threads=seconds(call for call in calls if call.runs_on == THREAD and call.is_ready),
    )


def _place(call: Call) -> tuple[str, int | str]:
    return call.frame.file, call.frame.owner if is_a_transform(call.frame) else call.frame.line


def _line(capture: Capture, calls: list[Call]) -> Line:
    def place(frame: Frame) -> str:
        return short_place(frame.file, frame.line, capture.libraries)

    stage, state = calls[0].stage, commonest(calls, lambda call: call.state)
    file, line = commonest(calls, lambda call: call.frame[:2])
    blocked = [call for call in calls if call.state == state == "blocked"]
    if stage in LOADING:
        inside, detail = described(calls, lambda frame: quotable_line(capture, frame.file, frame.line), place)
    else:
        detail = (inside := commonest(calls, lambda call: call.inside)) and f"in {inside}"
    functions = {call.frame.function for call in calls if call.frame.line == line}
    return Line(
        stage=stage,
        file=file,
        line=line,
        short_place=short_place(file, line, capture.libraries),
        function=min(functions, key=lambda name: ("<" in name, name)),  # not its comprehension
        state=state,
        inside=inside,
        detail=detail,
        blocked_on=commonest(blocked, lambda call: call.blocked_on) if blocked else None,
        source=quotable_line(capture, file, line),
        edit_at=None if calls[0].frame.package else place(calls[0].frame),
        by_role=time_by(calls, lambda call: call.role),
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
    part, whole = (StackTime(*each.select(**SUMS).row(0)) for each in (feeding, stacks))
    return part.cut_from(whole, "step")


def what_to_watch(capture: Capture) -> str | None:
    """For a run with no loader: the outermost function of the user's that sounds like one, and took the most time."""
    frames = with_packages(capture.frames, capture.libraries)
    own = frames.filter(pl.col("package").is_null(), ~pl.col("function").str.contains("<"))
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

"""Reduces a rank's tables to its profile, and a launch's ranks to the launch's."""

import functools
from collections import defaultdict

import numpy as np
import polars as pl

from looptrace.profile.job import AFTER, CHECKING, START_UP, Budget, LaunchProfile, RankProfile
from looptrace.profile.loader import LoaderProfile
from looptrace.profile.workload import Steps
from looptrace.read import Capture, Recording
from looptrace.read.dialect import dialect_of
from looptrace.read.intervals import Intervals, charge
from looptrace.read.stack_stages import staged
from looptrace.reduce.device import starved
from looptrace.reduce.endings import unfinished_wait
from looptrace.reduce.lines import costliest_lines, what_to_watch
from looptrace.reduce.loader import profile_loader
from looptrace.reduce.steps import sample_loop
from looptrace.reduce.trace import LoaderTrace

MOST_RECORDS = 700_000
"""How much of a rank is read in detail, in the measure of `Survey.records`. That takes about 400 MB."""

_TRAINING, _VALIDATION, _OTHER = "training", "validation", "other loaders"
_BETWEEN, _UNFINISHED, _PAST_THE_BUDGET = (
    "between epochs",
    "a wait that never ended",
    "outside loaders, past the budget",
)
# The topics whose notes say what could not be recorded, each with the fields that are kept.
_COVERAGE = {
    "probe-failed": ("observes", "error"),
    "watching": ("name",),
    "unwatchable": ("name",),
    "watchable": ("names",),
    "no-stacks": ("reason",),
    "unseen": ("reason",),
    "debugger": (),
    "thinned": (),
}
_MOST_NOTES, _CPU_POINTS = 200, 64


def loader_traces(capture: Capture) -> list[LoaderTrace]:
    """Of the loaders that were used in the ranks that were read. One that was only built has nothing to show."""
    used = {*capture.epochs["loader"], *capture.spans.filter(kind="fetch")["loader"].unique()}
    unshown: list[int] = []
    stacks = functools.cache(lambda: staged(capture, unshown))
    traces: list[LoaderTrace] = []
    for loader in capture.loaders:
        if loader.id in used or (loader.facts.get("loads_for_all") and loader.rank in capture.ranks):
            reader = dialect_of(loader.kind)
            traces.append((reader if issubclass(reader, LoaderTrace) else LoaderTrace)(capture, loader, stacks))
    unshown += [trace.id for trace in traces if any(map(trace.is_covered_by, traces))]
    traces = [trace for trace in traces if trace.id not in unshown]
    stacks.cache_clear()
    for trace in traces:
        trace.others = [other for other in traces if other is not trace]
    return traces


def profile_rank(recording: Recording, capture: Capture) -> RankProfile:
    """`capture` holds one of the recording's ranks."""
    traces, sources = loader_traces(capture), recording.sources_of(capture.ranks)
    profiles = {trace: profile_loader(trace) for trace in traces}
    main = _main_loaders(traces)
    counted = Intervals.between([])
    for trace in sorted(main, key=lambda trace: -trace.whole_passes.seconds):
        lost = starved(trace)
        profiles[trace].lost_alone = profiles[trace].lost_seconds * (lost - counted).seconds / (lost.seconds or 1)
        counted = Intervals.union([counted, lost])
    stacks = (traces[0].run_stacks() if traces else staged(capture)).filter(stage="setup").with_columns(role="stage")
    read = int(capture.batches["delivered"].sum())
    return RankProfile(
        rank=capture.ranks[0],
        identity=(traces[0].main.host, traces[0].main.pid, traces[0].record.key) if traces else None,
        loaders=list(profiles.values()),
        loops=_sample_loops(profiles),
        main_loaders=[trace.name for trace in main],
        parts=_time_parts(capture, main) if main else {},
        outside_loaders=costliest_lines(capture, stacks),
        what_to_watch=None if traces else what_to_watch(capture),
        runs_under_a_framework=bool(capture.frames["file"].str.contains(r"-packages/(ray|submitit)/").any()),
        detailed_batches=int(capture.batches["detailed"].sum()),
        records=sum(source.survey.records for source in sources),
        examined=read / max(read, int(capture.epochs["batches"].sum())) if capture.is_sampled and read else 1.0,
    )


def profile_launch(recording: Recording, ranks: list[RankProfile]) -> LaunchProfile:
    """`recording` holds one launch."""
    processes, budget = recording.roster.processes, recording.budget
    notes = [note for file in recording.files for note in file.notes]
    coverage = ({name: x[name] for name in ("topic", *_COVERAGE[x["topic"]])} for x in notes if x["topic"] in _COVERAGE)
    sizes = {(x["rank"], x.get("world_size") or 1) for x in notes if x["topic"] in ("rank", "loader")}
    shown = {loader.key for rank in ranks for loader in rank.loaders}
    return LaunchProfile(
        launch=recording.launches[0].facts,
        ranks=ranks,
        problems=recording.problems,
        is_damaged=recording.is_damaged,
        duration=recording.duration,
        budget=Budget(budget.size, budget.thinned_at, budget.spent_at),
        late_loaders=[totals for key, totals in budget.totals.items() if key not in shown],
        loader_count=len(recording.roster.loaders),
        notes=[
            *list({repr(note): note for note in coverage}.values())[:_MOST_NOTES],
            *({"topic": "rank", "rank": rank, "world_size": size} for rank, size in sorted(sizes)),
        ],
        gauges=sorted(recording.readings["gauge"].unique()),
        sees_queueing=all(process.sees_queueing for process in processes),
        cpu_use=_cpu_use(recording.readings),
    )


def _cpu_use(readings: pl.DataFrame) -> list[tuple[int, int]]:
    used = readings.filter(gauge="cpu").select("time", pl.col("value").diff().over("process").fill_null(0).cum_sum())
    return used[np.unique(np.linspace(0, used.height - 1, min(used.height, _CPU_POINTS)).astype(int))].rows()


def _sample_loops(profiles: dict[LoaderTrace, LoaderProfile]) -> list[Steps]:
    """Also gives each loader its `costs`. Those that never ran at the same time are simulated apart."""
    groups: list[list[LoaderTrace]] = []
    for trace in (trace for trace, profile in profiles.items() if not profile.why_unpredictable):
        beside = [group for group in groups if _overlap(Intervals.union(x.in_epochs for x in group), trace.in_epochs)]
        groups = [*(group for group in groups if group not in beside), [*(x for group in beside for x in group), trace]]
    loops = []
    for number, group in enumerate(groups):
        by_lane = defaultdict(list)
        for trace in sorted(group, key=lambda trace: trace.id):
            by_lane[trace.lane].append(trace)
        for traces in by_lane.values():
            try:
                steps, costs = sample_loop(traces, number)
            except Exception as error:  # The counts and the other loaders must not be lost to a fault in this.
                for trace in traces:
                    profiles[trace].fault = repr(error)
                continue
            loops.append(steps)
            for trace, own in zip(traces, costs, strict=True):
                profiles[trace].costs = own
    return loops


def _overlap(first: Intervals, second: Intervals) -> bool:
    return (first & second).seconds > 0.1 * min(first.seconds, second.seconds)


def _main_loaders(traces: list[LoaderTrace]) -> list[LoaderTrace]:
    """Those of the process that has the longest-running one."""
    used = [trace for trace in traces if trace.whole_passes.seconds]
    longest = max(used, key=lambda trace: trace.whole_passes.seconds, default=None)
    return [trace for trace in used if longest and trace.main is longest.main]


def _purposes(loaders: list[LoaderTrace]) -> dict[LoaderTrace, str]:
    """Training is whatever took longest and is not known to be validation, with those that feed its steps."""
    main = max(loaders, key=lambda loader: (not loader.is_evaluation, loader.whole_passes.seconds))
    found = {}
    for loader in loaders:
        trains = loader.facts["title"] == main.facts["title"] and loader.facts["line"] == main.facts["line"]
        trains = trains or (loader.whole_passes & main.whole_passes).seconds > loader.whole_passes.seconds / 2
        found[loader] = _VALIDATION if loader.is_evaluation else _TRAINING if trains else _OTHER
    return found


def _time_parts(capture: Capture, loaders: list[LoaderTrace]) -> dict[str, float]:
    purposes, end = _purposes(loaders), min(capture.duration, capture.budget.spent_at or capture.duration)
    first, last = Intervals.union(loader.whole_passes for loader in loaders).extent
    validation_first = sorted(loaders, key=lambda loader: purposes[loader] != _VALIDATION)
    layers = [Intervals.between(loaders[0].main.checking, CHECKING)]
    layers += [loader.whole_passes.charged_to(purposes[loader]) for loader in validation_first]
    layers += [unfinished_wait(loader).charged_to(_UNFINISHED) for loader in loaders]
    layers += [Intervals.between([(0, first)], START_UP), Intervals.between([(first, last)], _BETWEEN)]
    parts = dict.fromkeys((START_UP, _TRAINING, _VALIDATION, _OTHER, _BETWEEN, _UNFINISHED, AFTER, CHECKING), 0.0)
    parts |= charge(Intervals.between([(0, end)]), layers, AFTER)
    # Past the budget only each loader's totals are known. Those of loaders that feed the same steps overlap.
    rest = (capture.duration - end) / 1e9
    for purpose in (_VALIDATION, _TRAINING, _OTHER):
        own = (capture.budget.totals.get(loader.record.key) for loader in loaders if purposes[loader] == purpose)
        totals = [each.elapsed / 1e9 for each in own if each]
        seconds = min(rest, max(totals, default=0) if purpose == _TRAINING else sum(totals))
        parts[purpose], rest = parts[purpose] + seconds, rest - seconds
    return parts | {_PAST_THE_BUDGET: rest}

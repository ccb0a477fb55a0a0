"""Divides a sample's loading time among the stages of its stream."""

from looptrace.format import StageTally
from looptrace.profile.evidence import Time
from looptrace.profile.loader import once_per_loader
from looptrace.profile.streams import StreamStage
from looptrace.read.streams import Spent, StageTotals, on_threads
from looptrace.reduce.read_ahead import works_in_bursts
from looptrace.reduce.trace import LoaderTrace

_IN_FETCH, _ON_THREADS = StageTally.IN_FETCH, StageTally.ON_THREADS


@once_per_loader
def has_bursts(loader: LoaderTrace) -> bool:
    """A buffer that reads ahead has its own model, in which the work is spread evenly."""
    return bool(loader.facts.get("stream")) and not loader.read_ahead and works_in_bursts(loader.fetches)


def stream_stages(loader: LoaderTrace) -> list[StreamStage]:
    stages, loading = loader.stream, loader.whole_time(loader.of_kind("fetch"))
    if not (stages and loading.seconds):
        return []
    own, ending = _own_times(stages, loading), loader.whole_time(loader.stream_ends)
    if (at_the_end := _holder_of(ending, own)) is not None:
        spent = ending.cpu, ending.queued, ending.blocked
        own[at_the_end] = Spent(*(max(0.0, each - less) for each, less in zip(own[at_the_end], spent, strict=True)))
    loading = Time(*(each - less for each, less in zip(loading, ending, strict=True)))
    # Once the capture's budget is spent, the stages' totals go on growing and the fetches' do not.
    in_stages = Spent(*map(sum, zip(*own.values(), strict=True)))
    whole = max(loading.seconds, sum(in_stages) / max(1 - loader.collate_share, 1e-9))
    growth = whole / loading.seconds
    cpu, blocked = max(loading.cpu * growth, in_stages.cpu), max(loading.blocked * growth, in_stages.blocked)
    consumers = {each: place for place, stage in enumerate(stages) for each in _inputs(stage)}
    return [
        StreamStage(
            **{name: stage.about[name] for name in ("name", "role", "function", "advice")},
            place=stage.place,
            share=_ratio(sum(own[stage]), whole),
            cpu_share=_ratio(own[stage].cpu, cpu),
            blocked_share=_ratio(own[stage].blocked, blocked),
            elements_in=_elements_in(stage),
            elements_out=stage.words[StageTally.ELEMENTS],
            feeds=consumers.get(stage),
            is_one_off=stage.is_one_off and stage is not at_the_end,
            holds_the_end=stage is at_the_end,
            is_on_threads=stage.about["has_pool"] or stage.words[_ON_THREADS] > 0,
        )
        for stage in stages
    ]


def _holder_of(ending: Time, own: dict[StageTotals, Spent]) -> StageTotals | None:
    """The stage in which the stream's end is spent. None if that lies outside them all, in the user's own code."""
    holders = (stage for stage in own if ending.spans and sum(own[stage]) > 0.8 * ending.seconds)
    holders = (stage for stage in holders if stage.longest_calls > 0.8 * ending.mean)
    return max(holders, key=lambda stage: stage.longest_calls, default=None)


def _ratio(part: float, whole: float) -> float:
    return min(1.0, part / whole) if whole > 0 else 0.0


def _inputs(stage: StageTotals) -> list[StageTotals]:
    return [each for each in stage.called.values() if not each.about["is_inner"]]


def _elements_in(stage: StageTotals) -> int | None:
    inputs = [stage] if stage.about["is_inner"] else _inputs(stage)
    return sum(each.words[StageTally.ELEMENTS] for each in inputs) if inputs else None


def _own_times(stages: list[StageTotals], loading: Time) -> dict[StageTotals, Spent]:
    """Each stage's part of the fetches' time. A wait for other threads goes to the stages that they were running.

    Their time off the CPU may be spent waiting for each other's GIL, so their CPU time explains the wait first. Then
    come their waits for a core, then the time for which they were in a stage and none was running. What is left is
    the waiting stage's own.
    """
    waiters = [stage for stage in stages if stage.waits_for_threads]
    waited = by_stages = sum(stage.spent(_IN_FETCH).blocked for stage in waiters)
    called = {each for stage in stages for each in stage.called.values()}
    if any(stage.is_handed_on and stage not in called for stage in stages):  # the user's own thread runs the stream
        waited += max(0.0, loading.seconds - sum(sum(stage.spent(_IN_FETCH)) for stage in stages))
    threads = on_threads(stages)
    blocking = {stage: stage.spent(_ON_THREADS).blocked for stage in stages if stage not in waiters}
    cpu = min(waited, threads.cpu)
    # Several threads can queue at once, so their sum is too much. The fetches were given only what fitted into each.
    given = max(0.0, loading.queued - sum(stage.spent(_IN_FETCH).queued for stage in stages))
    queued = min(waited - cpu, threads.queued, given)
    helped = sum(stage.words[StageTally.HELPED] / 1e9 - stage.spent(_ON_THREADS).cpu for stage in stages)
    blocked = max(0.0, min(waited - cpu - queued, sum(blocking.values()), helped - queued))
    left = min(waited - cpu - queued - blocked, by_stages)
    # Threads that run no stage, as in a pool that decodes, show only in the CPU time that fetches were given for them.
    left_running = min(left, max(0.0, loading.cpu - cpu - sum(stage.spent(_IN_FETCH).cpu for stage in stages)))

    def own(stage: StageTotals) -> Spent:
        handing = sum(each.spent(StageTally.BETWEEN).cpu for each in stage.called.values())
        here, running = stage.spent(_IN_FETCH), _ratio(stage.spent(_ON_THREADS).cpu + handing, threads.cpu)
        here = here._replace(cpu=here.cpu + cpu * running, queued=here.queued + queued * running)
        if stage in waiters:
            part = _ratio(here.blocked, by_stages)
            return here._replace(cpu=here.cpu + part * left_running, blocked=part * (left - left_running))
        return here._replace(blocked=here.blocked + blocked * _ratio(blocking[stage], sum(blocking.values())))

    return {stage: own(stage) for stage in stages}

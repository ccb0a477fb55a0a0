"""Gives each phase of a run its own cause, by replaying that stretch alone."""

from looptrace import words
from looptrace.analysis.changes import Change
from looptrace.analysis.finding import Finding
from looptrace.analysis.levers import best_lever
from looptrace.analysis.phases import Phase, phases_of
from looptrace.analysis.simulate import Replay
from looptrace.analysis.verdict.choice import BY_ROLE, IN_WORDS
from looptrace.model.intervals import Intervals
from looptrace.model.trace import LoaderTrace

_KEEPS_UP = 0.25
_ADVICE = {
    "too-few-workers": "Loading is slower there. More workers would cover it, or find what differs about that data.",
    "slow-sampler": "The sampler is slow there.",
    "cpu-saturated": "Loading needs more cores there than it has.",
}


def phase_causes(loader: LoaderTrace, replay: Replay | None) -> list[tuple[Phase, str]]:
    """Empty unless they differ in what limits them."""
    found = [(phase, _cause(loader, replay, phase)) for phase in phases_of(loader)]
    return found if len({cause for _, cause in found}) > 1 else []


def _cause(loader: LoaderTrace, replay: Replay | None, phase: Phase) -> str:
    if phase.wait_fraction < _KEEPS_UP:
        return "consumer-bound"
    lever = None
    if replay:
        # A phase past the budget has no batches of its own, so the recorded ones take its costs.
        during = loader.steady if phase.typical else Intervals.between([(phase.start, phase.end)])
        lever = best_lever(Replay(replay.loaders, during), loader, Change(typical=phase.typical), is_a_phase=True)
    cause = lever.cause if lever else BY_ROLE.get(phase.largest_wait, "unknown")
    return IN_WORDS[cause](loader, None).id if cause in ("cpu-saturated", "operators") else cause


def slow_phase(loader: LoaderTrace, causes: list[tuple[Phase, str]], overall: str) -> Finding | None:
    slow = [pair for pair in causes if pair[1] != "consumer-bound"]
    if not slow:
        return None
    # Where the loader is the limit all along, the phase that has another cause is the news.
    is_mixed = len(slow) == len(causes) or len({cause for _, cause in slow}) > 1
    phase, cause = max(slow, key=lambda pair: (is_mixed and pair[1] != overall, pair[0].waited))
    rest = [other for other, _ in causes if other is not phase]
    elsewhere = sum(other.waited for other in rest) / sum(other.seconds for other in rest)
    since, until = words.duration(phase.start / 1e9), words.duration(phase.end / 1e9)
    return Finding(
        "slow-phase",
        f"From {since} to {until} the loop waited {words.percent(phase.wait_fraction)} of the time, against "
        f"{words.percent(elsewhere)} in the rest, and the cause there is {cause}."
        + words.when(phase.typical, " That is past the budget, so it rests on a sample of the batches."),
        _ADVICE.get(cause, "Look at what the job does differently there.")
        + words.when(phase.typical, " A larger --budget records it in full."),
        {"cause": cause, "wait_fraction": phase.wait_fraction, "wait_fraction_elsewhere": elsewhere},
        phase.waited,
        None if phase.typical else (phase.start, phase.end),
        reason=f"the loader falls behind from {since} to {until}, and keeps up otherwise",
    )

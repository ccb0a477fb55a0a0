"""One stretch of the run is limited by something that the rest is not."""

from looptrace import words
from looptrace.findings.choice import choose
from looptrace.findings.finding import Case, Finding
from looptrace.findings.phases import judged_phases

ORDER = 6


def find(case: Case) -> Finding | None:
    if not case.loader.phases or (overall := choose(case).id) == "waiting-for-peer":
        return None
    phases = judged_phases(case)
    if not (slow := [each for each in phases if each.cause != "consumer-bound"]):
        return None
    # Where the loader is the limit all along, the phase that has another cause is the news.
    is_mixed = len(slow) == len(phases) or len({each.cause for each in slow}) > 1
    phase, cause, advice = max(slow, key=lambda each: (is_mixed and each.cause != overall, each.phase.waited))
    rest = [each.phase for each in phases if each.phase is not phase]
    elsewhere = sum(other.waited for other in rest) / sum(other.seconds for other in rest)
    since, until = (words.duration((time + case.loader.shift) / 1e9) for time in (phase.start, phase.end))
    return Finding(
        "slow-phase",
        f"From {since} to {until} the loop waited {words.percent(phase.wait_fraction)} of the time, against "
        f"{words.percent(elsewhere)} in the rest, and the cause there is {cause}."
        + words.when(phase.typical, " That is past the budget, so it rests on a sample of the batches."),
        advice + words.when(phase.typical, " A larger --budget records it in full."),
        {"cause": cause, "wait_fraction": phase.wait_fraction, "wait_fraction_elsewhere": elsewhere},
        phase.waited,
        None if phase.typical else (phase.start, phase.end),
        advice_is="no change",
    )

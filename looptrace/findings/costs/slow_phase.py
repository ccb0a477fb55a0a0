"""One stretch of the run is slower than the rest, and waits for something that the rest does not."""

from looptrace import words
from looptrace.findings.choice import choose
from looptrace.findings.costs import wasted_loading
from looptrace.findings.costs._page_cache import slowed_by_the_disk
from looptrace.findings.finding import Case, Finding
from looptrace.findings.phases import judged_phases

ORDER = 6


def find(case: Case) -> Finding | None:
    if on_disk := slowed_by_the_disk(case.loader):
        return on_disk
    if not case.loader.phases or choose(case).id == "waiting-for-peer":
        return None
    phases = judged_phases(case)
    if not (slow := [each for each in phases if each.cause != "consumer-bound"]):
        return None
    # A phase stands out by what the loop waits for, so it may as well be the fast part of the run.
    usual = sum(each.phase.waited for each in phases) / sum(each.phase.seconds for each in phases)
    if not (slow := [each for each in slow if each.phase.wait_fraction > usual]):
        return None
    phase, cause, advice = max(slow, key=lambda each: each.phase.waited)
    if wasted_loading.has_no_steps(case.loader, phase):
        return None
    rest = [each.phase for each in phases if each.phase is not phase]
    elsewhere = sum(other.waited for other in rest) / sum(other.seconds for other in rest)
    since, until = (words.duration((time + case.loader.shift) / 1e9) for time in (phase.start, phase.end))
    return Finding(
        "slow-phase",
        f"From {since} to {until} the loop waited {words.percent(phase.wait_fraction)} of the time, against "
        f"{words.percent(elsewhere)} in the rest, and the cause there is {cause}."
        + words.when(phase.typical, " The disk budget was spent by then, so this rests on a sample of the batches."),
        advice + words.when(phase.typical, " A larger --budget records it in full."),
        {"cause": cause, "wait_fraction": phase.wait_fraction, "wait_fraction_elsewhere": elsewhere},
        phase.waited,
        None if phase.typical else (phase.start, phase.end),
        advice_is="no change",
    )

"""Gives each phase of a run its own cause, by simulating that stretch alone."""

from typing import NamedTuple

from looptrace.findings.catalogue import causes
from looptrace.findings.cause import FRICTION, Cause
from looptrace.findings.choice import best_by_measurement, best_by_simulation
from looptrace.findings.finding import Case
from looptrace.profile.evidence import Phase
from looptrace.profile.loader import once_per_loader
from looptrace.simulate.changes import Change


class JudgedPhase(NamedTuple):
    phase: Phase
    cause: str
    advice: str


@once_per_loader
def judged_phases(case: Case) -> list[JudgedPhase]:
    """Empty unless they differ in what limits them."""
    found = [_judged(case, phase) for phase in case.loader.phases]
    return found if len({each.cause for each in found}) > 1 else []


def _judged(case: Case, phase: Phase) -> JudgedPhase:
    if phase.wait_fraction < FRICTION:
        return JudgedPhase(phase, "consumer-bound", "")
    alone = Case(case.loader, case.trusted and case.trusted.during(case.loader, phase), Change(typical=phase.typical))
    candidates = [cause(alone) for cause in causes()]
    best = best_by_simulation(alone, candidates)
    if not best and phase.largest_wait != "loading":  # The evidence on why loading is slow is of the whole run.
        best = best_by_measurement(candidates, phase.largest_wait, phase.wait_fraction)
    if not best:
        return JudgedPhase(phase, "unknown", Cause.advice_for_a_phase)
    return JudgedPhase(phase, type(best.cause)(case).describe().id, best.cause.advice_for_a_phase)

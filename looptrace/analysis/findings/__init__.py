"""Small rules, each with its evidence. To add one, write a function of a Case and list it in its module's RULES."""

from looptrace.analysis import gaps
from looptrace.analysis.findings import failures, hazards, ranks, waste
from looptrace.analysis.findings.causes import find_cause, lesser_causes
from looptrace.analysis.findings.finding import Case, Finding, unknown

__all__ = ["Case", "Finding", "diagnose"]

RULES = (*failures.RULES, *hazards.RULES, *waste.RULES)


def diagnose(cases: list[Case]) -> list[list[Finding]]:
    """Each loader's findings, with its cause first."""
    sound = [case for case in cases if not case.gap]
    causes = [(case, ranks.waiting_for_peer(case, sound) or find_cause(case)) for case in sound]
    findings = {
        case: [
            cause,
            *filter(None, [ranks.slow_rank(case, causes), *(rule(case) for rule in RULES)]),
            *lesser_causes(case, cause),
        ]
        for case, cause in causes
    }
    return [_despite(case.gap, case) if case.gap else findings[case] for case in cases]


def _despite(gap: gaps.Gap, case: Case) -> list[Finding]:
    """A job that was only paused has whole records, which still show what went wrong in it."""
    rules = () if gaps.in_records(case.run) else (*failures.RULES, *hazards.RULES)
    return [unknown(*gap), *filter(None, (rule(case) for rule in rules))]

"""Small rules, each with its evidence. To add one, write a function of a Case and list it in its module's RULES."""

from looptrace.analysis.findings import failures, hazards, ranks, waste
from looptrace.analysis.findings.causes import find_cause, lesser_causes
from looptrace.analysis.findings.finding import Case, Finding

__all__ = ["Case", "Finding", "diagnose"]

RULES = (*failures.RULES, *hazards.RULES, *waste.RULES)


def diagnose(cases: list[Case]) -> list[list[Finding]]:
    """Each loader's findings, with its cause first."""
    causes = [(case, ranks.waiting_for_peer(case, cases) or find_cause(case)) for case in cases]
    return [
        [
            cause,
            *filter(None, [ranks.slow_rank(case, causes), *(rule(case) for rule in RULES)]),
            *lesser_causes(case, cause),
        ]
        for case, cause in causes
    ]

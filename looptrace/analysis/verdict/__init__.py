"""The best lever, in words."""

from looptrace.analysis.verdict.choice import as_its_phases_show, find_cause, headline, lesser_causes

__all__ = ["as_its_phases_show", "find_cause", "headline", "lesser_causes"]

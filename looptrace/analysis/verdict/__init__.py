"""The best lever, in words."""

from looptrace.analysis.verdict.choice import find_cause, headline, lesser_causes

__all__ = ["find_cause", "headline", "lesser_causes"]

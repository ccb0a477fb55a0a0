"""From tables to answers: where the time went, why, and what other settings would do."""

from looptrace.analysis.summary import summarize

__all__ = ["summarize"]

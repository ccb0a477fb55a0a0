"""Faults that hold whatever the speed. To add one, write a function of a loader and list it in its module's RULES."""

from looptrace.analysis.hazards import dataset, loop, memory

RULES = (*dataset.RULES, *loop.RULES, *memory.RULES)

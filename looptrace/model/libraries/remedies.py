"""What helps, by what is beneath a costly line. To add an entry, first show that it helps: benchmarks/remedies.py."""

import re
from typing import NamedTuple

_LOADING = ("sample", "collate")


class Remedy(NamedTuple):
    name: str
    sign: str
    """A pattern for the evidence, which has a line for each of: `state: `, `source: `, `blocked on: ` and, for each
    frame beneath the user's, `in: FILE FUNCTION`."""
    advice: str


# The first that matches is given, so the more particular come first.
REMEDIES = (
    Remedy(
        "garbage collection",
        r"^state: gc",
        "Do not call gc.collect() for each sample. If nothing does, call gc.freeze() once the data is loaded.",
    ),
    Remedy(
        "a pandas row",
        r"^in: .*/pandas/core/indexing\.py",
        "Take the columns out as NumPy arrays once, in __init__, and index those.",
    ),
)


def remedy_for(stage: str, state: str, source: str | None, beneath: list[str], blocked_on: str | None) -> str | None:
    if stage not in _LOADING:
        return None
    facts = [f"state: {state}", f"source: {source or ''}", f"blocked on: {blocked_on or ''}"]
    evidence = "\n".join([*facts, *(f"in: {frame}" for frame in beneath)])
    return next((remedy.advice for remedy in REMEDIES if re.search(remedy.sign, evidence, re.MULTILINE)), None)

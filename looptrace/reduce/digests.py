"""What the launcher saw of a loader after the budget was spent, when its batches had no records of their own."""

from typing import NamedTuple

import numpy as np

from looptrace.profile.graph import Work
from looptrace.reduce.trace import LoaderTrace

_ROLES = {"fetch": "loading", "sampler": "sampler", "step": "step"}


class Stretch(NamedTuple):
    start: int
    end: int
    wait_fraction: float
    work: dict[str, Work]
    """By role, for one batch."""


def late_stretches(loader: LoaderTrace) -> list[Stretch]:
    stretches = []
    parts = max(stage.parts for stage in loader.model.graph if stage.runs_on != "pool")
    for note in loader.capture.budget.digests:
        kinds, shift = note["kinds"], loader.main.shift
        if note["loader"] == loader.record.key and all(kinds.get(kind, [0])[0] for kind in ("wait", "step")):
            means = {
                kind: [total / 1e9 / max(count, 1) for total in totals] for kind, (count, *totals) in kinds.items()
            }
            work = {
                _ROLES[kind]: Work(cpu, max(0.0, length - cpu - queued)).times(parts if kind == "fetch" else 1)
                for kind, (length, cpu, queued) in means.items()
                if kind in _ROLES
            }
            waited = means["wait"][0] / max(means["wait"][0] + means["step"][0], 1e-9)
            stretches.append(Stretch(note["start"] + shift, note["end"] + shift, waited, work))
    return [stretch for stretch in stretches if stretch.end > stretch.start]


def mean_work(stretches: list[Stretch]) -> dict[str, Work]:
    seen = {role: [stretch.work[role] for stretch in stretches if role in stretch.work] for role in _ROLES.values()}
    return {role: Work(*np.median(works, axis=0).tolist()) for role, works in seen.items() if works}

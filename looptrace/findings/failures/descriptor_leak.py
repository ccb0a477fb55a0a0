"""A process ran out of file descriptors, or kept opening more."""

import numpy as np

from looptrace.findings.finding import Case, Finding
from looptrace.findings.hazards import unbounded_cache
from looptrace.profile.evidence import ProcessRecord

_MANY = 200


def find(case: Case) -> Finding | None:
    loader, limit = case.loader, case.loader.machine.get("descriptor_limit")
    processes = (loader.main, *loader.workers)
    failing = [process for process in reversed(processes) if "descriptors" in process.ran_out_of]
    if (process := next(iter(failing or filter(_is_leaking, processes)), None)) is None:
        return None
    if not failing and (cache := unbounded_cache.find(case)) and cache.evidence["descriptors_at_the_end"]:
        return None  # That finding names what holds them open.
    peak = max(process.descriptors, default=0)
    state = "ran out of file descriptors" if failing else f"kept opening file descriptors, and reached {peak:,}"
    who = "The main process" if process is loader.main else process.label.capitalize()
    return Finding(
        "descriptor-leak",
        f"{who} (pid {process.pid}) {state}." + (f" The job started with a limit of {limit:,}." if limit else ""),
        "Each tensor from a worker holds one open for as long as the loop keeps it: store .clone() or .item() instead."
        if process is loader.main and loader.workers
        else "Close the files that the dataset opens. `ulimit -n` only puts the failure off.",
        {"pid": process.pid, "peak": peak, "exhausted": bool(failing)},
        is_fatal=bool(failing),
        reason="the job ran out of file descriptors",
    )


def _is_leaking(process: ProcessRecord) -> bool:
    """Starting workers opens many at once. A leak goes on."""
    if max(process.descriptors, default=0) <= _MANY:
        return False
    rises = np.diff(process.descriptors[: np.argmax(process.descriptors) + 1])
    return bool(len(rises) > 1 and (rises > 0).mean() > 0.8 and rises.sum() - rises.max() > _MANY)

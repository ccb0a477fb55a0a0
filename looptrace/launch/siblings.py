"""Whether this launcher is one of several that a job has: one for each node, or one for each rank."""

import os
import re
from collections.abc import Sequence

from looptrace.capture.identity import rank, world_size
from looptrace.capture.writer import unique_stem
from looptrace.layout import PART_PREFIX


def part_name(command: Sequence[str] = ()) -> str | None:
    """The name of this launcher's part of a run that they share, or None if it is alone."""
    if world_size() > 1:
        return f"{PART_PREFIX}{rank()}"
    nodes = _option(command, "nnodes|num[-_]machines") or os.environ.get("PET_NNODES", "1")
    most = nodes.rpartition(":")[2]  # an elastic job gives a range
    if not most.isdecimal() or int(most) < 2:
        return None
    node = _option(command, "(?:node|machine)[-_]rank") or ""
    return PART_PREFIX + (node if node.isdecimal() else unique_stem())


def job_id() -> str | None:
    """A name for the job on which all of its launchers agree, where the scheduler gives one."""
    job, step = os.environ.get("SLURM_JOB_ID", ""), os.environ.get("SLURM_STEP_ID", "0")
    return f"{job}.{step}" if job.isdecimal() and step.isdecimal() else None


def _option(command: Sequence[str], names: str) -> str | None:
    found = re.search(rf"\0--(?:{names})[=\0]([^\0]*)", "\0".join(command))
    return found[1] if found else None

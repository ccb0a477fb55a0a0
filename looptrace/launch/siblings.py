"""Whether this launcher is one of several that a job has: one for each node, or one for each rank."""

import os
import re
import zlib
from collections.abc import Sequence

from looptrace.format.layout import PART_PREFIX
from looptrace.record.identity import number_in, place_in_job
from looptrace.record.writer import unique_stem


def part_name(command: Sequence[str] = ()) -> str | None:
    """The name of this launcher's part of a run that they share, or None if it is alone."""
    rank, size = place_in_job()
    if size > 1 and rank is not None:
        return f"{PART_PREFIX}{rank}"
    if (node := number_in("NODE_RANK")) is not None:  # Lightning's, whose first process on each node starts the rest
        return f"{PART_PREFIX}{node}.{number_in('LOCAL_RANK') or 0}"
    if launcher_count(command) == 1:
        return None
    given = _option(command, "(?:node|machine)[-_]rank") or ""
    return PART_PREFIX + (given if given.isdecimal() else unique_stem())


def launcher_count(command: Sequence[str] = ()) -> int:
    """As far as the environment or the command says."""
    nodes = _option(command, "nnodes|num[-_]machines") or os.environ.get("PET_NNODES", "1")
    most = nodes.rpartition(":")[2]  # an elastic job gives a range
    return max(place_in_job()[1], int(most) if most.isdecimal() else 1, 1)


def job_id() -> str | None:
    """A name for the job on which all of its launchers agree, where its scheduler or MPI gives one."""
    job = number_in("SLURM_JOB_ID")
    # One batch script may call mpirun many times, and its tasks then all have the same step.
    if "OMPI_COMM_WORLD_RANK" in os.environ and (namespace := os.environ.get("PMIX_NAMESPACE")):
        return f"{job or 'mpi'}.{zlib.crc32(os.fsencode(namespace)):08x}"
    restarts = number_in("SLURM_RESTART_COUNT")  # a requeued job keeps its id
    return None if job is None else f"{job}.{number_in('SLURM_STEP_ID') or 0}" + (f".r{restarts}" if restarts else "")


def _option(command: Sequence[str], names: str) -> str | None:
    found = re.search(rf"\0--(?:{names})[=\0]([^\0]*)", "\0".join(command))
    return found[1] if found else None

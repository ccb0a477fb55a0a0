"""Who the calling thread is. It reads the libraries' own state, so it needs no trace."""

import os
import sys
import threading
from collections.abc import Mapping
from typing import Any, NamedTuple

# Each launcher's rank and size, innermost first: a process has the variables of every launcher above it.
# Not SLURM_NTASKS, which a batch script has too, before it starts any task.
_LAUNCHERS = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)


class Identity(NamedTuple):
    role: str
    """"main", "torch-worker", "dali-worker" or "dali-operator"."""
    worker_id: int | None
    pid: int
    tid: int
    """The operating system's thread id, as in the trace."""
    rank: int


def whoami() -> Identity:
    """Say which process and thread is running this code. Works anywhere, traced or not."""
    return Identity(*_role(), os.getpid(), threading.get_native_id(), rank())


def rank() -> int:
    if distributed := _process_group():
        return int(distributed.get_rank())
    guesses = (place_in_job()[0], *map(number_in, ("RANK", "LOCAL_RANK", *(name for name, _ in _LAUNCHERS))))
    return next((guess for guess in guesses if guess is not None), 0)


def world_size() -> int:
    return int(distributed.get_world_size()) if (distributed := _process_group()) else place_in_job()[1]


def is_one_of_several_ranks() -> bool:
    """Of one training job. Slurm and MPI also number tasks that have nothing to do with each other."""
    return world_size() > 1 and bool(_process_group() or number_in("WORLD_SIZE"))


def place_in_job(environment: Mapping[str, str] = os.environ) -> tuple[int | None, int]:
    """A process's rank, if its launcher says, and the number of ranks."""
    for names in _LAUNCHERS:
        rank, size = (number_in(name, environment) for name in names)
        if rank is not None and size and size > 1:
            return rank, size
    return None, number_in("WORLD_SIZE", environment) or 1


def number_in(variable: str, environment: Mapping[str, str] = os.environ) -> int | None:
    return int(value) if (value := environment.get(variable, "")).isdecimal() else None


def _process_group() -> Any:
    distributed = sys.modules.get("torch.distributed")
    return (
        distributed if distributed and hasattr(distributed, "is_initialized") and distributed.is_initialized() else None
    )


def thread_name(tid: int) -> str:
    """The name that the operating system has for one of this process's threads, if any."""
    try:
        with open(f"/proc/self/task/{tid}/comm", errors="replace") as file:
            return file.read().rstrip("\n")
    except OSError:
        return ""


def _role() -> tuple[str, int | None]:
    data = sys.modules.get("torch.utils.data")
    if info := getattr(data, "get_worker_info", lambda: None)():
        return "torch-worker", info.id
    if messages := sys.modules.get("nvidia.dali._multiproc.messages"):
        process = sys.modules["multiprocessing"].current_process()
        for argument in getattr(process, "_args", ()):
            if isinstance(argument, messages.WorkerArgs):
                return "dali-worker", argument.worker_id
        if thread_name(threading.get_native_id()).startswith("[DALI]"):
            return "dali-operator", None
    return "main", None

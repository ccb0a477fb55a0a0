"""Who the calling thread is. It reads the libraries' own state, so it needs no trace."""

import os
import sys
import threading
from typing import NamedTuple

_RANK_VARIABLES = ("RANK", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "LOCAL_RANK")
# Not SLURM_NTASKS, which a batch script has too, before it starts any task.
_SIZE_VARIABLES = ("WORLD_SIZE", "SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE")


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
    return _ask_torch_or_launcher("get_rank", _RANK_VARIABLES) or 0


def world_size() -> int:
    return _ask_torch_or_launcher("get_world_size", _SIZE_VARIABLES) or 1


def _ask_torch_or_launcher(function: str, variables: tuple[str, ...]) -> int | None:
    distributed = sys.modules.get("torch.distributed")
    if distributed and hasattr(distributed, "is_initialized") and distributed.is_initialized():
        return int(getattr(distributed, function)())
    values = (os.environ.get(name, "") for name in variables)
    return next((int(value) for value in values if value.isdecimal()), None)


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

"""Who the calling thread is. It reads the libraries' own state, so it needs no trace."""

import os
import sys
import threading
from typing import NamedTuple

_RANK_VARIABLES = ("RANK", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "LOCAL_RANK")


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
    distributed = sys.modules.get("torch.distributed")
    if distributed and hasattr(distributed, "is_initialized") and distributed.is_initialized():
        return int(distributed.get_rank())
    values = (os.environ.get(name, "") for name in _RANK_VARIABLES)
    return next((int(value) for value in values if value.isdecimal()), 0)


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

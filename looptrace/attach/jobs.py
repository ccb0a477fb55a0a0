"""Finds a whole job from any one of its processes, or finds the jobs on this machine. It needs no permission."""

import contextlib
import os
import re
import shlex
from pathlib import Path

import psutil

from looptrace import words
from looptrace.attach.library import views
from looptrace.errors import LooptraceError
from looptrace.format import CONTROL_FILE, Shared
from looptrace.observe.procfs import environment_of, namespace_of, read_once, read_text, root_of
from looptrace.observe.stacks.processes import seems_python
from looptrace.record.control import options_of
from looptrace.record.identity import place_in_job
from looptrace.record.session import CAPTURE_VARIABLE
from looptrace.redaction import safe_command

# Each set of variables is the same in all of one job's ranks, and differs between jobs. The first that is there counts.
_JOB_VARIABLES = (("MASTER_ADDR", "MASTER_PORT"), ("PMIX_NAMESPACE",), ("SLURM_JOB_ID", "SLURM_STEP_ID"))
_CHILD = re.compile(r"from multiprocessing\.(spawn|forkserver|resource_tracker) import")
_MOST_LISTED = 12


def job_of(pid: int) -> list[int]:
    """The processes that all of the job's others on this machine descend from."""
    if not os.path.exists("/proc/self/task"):
        raise LooptraceError("attaching reads a job through /proc, which only Linux has. Use `looptrace run`.")
    if not (process := _status(pid, "Tgid")) or _status(pid, "State") == "Z":
        raise LooptraceError(
            f"there is no process {pid}. With no pid, `looptrace attach` lists the jobs that it finds."
        )
    pid = int(process)  # A thread's id, as `top -H` shows it, stands for its process.
    if not any(map(_is_python, _family(pid))):
        name = read_text(f"/proc/{pid}/comm").strip()
        raise LooptraceError(f"process {pid} is {name}, which is not Python and has started none.")
    root = _root(pid)
    return [root, *sorted({_root(other) for other in _other_ranks(root)} - {root})]


def only_job() -> list[int]:
    """Raises an error that lists them, unless there is just one."""
    loading = re.compile("|".join(view.thread_names for view in views() if view.thread_names))
    jobs: list[list[int]] = []
    known: set[int] = set()
    for pid in psutil.pids():
        if pid not in known and _is_python(pid) and any(map(loading.match, thread_names(pid))):
            with contextlib.suppress(LooptraceError):
                jobs.append(job_of(pid))
                known.update(processes_of(jobs[-1]))
    if len(jobs) == 1:
        return jobs[0]
    if not jobs:
        raise LooptraceError(
            "no job on this machine has loader workers just now. Give a job's pid: looptrace attach PID"
        )
    listed = [f"{roots[0]} ({in_brief(command_of(roots[0]))})" for roots in jobs]
    raise LooptraceError(
        f"{len(jobs)} jobs have loader workers. Give the pid of one: {words.listing(listed, _MOST_LISTED)}."
    )


def in_brief(command: list[str]) -> str:
    """Without its folders, which would leave no room for the script's name."""
    return shlex.join(os.path.basename(word) if os.path.isabs(word) else word for word in command)[:80]


def processes_of(roots: list[int]) -> list[int]:
    """Those that are Python."""
    return list(dict.fromkeys(pid for root in roots for pid in _family(root) if _is_python(pid)))


def run_tracing(roots: list[int]) -> Path | None:
    """The run that this job is being recorded into, if it is."""
    for pid in processes_of(roots):
        if start_method(pid, _parent(pid)) != "fork":
            mapped = re.findall(rf"(?m) (/.*)/{CONTROL_FILE}$", maps_of(pid))
            for capture in filter(None, [environment_of(pid).get(CAPTURE_VARIABLE), *mapped]):
                if (top := options_of(Path(root_of(pid) + capture)).get("top")) and _is_open(root_of(pid) + capture):
                    return Path(root_of(pid) + top)
    return None


def start_method(pid: int, parent: int | None) -> str | None:
    """How multiprocessing started this process, if it did."""
    command = _words(pid)
    if not parent or not command:
        return None
    started = _CHILD.search(" ".join(command))
    if command == _words(parent):
        # A fork server's children have its command, and so do any that those fork in their turn.
        is_servers = started and started[1] == "forkserver" and command != _words(_parent(parent))
        return "forkserver" if is_servers else "fork"
    return started and ("spawn" if started[1] == "resource_tracker" else started[1])


def rank_in(pid: int) -> tuple[int, int] | None:
    rank, size = place_in_job(environment_of(pid))
    return None if rank is None else (rank, size)


def command_of(pid: int) -> list[str]:
    """Without anything that may be a credential."""

    def exists(path: str) -> bool:
        return bool(path) and os.path.exists(
            os.path.join(f"/proc/{pid}/cwd", root_of(pid) * path.startswith("/") + path)
        )

    return safe_command(_words(pid), exists)


def script_of(pid: int) -> str | None:
    """The script or the module that a command runs. Under a launcher, that is the one that it launches."""
    command = _words(pid)
    scripts = [word for word in command[1:] if word.endswith(".py")]
    return scripts[0] if scripts else command[command.index("-m") + 1] if "-m" in command[:-1] else None


def thread_names(pid: int) -> list[str]:
    with contextlib.suppress(OSError):
        return [read_text(f"/proc/{pid}/task/{tid}/comm").strip() for tid in os.listdir(f"/proc/{pid}/task")]
    return []


def maps_of(pid: int) -> str:
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/maps").read_text(errors="replace")
    return ""


def _root(pid: int) -> int:
    """A parent that merely started the job, such as a notebook or a test, is no part of it."""
    while (parent := _parent(pid)) and _is_python(parent):
        is_launched = (script := script_of(pid)) is not None and script in _words(parent)
        has_renamed_itself = read_text(f"/proc/{pid}/comm").startswith("pt_data")
        if not (start_method(pid, parent) or is_launched or has_renamed_itself):
            break
        pid = parent
    return pid


def _other_ranks(root: int) -> list[int]:
    """Those that were started one by one, as srun and mpirun do."""
    keys = set(filter(None, map(_job_key, processes_of([root]))))
    return [pid for pid in psutil.pids() if _is_python(pid) and _job_key(pid) in keys] if keys else []


def _job_key(pid: int) -> tuple[object, ...] | None:
    environment = environment_of(pid)
    if (size := place_in_job(environment)[1]) < 2:
        return None
    values = ([environment.get(name) for name in names] for names in _JOB_VARIABLES)
    # Two users' jobs, or two containers', may well use the same port.
    return next(((size, _status(pid, "Uid"), namespace_of(pid, "net"), *each) for each in values if all(each)), None)


def _family(pid: int) -> list[int]:
    with contextlib.suppress(psutil.Error):
        return [pid, *(child.pid for child in psutil.Process(pid).children(recursive=True))]
    return []


def _is_python(pid: int) -> bool:
    """A script that is run by its own name, as torchrun is, has that name and not Python's."""
    is_named_so = os.path.basename(next(iter(_words(pid)), "")).startswith("python")
    return pid != os.getpid() and (is_named_so or seems_python(pid))


def _is_open(capture: str) -> bool:
    """A process that outlives its `trace()` block may still have the run's files mapped."""
    return not any(read_once(os.path.join(capture, CONTROL_FILE), 8, 8 * Shared.CLOSED))


def _parent(pid: int) -> int:
    return int(_status(pid, "PPid") or 0)


def _words(pid: int) -> list[str]:
    return list(map(os.fsdecode, read_once(f"/proc/{pid}/cmdline", 1 << 16).split(b"\0")[:-1]))


def _status(pid: int, field: str) -> str | None:
    return next(iter(read_text(f"/proc/{pid}/status").partition(f"\n{field}:")[2].split()), None)

"""Carries the run into processes that `multiprocessing` starts, and tells workers whom they work for."""

import functools
import sys
from collections.abc import Callable
from time import monotonic_ns, process_time_ns
from typing import Any, NamedTuple

from looptrace.format import UNKNOWN, Kind, Shared
from looptrace.record import boot
from looptrace.record.probe import Hook, Probe
from looptrace.record.recorder import Recorder
from looptrace.record.yama import admit_reader

probe = Probe("worker processes")


class WorkerLaunch(NamedTuple):
    """A loader is starting its workers on this thread. Set as `recorder.local.launch`."""

    loader: str
    epoch: int
    is_entry: Callable[[Any], bool]
    """Recognises the function that the library runs in a worker."""
    worker_id: Callable[[Any], int]
    """Finds the worker's id in its Process."""


# What a library's probe does as a worker starts, by the module of the worker's entry function.
# It is given the Process, the loader and the epoch.
WORKER_SETUPS: dict[str, Callable[[Recorder, Any, str, int], None]] = {}


class _ChildBootstrap:
    """Starts tracing wherever it is unpickled: a forkserver's children do not get our environment."""

    def __init__(self, folder: str) -> None:
        self._folder = folder

    def __reduce__(self) -> tuple[Any, ...]:
        import runpy

        # By path, so that a child that cannot import looptrace still starts.
        return runpy.run_path, (boot.SCRIPT, {"CAPTURE": self._folder})


@probe.around("multiprocessing.process", "BaseProcess.start")
def _start(recorder: Recorder, process: Any) -> Hook:
    launch: WorkerLaunch | None = getattr(recorder.local, "launch", None)
    process._looptrace_bootstrap = _ChildBootstrap(recorder.folder)
    if launch is None or not launch.is_entry(getattr(process, "_target", None)):
        yield None
        del process._looptrace_bootstrap
        return
    job = {"loader": launch.loader, "epoch": launch.epoch, "worker_id": launch.worker_id(process)}
    process._looptrace_job = job
    recorder.local.pickled = 0
    subject = recorder.subject(loader=launch.loader, worker_id=job["worker_id"])
    event = recorder.begin(Kind.SPAWN, subject, launch.epoch)
    _, error = yield None
    del process._looptrace_bootstrap, process._looptrace_job
    event.set_value(recorder.local.pickled)
    event.end(error, process.pid or 0)
    if error is None:
        recorder.attached.set(process._popen, job)


@probe.around("multiprocessing.reduction", "dump")
def _pickle_for_child(recorder: Recorder, _: object, file: Any, *__: object, **___: object) -> Hook:
    if getattr(recorder.local, "launch", None) and hasattr(file, "getbuffer"):
        yield None
        recorder.local.pickled = file.tell()


@probe.around("multiprocessing.process", "BaseProcess.run")
def _run(recorder: Recorder, process: Any) -> Hook:
    if reader := recorder.flags[Shared.STACK_READER]:
        admit_reader(reader)
    job = vars(process).get("_looptrace_job")
    if job is None or process._target.__module__ not in WORKER_SETUPS:
        return
    recorder.note("worker", **job)
    recorder.shared["started_in_epoch"] = job["epoch"]
    subject = recorder.subject(loader=job["loader"])
    event = recorder.begin(Kind.WORKER, subject, job["epoch"], UNKNOWN, process_time_ns())
    WORKER_SETUPS[process._target.__module__](recorder, process, job["loader"], job["epoch"])
    _, error = yield None
    event.end(error)


@probe.around("multiprocessing.popen_fork", "Popen.poll")
@probe.around("multiprocessing.popen_forkserver", "Popen.poll")
def _reap(recorder: Recorder, popen: Any, *_: object, **__: object) -> Hook:
    if popen.returncode is None and recorder.attached.get(popen):
        status, _error = yield None
        if status is not None:
            recorder.note("worker-exit", pid=popen.pid, status=status, time=monotonic_ns())


def arguments_of(worker: Any) -> dict[str, Any]:
    """Of a process's or thread's target, by name. `torch.compile` would compile a call to `Signature.bind`."""
    return dict(zip(_parameters_of(worker._target)[: len(worker._args)], worker._args, strict=True))


@functools.lru_cache(maxsize=8)
def _parameters_of(entry: Callable[..., object]) -> list[str]:
    """A forked worker finds its parent's answer here. Working it out would make it copy many of its parent's pages."""
    return list(sys.modules["inspect"].signature(entry).parameters)

"""When a worker dies or hangs, or the job runs out of something."""

import signal
from typing import Any

import numpy as np
import polars as pl

from looptrace import words
from looptrace.analysis import gaps
from looptrace.analysis.endings import hang, is_unfinished, shortest_hang
from looptrace.analysis.finding import Finding
from looptrace.model import Process
from looptrace.model.trace import LENGTH, LoaderTrace

_NOT_THE_SAMPLES_FAULT = ("KeyboardInterrupt", "SystemExit", "GeneratorExit", "CancelledError")
_MAY_HANG = {"sampler": "The sampler", "worker_init": "A call to {init}", "operator": "An operator", "pin": "Pinning"}
_NEARLY_FULL = 0.85
_LEAKED_DESCRIPTORS = 200
_DEATHS = {
    -signal.SIGKILL: "The out-of-memory killer sends SIGKILL: check dmesg, and try fewer workers.",
    -signal.SIGBUS: "SIGBUS usually means that /dev/shm is full, or that a memory-mapped file was cut short.",
    -signal.SIGSEGV: "Native code crashed. Load that sample with no workers, under `python -X faulthandler`.",
}


def _was_loading(loader: LoaderTrace, fetch: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """The sample that a fetch never finished, in words and as evidence."""
    samples = loader.capture.samples.filter(pl.col("fetch") == fetch["span"], "unfinished")
    index = samples.select(pl.coalesce("key", pl.col("index").cast(pl.String))).item() if samples.height else None
    batch = f"batch {fetch['batch']} of epoch {fetch['epoch']}" if fetch["batch"] is not None else "a batch"
    doing = (
        f"loading sample {index} of {batch}"
        if index
        else f"{'collating' if fetch['collate_start'] else 'loading'} {batch}"
    )
    where = {"epoch": fetch["epoch"], "batch": fetch["batch"], "index": samples["index"][0] if samples.height else None}
    return doing, where


def worker_died(loader: LoaderTrace) -> Finding | None:
    if loader.capture.job.get("stopped"):
        return None
    dead = [worker for worker in loader.workers if _died(loader, worker)]
    if not dead:
        return None
    worker = min(dead, key=lambda worker: (worker.exit_status == -signal.SIGTERM, worker.end))
    status = worker.exit_status
    fate = (
        "died"
        if status is None
        else f"was killed by {words.signal_name(status)}"
        if status < 0
        else f"exited with status {status}"
    )
    open_fetches = loader.of_kind("fetch").filter(pl.col("process") == worker.id, pl.col("outcome") == "open")
    doing, where = (
        _was_loading(loader, open_fetches.row(0, named=True)) if open_fetches.height else ("between batches", {})
    )
    start = open_fetches["start"][0] if open_fetches.height else worker.start
    return Finding(
        "worker-died",
        f"Worker {worker.worker_id} (pid {worker.pid}) {fate} while {doing}.",
        _DEATHS.get(status or 0, "Load that sample with no workers, to see the error in the main process."),
        {"worker_id": worker.worker_id, "pid": worker.pid, "exit_status": status, **where}
        | ({"signal": words.signal_name(status)} if status and status < 0 else {}),
        window=(start, worker.end),
    )


def _died(loader: LoaderTrace, worker: Process) -> bool:
    """Workers are routinely terminated as the job ends. A death is one that the loop was still waiting on."""
    is_cut_short = (
        loader.of_kind("worker").filter(pl.col("process") == worker.id, pl.col("outcome") != "done").height > 0
    )
    if worker.exit_status not in (None, 0, -signal.SIGTERM):
        return worker.exit_status != -signal.SIGINT
    if not (is_cut_short and worker.has_ended):
        return False
    failed_waits = loader.of_kind("wait").filter(pl.col("outcome") == "raised")
    interrupted = any(note.get("type") in ("KeyboardInterrupt", "SystemExit") for note in loader.main.notes)
    noticed = failed_waits.filter(pl.col("end") >= worker.end).height > 0
    return noticed and not interrupted


def worker_stalled(loader: LoaderTrace) -> Finding | None:
    stuck = loader.of_kind("fetch").filter(is_unfinished(loader))
    progress = loader.capture.samples.filter("unfinished").select(span="fetch", since="start")
    stuck = stuck.join(progress, on="span", how="left").with_columns(
        start=pl.coalesce("since", "collate_start", "start")
    )
    paused = gaps.pauses(loader.capture, loader.main).covering(stuck["start"].to_numpy(), stuck["end"].to_numpy())
    warned = [stall["since"] for process in (loader.main, *loader.workers) for stall in process.stalls]
    is_long = shortest_hang(loader.fetches) < LENGTH - pl.Series(paused)
    stuck = stuck.filter(is_long | pl.col("start").is_in(warned)).sort("start")
    if stuck.is_empty():
        return None
    fetch = stuck.row(0, named=True)
    process, seconds = loader.capture.processes[fetch["process"]], (fetch["end"] - fetch["start"]) / 1e9
    doing, where = _was_loading(loader, fetch)
    state = (
        loader.gauges.readings("blocked_in", process.id)
        .filter(pl.col("time") <= fetch["end"] - 1e9)["name"]
        .tail(1)
        .to_list()
    )
    blocked_in = state[0] if state else None
    stack: list[str] = next((stall["stack"] for stall in reversed(process.stalls) if stall["stack"]), [])
    on_lock = "futex" in (blocked_in or "")
    return Finding(
        "worker-stalled",
        f"{process.label.capitalize()} (pid {process.pid}) spent {words.duration(seconds)} {doing}, and never finished."
        + words.when(
            blocked_in, f" It was blocked in the kernel's {blocked_in}{words.when(on_lock, ', which is a lock')}."
        )
        + (f" Its Python stack ends in {stack[0].strip()}." if stack else ""),
        "A lock that another thread held when the worker was forked is never released: create locks, clients and "
        "thread pools inside the worker, or use spawn."
        if on_lock
        else "Load that sample with no workers, and give its reads a timeout.",
        {
            "worker_id": process.worker_id,
            "pid": process.pid,
            "seconds": seconds,
            "blocked_in": blocked_in,
            "stack": stack,
            **where,
        },
        hang(loader).seconds or None,
        (fetch["start"], fetch["end"]),
    )


def loop_stalled(loader: LoaderTrace) -> Finding | None:
    """A hang that lies in no sample: in a sampler, a worker's start, an operator, or a batch that was lost."""
    if not (stuck := hang(loader)).seconds or worker_stalled(loader) or worker_died(loader):
        return None
    if (gaps.pauses(loader.capture, loader.main) & stuck).seconds > stuck.seconds / 2:
        return None
    doing = loader.of_kind(*_MAY_HANG).filter(pl.col("outcome").is_in(["open", "raised"]), stuck.seconds * 5e8 < LENGTH)
    kind = next(iter(doing["kind"]), None)
    return Finding(
        "loop-stalled",
        f"The loop waited {words.duration(stuck.seconds)} for a batch that never came."
        + (f" {_MAY_HANG[kind].format(**loader.phrases)} never finished." if kind else ""),
        "The timeline and its stacks show what each thread was doing meanwhile.",
        {"seconds": stuck.seconds, "in": kind},
        stuck.seconds,
        (int(stuck.start[0]), int(stuck.end[-1])),
    )


def sample_raised(loader: LoaderTrace) -> Finding | None:
    failed = loader.of_kind("fetch").filter(pl.col("outcome") == "raised")
    if failed.is_empty():
        return None
    fetch = failed.row(0, named=True)
    process = loader.capture.processes[fetch["process"]]
    errors = [
        note for note in process.notes if note["topic"] == "raised" and note["time"] + process.shift >= fetch["start"]
    ]
    if not errors or errors[0]["type"] in _NOT_THE_SAMPLES_FAULT:
        return None
    (doing, where), error = _was_loading(loader, fetch), errors[0]["type"]
    return Finding(
        "sample-raised",
        f"{process.label.capitalize()} (pid {process.pid}) raised {error} while {doing}."
        + words.when(failed.height > 1, f" In all, {failed.height:,} fetches raised."),
        "The job's own output has the traceback. Load that sample by itself to look into it.",
        {"error": error, "worker_id": process.worker_id, "pid": process.pid, "fetches": failed.height, **where},
        window=(fetch["start"], fetch["end"]),
    )


def _ran_out_of(loader: LoaderTrace, resource: str) -> bool:
    return any(
        note.get("exhausted") == resource for process in (loader.main, *loader.workers) for note in process.notes
    )


def shm_pressure(loader: LoaderTrace) -> Finding | None:
    size = loader.machine.get("shm_size")
    used = loader.gauges.readings("shm_used", None)["value"].to_numpy()
    peak, failed = int(used.max(initial=0)), _ran_out_of(loader, "shm")
    if not (size and loader.workers and (failed or peak > _NEARLY_FULL * size)):
        return None
    per_batch = float(loader.delivered.select(pl.col("bytes").mean()).item() or 0)
    return Finding(
        "shm-pressure",
        (
            f"/dev/shm ran out: it holds {words.size(size)}."
            if failed
            else f"/dev/shm reached {words.size(peak)} of {words.size(size)}."
        )
        + words.when(
            per_batch > 0, f" Each batch in flight, or kept by the loop, takes {words.size(per_batch)} there."
        ),
        f"Enlarge it (docker run --shm-size, or --ipc=host), or lower {loader.worker_setting} or the prefetch depth.",
        {"shm_size": size, "shm_peak": peak, "exhausted": failed},
    )


def descriptor_leak(loader: LoaderTrace) -> Finding | None:
    limit = loader.machine.get("descriptor_limit") or np.inf
    failed = _ran_out_of(loader, "descriptors")

    def counts(process: Process) -> Any:
        return loader.gauges.readings("descriptors", process.id)["value"].to_numpy()

    def is_leaking(process: Process) -> bool:
        """Starting workers opens many at once. A leak goes on."""
        seen = counts(process)
        rises = np.diff(seen[: seen.argmax() + 1]) if len(seen) else seen
        return bool(len(rises) > 1 and (rises > 0).mean() > 0.8 and rises.sum() - rises.max() > _LEAKED_DESCRIPTORS)

    failing = [
        p for p in (loader.main, *loader.workers) if any(note.get("exhausted") == "descriptors" for note in p.notes)
    ]
    process = next(
        (p for p in (*reversed(failing), loader.main, *loader.workers) if p in failing or is_leaking(p)), None
    )
    if process is None:
        return None
    peak = int(counts(process).max(initial=0))
    state = "ran out of file descriptors" if failed else f"kept opening file descriptors, and reached {peak:,}"
    return Finding(
        "descriptor-leak",
        f"The {process.label} (pid {process.pid}) {state}.".replace("The worker", "Worker")
        + words.when(limit != np.inf, f" The job started with a limit of {limit:,}."),
        "Each tensor from a worker holds one open for as long as the loop keeps it: store .clone() or .item() instead."
        if process is loader.main and loader.workers
        else "Close the files that the dataset opens. `ulimit -n` only puts the failure off.",
        {"pid": process.pid, "peak": peak, "exhausted": failed},
    )


def fatal_among(loader: LoaderTrace, findings: list[Finding | None]) -> Finding | None:
    """The failure that kept the loop from its next batch, if more or faster workers could only repeat it."""
    for finding in filter(None, findings):
        has_hung = finding.id in ("worker-stalled", "loop-stalled") and hang(loader).seconds
        if has_hung or finding.id == "worker-died" or finding.evidence.get("exhausted"):
            return finding
    return None


RULES = (worker_died, worker_stalled, loop_stalled, sample_raised, shm_pressure, descriptor_leak)

"""What is kept of a loader's processes: how they ended, their memory and descriptors, and their datasets."""

from collections import Counter

import numpy as np
import polars as pl

from looptrace.profile.evidence import Memory, ProcessRecord
from looptrace.read import Process
from looptrace.reduce.trace import LoaderTrace

_MOST_WORKERS, _MOST_SNAPSHOTS, _MOST_READINGS = 128, 32, 128
_WARM_UP_FETCHES = 4
_PAGE = 4096
_COPIED_BY_A_FORK = 0.1  # of the main process, assumed when the run had no worker to measure


def process_records(loader: LoaderTrace) -> tuple[ProcessRecord, list[ProcessRecord]]:
    """The main process and its workers. Of many workers, those that failed come first, and then those inspected."""
    cut_short = set(loader.of_kind("worker").filter(pl.col("outcome") != "done")["process"])
    failed_waits = loader.of_kind("wait").filter(outcome="raised")["end"].to_numpy()
    was_interrupted = any(note.get("type") in ("KeyboardInterrupt", "SystemExit") for note in loader.main.notes)
    firsts = loader.worker_fetches.group_by("process").agg(pl.col("end").head(_WARM_UP_FETCHES).last())
    warmed_up = dict(firsts.iter_rows())

    def record(process: Process) -> ProcessRecord:
        is_noticed = not was_interrupted and bool((failed_waits >= process.end).any())
        descriptors = loader.gauges.series("descriptors", process.id)[1]
        return ProcessRecord(
            pid=process.pid,
            label=process.label,
            start=process.start,
            end=process.end,
            worker_id=process.worker_id,
            epoch=process.epoch,
            exit_status=process.exit_status,
            was_missed=process.id in cut_short and process.has_ended and is_noticed,
            ran_out_of=sorted({str(note["exhausted"]) for note in process.notes if note.get("exhausted")}),
            descriptors=descriptors[_spread(len(descriptors))].tolist(),
            pages=_pages(loader, process),
            warmed_up=warmed_up.get(process.id),
            snapshots=loader.snapshots(process)[:_MOST_SNAPSHOTS],
        )

    def interest(worker: Process) -> tuple[bool, bool]:
        has_failed = bool(worker.exit_status) or worker.id in cut_short or any("exhausted" in x for x in worker.notes)
        return has_failed, bool(loader.snapshots(worker))

    chosen = sorted(loader.workers, key=interest, reverse=True)[:_MOST_WORKERS]
    return record(loader.main), [record(worker) for worker in sorted(chosen, key=lambda worker: worker.id)]


def _spread(count: int) -> np.ndarray:
    return np.unique(np.linspace(0, count - 1, min(count, _MOST_READINGS)).astype(int))


def _pages(loader: LoaderTrace, process: Process) -> list[tuple[int, int, int]]:
    (times, private), (shared_times, shared) = (
        loader.gauges.series(x, process.id) for x in ("private", "shared_dirty")
    )
    latest = np.searchsorted(shared_times, times, "right") - 1
    known = np.flatnonzero(latest >= 0)
    return [(times[at], private[at], shared[latest[at]]) for at in known[_spread(len(known))]]


def kernel_waits(loader: LoaderTrace) -> dict[str, int]:
    readings = (loader.gauges.readings("blocked_in", process.id) for process in loader.workers or [loader.main])
    return dict(Counter(name for each in readings for name in each["name"] if name))


def memory_of(loader: LoaderTrace) -> Memory:
    gauges = loader.gauges
    return Memory(
        main=gauges.peak("resident", loader.main.id),
        per_worker=_bytes_per_worker(loader),
        per_batch=float(loader.delivered["bytes"].to_numpy().mean()) if loader.delivered.height else 0.0,
        available=float(gauges.series("memory_available", None)[1].min(initial=2**62)),
        shm_peak=int(gauges.peak("shm_used", None)),
    )


def _bytes_per_worker(loader: LoaderTrace) -> float:
    def peaks(gauge: str) -> list[float]:
        return [peak for worker in loader.workers if (peak := loader.gauges.peak(gauge, worker.id))]

    if private := peaks("private"):
        return float(np.median(private)) if len(private) > 2 else max(private)
    if faults := peaks("minor_faults"):  # The workers were too large to have their pages walked.
        return min(max(faults) * _PAGE, max(peaks("resident"), default=0))
    is_forked = loader.facts.get("start_method") in (None, "fork")
    return loader.gauges.peak("resident", loader.main.id) * (_COPIED_BY_A_FORK if is_forked else 1)

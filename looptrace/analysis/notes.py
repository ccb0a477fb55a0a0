"""What a reader must know about how much of the run was seen."""

from typing import Any

import polars as pl

from looptrace.analysis import gaps, words
from looptrace.analysis.intervals import Intervals
from looptrace.model import Capture, Loader

_LEVELS = {
    "full": "every operator run and every work item was recorded",
    "operators": "operator runs were recorded, but not the pool's work items",
    "tasks": "the pool's work items were recorded, but not which operator each belongs to",
    "sampled": "only each thread's CPU time was sampled",
    "none": "nothing was recorded",
}
_REMEDIES = {
    "disabled": "Native code was turned off; leave out --no-native for more.",
    "not-built": "looptrace's C++ library is missing or did not load; for more, reinstall with a C++ compiler (g++).",
    "nvtx-taken": "Another tool, such as Nsight, holds NVTX_INJECTION64_PATH; run without it for more.",
    "too-late": "A pipeline was built before tracing began; for more, enter trace() first, or use `looptrace run`.",
    "unknown-dali": "This DALI's thread pool is not one that looptrace was tested on; DALI 2.4 gives more.",
    "no-proc": "Finding DALI's thread pool needs /proc.",
}
_FROM_PROC = {
    "thread_cpu": "each thread's CPU time",
    "private": "each worker's own memory",
    "disk_read": "reads from disk",
    "machine_busy": "how busy the cores were",
}


def dali_threads(capture: Capture, loader: Loader) -> dict[str, Any]:
    """How much was seen of a pipeline's C++ threads, and how to see more."""
    obstacles = loader.facts.get("obstacles", {})
    level = {
        (True, True): "full",
        (True, False): "operators",
        (False, True): "tasks",
        (False, False): "sampled",
    }[obstacles.get("operators", "unknown") is None, obstacles.get("tasks", "unknown") is None]
    if level == "sampled" and capture.readings.filter(pl.col("gauge") == "thread_cpu").is_empty():
        level = "none"
    if obstacles.get("tasks") == "unknown-dali" and not capture.processes[loader.process].sees_queueing:
        obstacles = {**obstacles, "tasks": "no-proc"}
    remedies = dict.fromkeys(_REMEDIES[obstacle] for obstacle in obstacles.values() if obstacle in _REMEDIES)
    return {"level": level, "meaning": _LEVELS[level], "how_to_get_more": " ".join(remedies) or None}


def run_notes(capture: Capture, loaders: list[Loader]) -> list[str]:
    losses = list(filter(None, (_write_failure(capture), _probe_failures(capture))))
    # A file that was being made as the disk filled is cut short, which needs no warning of its own.
    notes = [*losses, *(() if capture.job.get("write_failure") else capture.problems)]
    if "status" not in capture.job and not capture.job.get("is_excerpt"):
        notes.append("The end of this run was not recorded: it is still going, or its launcher was killed.")
    if not (loaders or losses or capture.problems or capture.budget.totals):
        notes.append(_why_empty(capture))
    notes += filter(
        None,
        (_pauses(capture, loaders), _without_proc(capture), _clocks(capture), _detail(capture), _thinning(capture)),
    )
    for loader in loaders:
        if loader.unreached_workers:
            estimate = " Its sample count assumes full batches." if loader.facts.get("stream") else ""
            notes.append(
                f"{loader.name}: {len(loader.unreached_workers)} of its workers were already running when tracing "
                "began and cannot be reached, so their samples are missing. Enter trace() before they start, "
                f"or use `looptrace run`.{estimate}"
            )
        if loader.kind == "dali" and not losses and (threads := dali_threads(capture, loader))["level"] != "full":
            notes.append(
                f"{loader.name}: DALI's threads were traced at level '{threads['level']}': {threads['meaning']}. "
                f"{threads['how_to_get_more'] or ''}".rstrip()
            )
    return notes


def _write_failure(capture: Capture) -> str | None:
    if not (failure := capture.job.get("write_failure")):
        return None
    return (
        f"Recording stopped early ({failure}), and this report covers only what came before. The job was not affected."
    )


def _probe_failures(capture: Capture) -> str | None:
    """One change in a library can fail several probes, in every worker."""
    failures = gaps.notes_on("probe-failed", capture.processes)
    if not failures:
        return None
    observed = list(dict.fromkeys(note["observes"] for note in failures))
    return (
        f"The probe for {words.listing(observed)} failed and turned itself off ({failures[0]['error']}). "
        "The job was not affected, but what the probe would have recorded from then on is missing. "
        "If the library is newer than looptrace, upgrade looptrace."
    )


def _pauses(capture: Capture, loaders: list[Loader]) -> str | None:
    def paused(loader: Loader) -> float:
        epochs = Intervals.of(capture.epochs.filter(pl.col("loader") == loader.id))
        return (gaps.pauses(capture, capture.processes[loader.process]) & epochs).seconds

    if not (seconds := max(map(paused, loaders), default=0)):
        return None
    how = "in a debugger" if gaps.notes_on("debugger", capture.processes) else "suspended"
    return f"The loop was {how} for at least {words.duration(seconds)}, and its times and rates include that."


def _without_proc(capture: Capture) -> str | None:
    if all(process.sees_queueing for process in capture.processes):
        return None
    measured = set(capture.readings["gauge"].unique())
    lacking = ["time waiting for a core", *(what for gauge, what in _FROM_PROC.items() if gauge not in measured)]
    return (
        f"Without Linux's /proc, these were not measured: {words.listing(lacking)}. "
        f"Time {gaps.OFF_CPU} may be spent blocked or waiting for a core."
    )


def _clocks(capture: Capture) -> str | None:
    clocks = capture.clocks
    if len(clocks.offsets) == 1:
        return None
    start = f"Times from {len(clocks.offsets)} hosts are lined up"
    if clocks.uncertainty is None:
        return f"{start} by their wall clocks, whose error is unknown: NTP is not steering them all."
    evidence = {"ntp": "what their kernels know from NTP", "meeting": "when their ranks met to start DDP"}[clocks.basis]
    return f"{start} to within {clocks.uncertainty / 1e6:,.1f} ms, going by {evidence}."


def _detail(capture: Capture) -> str | None:
    if count := capture.batches["detailed"].sum():
        return f"--detail slowed {count} {'batch' if count == 1 else 'batches'} by tracing the function calls in them."
    return None


def _thinning(capture: Capture) -> str | None:
    if any(note["topic"] == "thinned" for process in capture.processes for note in process.notes):
        return "To keep the cost down, transforms and threads inside samples were timed in only some batches."
    return None


def _why_empty(capture: Capture) -> str:
    message = "No DataLoader or DALI pipeline was iterated, so there is nothing to report."
    if capture.job.get("way_in") == "run":
        message += " If the job has one, check that its Python is 3.10 or later and runs without -I, -E or -S."
    return message

"""What a capture lacks, and so what must not be concluded from it."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from looptrace.analysis import words
from looptrace.analysis.evidence import BLOCKED, LENGTH, Evidence
from looptrace.analysis.intervals import Intervals
from looptrace.analysis.measurements import Measurements
from looptrace.model import Capture, Process

OFF_CPU = "off the CPU"

# By the name in a `probe-failed` note, which is the module's if the probe could not even be loaded.
_ESSENTIAL_PROBES = {
    "torch": {"PyTorch's DataLoader", "torch.utils.data.dataloader", "worker processes"},
    "dali": {"DALI's pipelines", "nvidia.dali", "worker processes"},
}
_NEGLIGIBLE = 0.1


class Gap(NamedTuple):
    reason: str
    advice: str


def notes_on(topic: str, processes: Iterable[Process]) -> list[dict[str, Any]]:
    return [note for process in processes for note in process.notes if note["topic"] == topic]


def in_records(run: Evidence) -> Gap | None:
    """Part of the loader's work went unrecorded, so that only the loop's own rate and wait can be trusted."""
    if run.capture.launches[run.main.launch]["is_damaged"]:
        return Gap("some of this run's records are damaged or missing", "See the note below.")
    failed = {note["observes"] for note in notes_on("probe-failed", (run.main, *run.workers))}
    if failed & _ESSENTIAL_PROBES[run.loader.kind]:
        return Gap("only part of this loader's work was recorded", "See the note below.")
    if run.loader.unreached_workers or run.capture.job.get("is_excerpt") or run.delivered.is_empty():
        return None
    if run.is_dali:
        untraced = run.delivered.height if run.loader.sources and run.of_kind("fetch").is_empty() else 0
    else:
        untraced = run.delivered["fetch_start"].null_count()
    if untraced < 0.25 * run.delivered.height:
        return None
    library = f"{'DALI' if run.is_dali else 'torch'} {run.loader.facts.get('version')}"
    return Gap(
        f"the loading of {untraced:,} of {words.count(run.delivered.height, 'batch')} was not recorded",
        f"Unless a note says why, this {library}, or a subclass of its loader, works in a way that looptrace does "
        "not know. A newer looptrace may.",
    )


def pauses(capture: Capture, process: Process) -> Intervals:
    """When the process was suspended, or at a debugger's prompt."""
    launch = capture.launches[process.launch] if capture.launches else {}
    prompts = {note["start"]: note["end"] for note in notes_on("debugger", [process])}
    stretches = [*launch.get("pauses", ()), *prompts.items()]
    return Intervals.between(
        [(start + process.shift, end + process.shift if end else process.end) for start, end in stretches]
    )


def in_timing(run: Evidence) -> Gap | None:
    """The loader's times cannot be taken at face value."""
    paused = (pauses(run.capture, run.main) & run.in_epochs).seconds
    if paused > _NEGLIGIBLE * run.seconds:
        reason = f"the job stood still for {words.percent(paused / run.seconds)} of this loader's time"
        return Gap(reason, "Trace it again without stopping it.")
    return in_records(run)


def in_cores(run: Measurements) -> Gap | None:
    """Loading may be short of cores without showing it. Cores that were seen to be free rule that out."""
    if run.main.sees_queueing:
        return None
    advice = "Trace it on Linux with /proc, or measure other settings with `looptrace sweep`."
    if run.growth("machine_busy", None, run.working_time) is None:
        return Gap("this system does not say whether any core was free", advice)
    off_cpu = run.fetches.select((BLOCKED.sum() / LENGTH.sum()).fill_nan(0)).item() or 0
    if off_cpu > _NEGLIGIBLE and (run.cores.are_full or run.cores.allowed < run.cores.given):
        reason = f"loading was {OFF_CPU} for {words.percent(off_cpu)} of its time while the cores were full"
        return Gap(f"{reason}, and this system does not say whether it was waiting for one", advice)
    return None


def as_seen(run: Evidence, amounts: dict[str, float]) -> dict[str, float]:
    """Rename "blocked" where it cannot be told from waiting for a core."""
    if run.main.sees_queueing:
        return amounts
    return {name.replace("blocked", OFF_CPU): amount for name, amount in amounts.items() if "for a core" not in name}

"""What a capture lacks, and so what must not be concluded from it."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from looptrace import words
from looptrace.analysis.accounting import LOADING_BLOCKED, QUEUED
from looptrace.analysis.machine import cores_of
from looptrace.model import Capture, Process
from looptrace.model.intervals import Intervals
from looptrace.model.trace import BLOCKED, LoaderTrace, memoised, share_of

OFF_CPU = "off the CPU"
# Without /proc, waiting for a core cannot be told from being blocked. These labels are then merged.
_BLOCKED = {"blocked": OFF_CPU, LOADING_BLOCKED: f"loading: {OFF_CPU}"}
_QUEUED = ("waiting for a core", QUEUED)
_FEWEST_TO_REPLAY = 4
_NEGLIGIBLE = 0.1
_MEASURE_IT = "Measure other settings with `looptrace sweep`, or trace it where /proc is whole."


class Gap(NamedTuple):
    reason: str
    advice: str


def notes_on(topic: str, processes: Iterable[Process]) -> list[dict[str, Any]]:
    return [note for process in processes for note in process.notes if note["topic"] == topic]


def has_lost_a_probe(loader: LoaderTrace) -> bool:
    failed = {note["observes"] for note in notes_on("probe-failed", (loader.main, *loader.workers))}
    return bool(failed & loader.essential_probes)


def in_records(loader: LoaderTrace) -> Gap | None:
    """Part of the loader's work went unrecorded, so that only the loop's own rate and wait can be trusted."""
    if loader.capture.launches[loader.main.launch]["is_damaged"]:
        return Gap("some of this run's records are damaged or missing", "See the note below.")
    if has_lost_a_probe(loader):
        return Gap("only part of this loader's work was recorded", "See the note below.")
    if loader.record.unreached_workers or loader.capture.job.get("is_excerpt") or loader.delivered.is_empty():
        return None
    if (untraced := loader.untraced_batches()) < 0.25 * loader.delivered.height:
        return None
    library = f"{loader.phrases['library']} {loader.facts.get('version')}"
    return Gap(
        f"the loading of {untraced:,} of {words.count(loader.delivered.height, 'batch')} was not recorded",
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


def seconds_paused(loader: LoaderTrace) -> float:
    return (pauses(loader.capture, loader.main) & loader.passes).seconds


def was_much_paused(loader: LoaderTrace) -> bool:
    return seconds_paused(loader) > _NEGLIGIBLE * loader.seconds


@memoised
def in_timing(loader: LoaderTrace) -> Gap | None:
    """The loader's times cannot be taken at face value."""
    if was_much_paused(loader):
        reason = (
            f"the job stood still for {words.percent(seconds_paused(loader) / loader.seconds)} of this loader's time"
        )
        return Gap(reason, "Trace it again without stopping it.")
    return in_records(loader)


def _in_cpu_time(loader: LoaderTrace) -> Gap | None:
    """A sandbox such as gVisor shows nothing of the machine, but the job's own CPU time will do."""
    gauges = ("machine_busy", None), ("cpu", loader.main.id)
    readings = (loader.gauges.growth(gauge, process, loader.working_time) for gauge, process in gauges)
    if loader.main.sees_queueing or any(reading is not None for reading in readings):
        return None
    return Gap("this system does not say whether any core was free", _MEASURE_IT)


def in_cores(loader: LoaderTrace) -> Gap | None:
    """Loading may be short of cores without showing it. Cores that were seen to be free rule that out."""
    if loader.main.sees_queueing:
        return None
    if gap := _in_cpu_time(loader):
        return gap
    off_cpu, cores = share_of(loader.fetches, BLOCKED), cores_of(loader)
    if off_cpu > _NEGLIGIBLE and (cores.are_full or cores.allowed < cores.given):
        reason = f"loading was {OFF_CPU} for {words.percent(off_cpu)} of its time while the cores were full"
        return Gap(f"{reason}, and this system does not say whether it was waiting for one", _MEASURE_IT)
    return None


@memoised
def why_unpredictable(loader: LoaderTrace) -> str | None:
    if loader.record.unreached_workers:
        return "its workers were not traced"
    if loader.delivered.height < _FEWEST_TO_REPLAY or not loader.rate or not loader.samples:
        return f"it delivered only {words.count(loader.delivered.height, 'batch')}"
    if loader.untraced_batches() == loader.delivered.height:
        return "none of its loading was recorded"
    gap = in_timing(loader) or _in_cpu_time(loader)
    return gap.reason if gap else None


def as_seen(loader: LoaderTrace, amounts: dict[str, float]) -> dict[str, float]:
    """Rename "blocked" where it cannot be told from waiting for a core."""
    if loader.main.sees_queueing:
        return amounts
    return {_BLOCKED.get(name, name): amount for name, amount in amounts.items() if name not in _QUEUED}

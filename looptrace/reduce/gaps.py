"""What a capture lacks, and so what must not be concluded from it."""

from looptrace import plugins, words
from looptrace.profile.evidence import Gap
from looptrace.profile.waits import LOADING_BLOCKED, OFF_CPU, QUEUED
from looptrace.read import Capture, Process
from looptrace.read.intervals import Intervals
from looptrace.reduce.cores import cores_of
from looptrace.reduce.sums import BLOCKED, LENGTH, share_of
from looptrace.reduce.trace import LoaderTrace

_BLOCKED = {"blocked": OFF_CPU, LOADING_BLOCKED: f"loading: {OFF_CPU}"}
_QUEUED = ("waiting for a core", QUEUED)
_NEGLIGIBLE = 0.1
_MEASURE_IT = "Measure other settings with `looptrace sweep`, or trace it where /proc is whole."


def has_lost_a_probe(loader: LoaderTrace) -> bool:
    notes = (note for process in (loader.main, *loader.workers) for note in process.notes)
    return any(note["topic"] == "probe-failed" and note["observes"] in loader.essential_probes for note in notes)


def in_records(loader: LoaderTrace) -> Gap | None:
    if loader.capture.is_damaged:
        return Gap("some of this run's records are damaged or missing", "See the note below.")
    if not plugins.library_of(loader.record.kind):
        reason = f"this looptrace does not know loaders of the kind {loader.record.kind!r}"
        return Gap(reason, "Install the plug-in that recorded it, or upgrade looptrace, and report on the run again.")
    if has_lost_a_probe(loader):
        return Gap("only part of this loader's work was recorded", "See the note below.")
    if gap := loader.why_unseen():
        return gap
    if loader.record.unreached_workers or loader.capture.job.is_excerpt or loader.delivered.is_empty():
        return None
    # The batches that workers had loaded before we came are like the rest.
    if (untraced := loader.untraced_batches()) < (1 if loader.is_attached else 0.25) * loader.delivered.height:
        return None
    if loader.is_attached:
        return Gap("no batch was seen both being loaded and reaching the loop", "Watch it for longer, with --for.")
    library = f"{loader.model.phrases['library']} {loader.facts.get('version') or ''}".strip()
    return Gap(
        f"the loading of {untraced:,} of {words.count(loader.delivered.height, 'batch')} was not recorded",
        f"Unless a note says why, this {library}, or a subclass of its loader, works in a way that looptrace does "
        "not know. A newer looptrace may.",
    )


def pauses(capture: Capture, process: Process) -> Intervals:
    """When the process was suspended, or at a debugger's prompt."""
    prompts = {note["start"]: note["end"] for note in process.notes if note["topic"] == "debugger"}
    stretches = [*capture.launches[process.launch].pauses, *prompts.items()]
    return Intervals.between(
        [(start + process.shift, end + process.shift if end else process.end) for start, end in stretches]
    )


def sees_cpu_use(loader: LoaderTrace) -> bool:
    """A sandbox such as gVisor shows nothing of the machine, but the job's own CPU time will do."""
    gauges = ("machine_busy", None), ("cpu", loader.main.id)
    readings = (loader.gauges.growth(gauge, process, loader.working_time) for gauge, process in gauges)
    return loader.main.sees_queueing or any(reading is not None for reading in readings)


def in_cores(loader: LoaderTrace) -> Gap | None:
    """Loading may be short of cores without showing it. Cores that were seen to be free rule that out."""
    if loader.main.sees_queueing:
        return None
    if not sees_cpu_use(loader):
        return Gap("this system does not say whether any core was free", _MEASURE_IT)
    off_cpu, cores = share_of(loader.fetches, BLOCKED), cores_of(loader)
    if off_cpu > _NEGLIGIBLE and (cores.are_full or cores.allowed < cores.given):
        reason = f"loading was {OFF_CPU} for {words.percent(off_cpu)} of its time while the cores were full"
        return Gap(f"{reason}, and this system does not say whether it was waiting for one", _MEASURE_IT)
    return None


def as_seen(loader: LoaderTrace, amounts: dict[str, float]) -> dict[str, float]:
    """Rename "blocked" where it cannot be told from waiting for a core."""
    if loader.main.sees_queueing:
        return amounts
    return {_BLOCKED.get(name, name): amount for name, amount in amounts.items() if name not in _QUEUED}


def notes_on(loader: LoaderTrace) -> list[str]:
    notes = []
    if unreached := len(loader.record.unreached_workers):
        estimate = words.when(loader.facts.get("stream"), " Its sample count assumes full batches.")
        notes.append(
            f"{loader.name}: {unreached} of its workers were already running when tracing began and cannot be reached, "
            f"so their samples are missing. Enter trace() before they start, or use `looptrace run`.{estimate}"
        )
    if (
        loader.of_kind("prefetch").height
        and 2 * loader.of_kind("wait").filter(LENGTH == 0).height > loader.delivered.height
    ):
        notes.append(
            f"{loader.name}: a thread prefetches its batches, and the loop's waits were sampled. A batch that was "
            "not waited for counts as taken when it was ready, so if they pile up, the rate is the thread's."
        )
    return notes

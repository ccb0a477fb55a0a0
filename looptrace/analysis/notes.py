"""What a reader must know about how much of the run was seen."""

from looptrace import words
from looptrace.analysis import gaps
from looptrace.model import Capture
from looptrace.model.launchers import missing_ranks
from looptrace.model.libraries import KNOWN
from looptrace.model.libraries.watched import names_not_found, what_to_watch
from looptrace.model.trace import LENGTH, LoaderTrace

_FROM_PROC = {
    "thread_cpu": "each thread's CPU time",
    "private": "each worker's own memory",
    "disk_read": "reads from disk",
    "machine_busy": "how busy the cores were",
}

_UNREACHED = (
    " If the job has one, check that it keeps the PYTHONPATH that it is given, as `PYTHONPATH=$PYTHONPATH:src` does, "
    "and that its Python is 3.10 or later and runs without -I, -E or -S."
)


def run_notes(capture: Capture, loaders: list[LoaderTrace]) -> list[str]:
    losses = list(filter(None, (_write_failure(capture), _probe_failures(capture))))
    # A file that was being made as the disk filled is cut short, which needs no warning of its own.
    notes = [*losses, *(() if capture.job.get("write_failure") else capture.problems)]
    if "status" not in capture.job and not capture.job.get("is_excerpt"):
        notes.append("The end of this run was not recorded: it is still going, or its launcher was killed.")
    if not (loaders or losses or capture.problems or capture.budget.totals or missing_ranks(capture)):
        notes.append(_why_empty(capture))
    notes += filter(
        None,
        (
            *names_not_found(capture),
            missing_ranks(capture),
            capture.no_stacks,
            _pauses(capture, loaders),
            _without_proc(capture),
            _clocks(capture),
            _detail(capture),
            _thinning(capture),
        ),
    )
    for loader in loaders:
        if loader.record.unreached_workers:
            estimate = " Its sample count assumes full batches." if loader.facts.get("stream") else ""
            notes.append(
                f"{loader.name}: {len(loader.record.unreached_workers)} of its workers were already running when "
                "tracing began and cannot be reached, so their samples are missing. Enter trace() before they start, "
                f"or use `looptrace run`.{estimate}"
            )
        if loader.of_kind("prefetch").height and _has_unseen_takes(loader):
            notes.append(
                f"{loader.name}: a thread prefetches its batches, and the loop's waits were sampled. A batch that was "
                "not waited for counts as taken when it was ready, so if they pile up, the rate is the thread's."
            )
        notes += () if losses else loader.notes()
    return notes + _budget(capture, loaders)


def _has_unseen_takes(loader: LoaderTrace) -> bool:
    return bool(2 * loader.of_kind("wait").filter(LENGTH == 0).height > loader.delivered.height)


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


def _pauses(capture: Capture, loaders: list[LoaderTrace]) -> str | None:
    if not (seconds := max(map(gaps.seconds_paused, loaders), default=0)):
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
    drift = words.when(clocks.basis == "meeting", " They may have drifted further apart since.")
    return f"{start} to within {clocks.uncertainty / 1e6:,.1f} ms, going by {evidence}.{drift}"


def _detail(capture: Capture) -> str | None:
    if count := capture.batches["detailed"].sum():
        return f"--detail slowed {count} {'batch' if count == 1 else 'batches'} by tracing the function calls in them."
    return None


def _thinning(capture: Capture) -> str | None:
    if any(note["topic"] == "thinned" for process in capture.processes for note in process.notes):
        return "To keep the cost down, transforms and threads inside samples were timed in only some batches."
    return None


def _why_empty(capture: Capture) -> str:
    message = f"No {KNOWN} was iterated."
    if status := capture.job.get("status"):
        ending = f"was killed by {words.signal_name(status)}" if status < 0 else f"failed with status {status}"
        message = f"The job {ending} before it iterated a {KNOWN}: see its own output."
    elif suggestion := what_to_watch(capture):
        message += f" {suggestion}"
    elif capture.job.get("way_in") == "run":
        message += _UNREACHED
    return message


def _budget(capture: Capture, loaders: list[LoaderTrace]) -> list[str]:
    budget = capture.budget
    if (first := budget.spent_at if budget.thinned_at is None else budget.thinned_at) is None:
        return []
    thinned = "samples were timed one by one in only some batches"
    if any(loader.setting("threads") for loader in loaders):
        thinned += ", and back-to-back work items on operators' threads were merged"
    note = f"The capture neared its budget of {words.size(budget.size)} after {words.duration(first / 1e9)}."
    note += f" From then on, {thinned}."
    is_short_of_space = budget.size < (capture.job.get("budget") or 0)
    remedy = (
        "A run takes only a twentieth of the disk's free space." if is_short_of_space else "--budget raises the limit."
    )
    if capture.job.get("write_failure"):  # its own note says where the records stop
        return [f"{note} Totals may not cover the whole job."]
    if budget.spent_at is None:
        return [f"{note} Every batch was recorded, so totals are exact. {remedy}"]
    note += (
        f" After {words.duration(budget.spent_at / 1e9)} it was spent, and only totals were kept. Samples, batches, "
        "the rate and the wait are for the whole job; the timeline stops there, and the diagnosis only looks for "
        f"a change. {remedy}"
    )
    shown = {loader.record.key for loader in loaders}
    return [note] + [
        f"{totals.name} began after the budget was spent, so it has only totals: {totals.samples:,} samples in "
        f"{totals.batches:,} batches, for which the loop waited {words.duration(totals.waiting / 1e9)}."
        for key, totals in budget.totals.items()
        if key not in shown
    ]

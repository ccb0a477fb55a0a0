"""What a reader must know about how much of the run was seen."""

import difflib

from looptrace import plugins, words
from looptrace.profile.job import JobProfile
from looptrace.profile.waits import OFF_CPU
from looptrace.summary.launchers import missing_ranks

_FROM_PROC = {
    "thread_cpu": "each thread's CPU time",
    "private": "each worker's own memory",
    "disk_read": "reads from disk",
    "machine_busy": "how busy the cores were",
}

_MOST_STANDSTILLS = 8  # of the job's machines
_UNSEEN_FROM_OUTSIDE = (
    "Only `looptrace run` sees single samples, batches' bytes, wrong data, lost caches and queues for a disk or server."
)
_UNREACHED = (
    " If the job has one, check that it keeps the PYTHONPATH that it is given, as `PYTHONPATH=$PYTHONPATH:src` does, "
    "and that its Python is 3.10 or later and runs without -I, -E or -S."
)


def run_notes(job: JobProfile) -> list[str]:
    losses, absent = list(filter(None, (_write_failure(job), _probe_failures(job)))), missing_ranks(job)
    # A file that was being made as the disk filled is cut short, which needs no warning of its own.
    notes = [*losses, *(() if job.job.write_failure else job.problems), *plugins.failed_to_load()]
    if not job.has_ended:
        notes.append("The end of this run was not recorded: it is still going, or its launcher was killed.")
    notes += (unseen := [note["reason"] for note in job.noted("unseen")])
    if not (job.loaders or unseen or losses or job.problems or absent or any(part.late_loaders for part in job.parts)):
        notes.append(_why_empty(job))
    no_stacks = [note["reason"] for note in job.noted("no-stacks")[:1]]
    coverage = (_pauses, _without_proc, _clocks, _detail, _thinning, _sampling)
    notes += filter(None, (*_names_not_found(job), absent, *no_stacks, *(describe(job) for describe in coverage)))
    notes += (note for loader in job.loaders for note in (*loader.notes, *(() if losses else loader.library_notes)))
    notes += _budget(job)
    notes += _from_outside(job)
    notes += (
        f"{x.name} could not be diagnosed, through a fault in looptrace: {x.fault}." for x in job.loaders if x.fault
    )
    return list(dict.fromkeys(notes))


def _from_outside(job: JobProfile) -> list[str]:
    watchings = [part.launch.watching for part in job.parts if part.launch.watching]
    stuck = [" ".join(each.standstill) for each in watchings if each.standstill][:_MOST_STANDSTILLS]
    unseen = [_UNSEEN_FROM_OUTSIDE] if watchings and job.loaders and not stuck else []
    return [*stuck, *(remark for each in watchings for remark in each.remarks), *unseen]


def _names_not_found(job: JobProfile) -> list[str]:
    found = {note["name"] for note in job.noted("watching")}
    known = sorted({name for note in job.noted("watchable") for name in note["names"]})
    refused = sorted({note["name"] for note in job.noted("unwatchable")})
    told = [f"{name} is an asynchronous generator, which looptrace cannot watch. It ran as usual." for name in refused]
    for name in (name for name in job.job.watch if name not in found):
        near = difflib.get_close_matches(name.rpartition(":")[2], known, 3, 0.4)
        told.append(
            f"--watch {name} was never found at the top level of the script or of a module that it imported."
            + words.when(near, f" The nearest names: {words.listing(near)}.")
        )
    return told


def _sampling(job: JobProfile) -> str | None:
    if (share := min((rank.examined for rank in job.ranks), default=1.0)) > 0.99:
        return None
    return (
        f"This run is long, so {words.percent(share)} of its batches, from all through it, were read in detail and "
        "stand for the rest. Samples, batches, the rate and the wait count every batch."
    )


def _write_failure(job: JobProfile) -> str | None:
    if not (failure := job.job.write_failure):
        return None
    return (
        f"Recording stopped early ({failure}), and this report covers only what came before. The job was not affected."
    )


def _probe_failures(job: JobProfile) -> str | None:
    """One change in a library can fail several probes, in every worker."""
    failures = job.noted("probe-failed")
    if not failures:
        return None
    observed = list(dict.fromkeys(note["observes"] for note in failures))
    return (
        f"The probe for {words.listing(observed)} failed and turned itself off ({failures[0]['error']}). "
        "The job was not affected, but what the probe would have recorded from then on is missing. "
        "If the library is newer than looptrace, upgrade looptrace."
    )


def _pauses(job: JobProfile) -> str | None:
    if not (seconds := max((loader.paused for loader in job.loaders), default=0)):
        return None
    how = "in a debugger" if job.noted("debugger") else "suspended"
    return f"The loop was {how} for at least {words.duration(seconds)}, and its times and rates include that."


def _without_proc(job: JobProfile) -> str | None:
    if all(part.sees_queueing for part in job.parts):
        return None
    measured = {gauge for part in job.parts for gauge in part.gauges}
    lacking = ["time waiting for a core", *(what for gauge, what in _FROM_PROC.items() if gauge not in measured)]
    return (
        f"Without Linux's /proc, these were not measured: {words.listing(lacking)}. "
        f"Time {OFF_CPU} may be spent blocked or waiting for a core."
    )


def _clocks(job: JobProfile) -> str | None:
    clocks = job.cluster.clocks
    if len(clocks.offsets) == 1:
        return None
    start = f"Times from {len(clocks.offsets)} hosts are lined up"
    if clocks.uncertainty is None:
        return f"{start} by their wall clocks, whose error is unknown: NTP is not steering them all."
    evidence = {"ntp": "what their kernels know from NTP", "meeting": "when their ranks met to start DDP"}[clocks.basis]
    drift = words.when(clocks.basis == "meeting", " They may have drifted further apart since.")
    return f"{start} to within {clocks.uncertainty / 1e6:,.1f} ms, going by {evidence}.{drift}"


def _detail(job: JobProfile) -> str | None:
    if count := sum(rank.detailed_batches for rank in job.ranks):
        return f"--detail slowed {count} {'batch' if count == 1 else 'batches'} by tracing the function calls in them."
    return None


def _thinning(job: JobProfile) -> str | None:
    if job.noted("thinned"):
        return "To keep the cost down, transforms and threads inside samples were timed in only some batches."
    return None


def _why_empty(job: JobProfile) -> str:
    known = plugins.known_loaders()
    message = f"No {known} was iterated."
    if job.job.watching:
        message = f"No DataLoader or DALI pipeline was seen to deliver a batch. {_what_to_watch(job) or ''}".rstrip()
    elif status := job.job.status:
        ending = f"was killed by {words.signal_name(status)}" if status < 0 else f"failed with status {status}"
        message = f"The job {ending} before it iterated a {known}: see its own output."
    elif suggestion := _what_to_watch(job):
        message += f" {suggestion}"
    elif job.job.way_in == "run":
        message += _UNREACHED
    return message


def _what_to_watch(job: JobProfile) -> str | None:
    return next(filter(None, (rank.what_to_watch for rank in job.ranks)), None)


def _budget(job: JobProfile) -> list[str]:
    budget = job.budget
    if (first := budget.spent_at if budget.thinned_at is None else budget.thinned_at) is None:
        return []
    thinned = "samples were timed one by one in only some batches"
    if any(loader.model.setting("threads") for loader in job.loaders):
        thinned += ", and back-to-back work items on operators' threads were merged"
    note = f"The records neared their budget of {words.size(budget.size)} after {words.duration(first / 1e9)}."
    note += f" From then on, {thinned}."
    is_short_of_space = budget.size < (job.job.budget or 0)
    remedy = (
        "A run takes only a twentieth of the disk's free space." if is_short_of_space else "--budget raises the limit."
    )
    if job.job.write_failure:  # Its own note says where the records stop.
        return [] if is_short_of_space else [f"{note} Totals may not cover the whole job."]
    if budget.spent_at is None:
        return [f"{note} Every batch was recorded, so totals are exact. {remedy}"]
    note += (
        f" After {words.duration(budget.spent_at / 1e9)} that was spent, and only totals were kept. Samples, batches, "
        "the rate and the wait are for the whole job; the timeline stops there, and the diagnosis only looks for "
        f"a change. {remedy}"
    )
    return [note] + [
        f"{totals.name} began after the budget was spent, so it has only totals: {totals.samples:,} samples in "
        f"{totals.batches:,} batches, for which the loop waited {words.duration(totals.waiting / 1e9)}."
        for part in job.parts
        for totals in part.late_loaders
    ]

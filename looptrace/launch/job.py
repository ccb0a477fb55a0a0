"""Runs a command with tracing switched on in every Python that it starts."""

import contextlib
import os
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from looptrace import plugins, words
from looptrace.errors import LooptraceError
from looptrace.launch.folder import DELETED, EARLIER_RUN_KEPT, RunFolder, claim
from looptrace.launch.orphans import hand_down, let_orphans_finish
from looptrace.launch.reporting import reduce_in_a_child
from looptrace.launch.siblings import launcher_count, part_name
from looptrace.launch.signals import SignalForwarder, interruptible
from looptrace.launch.stopping import StopAfter, Stopper
from looptrace.launch.watch import Watch, attempt
from looptrace.observe.live.stalls import StallWatch
from looptrace.probes import data_check
from looptrace.record import boot
from looptrace.record.budget import DEFAULT_BUDGET
from looptrace.record.session import CAPTURE_VARIABLE, WATCH_VARIABLE
from looptrace.redaction import safe_command


@dataclass(frozen=True)
class Job:
    command: list[str]
    label: str
    stop_after: StopAfter | None = None
    native: bool = True
    detail: bool = False
    stall_after: float | None = 30.0
    """Seconds without progress in one sample, after which to warn."""
    overrides: tuple[dict[str, Any], ...] = ()
    """Settings to impose, each with a name, a value, and the loader that it is for or None."""
    budget: int = DEFAULT_BUDGET
    stacks: bool = True
    watch: tuple[str, ...] = ()
    give_up_after: float | None = None
    """With `stop_after`: seconds without any progress in loading, after which the job is stopped too."""
    is_reported: bool = True
    check_data_for: float | None = None
    """With --check-data, the seconds for which each loader's samples are fingerprinted."""


@dataclass(frozen=True)
class Ending:
    status: int
    """The job's own: negative for a signal."""
    stopped: bool
    to_report: Path | None
    """The run, unless there is none to report on, or another of the job's launchers will write the report."""


def run(job: Job, output: Path | None, say: Callable[[str], None]) -> Ending:
    options: dict[str, Any] = {
        "began": time.monotonic_ns(),
        "python": sys.executable,
        "command": safe_command(job.command),
        "native": job.native,
        "detail": job.detail,
        "budget": job.budget,
        "sample_stacks": job.stacks,
        "watch": job.watch,
        "launchers": launcher_count(job.command),
        "overrides": job.overrides,
        "batch_limit": job.stop_after and job.stop_after.batches,
        **data_check.options_for(job.check_data_for),
    }
    for failure in plugins.failed_to_load():
        say(failure)
    folder = claim(output, job.label, options, part_name(job.command), say)
    with SignalForwarder(folder.control.erase_hash_key) as forwarder:
        watch = Watch(folder.resolved, folder.control, "run")
        try:
            process = forwarder.start(job.command, _environment(folder.capture, job.watch))
        except OSError as error:
            folder.discard()
            raise LooptraceError(f"cannot run {job.command[0]}: {error.strerror}") from None
        sampler = watch.follow(process.pid, leave_out=forwarder.witness)
        stopper = Stopper(job.stop_after, job.give_up_after, folder.control, folder.capture, process.pid, sampler, say)
        chores = [sampler.sample_if_due, watch.mind_disk, watch.pauses.check_if_due, stopper.act]
        if job.stall_after is not None:
            stalls = StallWatch(folder.capture, job.stall_after, watch.writer, say, watch.pauses.stretches, job.stacks)
            chores.append(stalls.check_if_due)
        while process.poll() is None:
            if numbers := forwarder.wait(min(map(attempt, chores))):
                sampler.sample()  # the last chance to learn who the job's children are
                forwarder.pass_on(numbers)
            if forwarder.pause:
                watch.pauses.add(*forwarder.pause)
    status, stopped = process.returncode, stopper.has_interrupted
    # The status is the job's, whatever goes wrong from here on.
    with contextlib.suppress(KeyboardInterrupt, Exception), interruptible():
        watch.writer.note("gone", pid=process.pid, time=time.monotonic_ns())
        if -status in forwarder.heard:
            hand_down(-status, forwarder.heard[-status], sampler, folder.capture)
        let_orphans_finish(sampler, folder.capture)
        if stopped:
            stopper.clear_away()
    try:
        watch.finish(status, stopped, gave_up_after=job.give_up_after if stopper.has_given_up else None)
        return Ending(status, stopped, _close(job, folder, watch.was_deleted, status == 0, say))
    except Exception as error:
        say(f"the run could not be closed ({error!r}). `looptrace report {folder.path}` may still read it.")
        return Ending(status, stopped, None)


def _close(
    job: Job, folder: RunFolder, was_deleted: bool, has_succeeded: bool, say: Callable[[str], None]
) -> Path | None:
    # Each of a job's launchers reduces its own ranks, so that the last to end has only to merge their profiles.
    is_a_part = folder.whole and job.is_reported and not was_deleted
    folder.release(meanwhile=(lambda: reduce_in_a_child(folder.resolved)) if is_a_part else None)
    asked_for = folder.whole or folder.path
    if was_deleted:
        say(DELETED.format(asked_for))
        return None
    if (run := folder.settle(has_succeeded)) is None:
        whose = words.when(job.is_reported, "the last to end writes the report, or ")
        say(f"this part of the job has ended; {whose}`looptrace report {asked_for}`")
    elif run != asked_for:
        say(EARLIER_RUN_KEPT.format(asked_for, run))
    return run


def _environment(capture: Path, watch: tuple[str, ...]) -> dict[str, str]:
    inherited = [path for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path != boot.FOLDER]
    search_path = [boot.FOLDER, *(inherited if inherited != [""] else [])]
    ours = {"PYTHONPATH": os.pathsep.join(search_path), CAPTURE_VARIABLE: str(capture)}
    return {**os.environ, **ours, **({WATCH_VARIABLE: " ".join(watch)} if watch else {})}

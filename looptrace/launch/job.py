"""Runs a command with tracing switched on in every Python that it starts."""

import contextlib
import os
import signal
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from looptrace.capture import boot
from looptrace.capture.budget import DEFAULT_BUDGET
from looptrace.capture.control import Control
from looptrace.capture.session import CAPTURE_VARIABLE, WATCH_VARIABLE
from looptrace.errors import LooptraceError
from looptrace.launch.folder import claim, is_last_to_end
from looptrace.launch.orphans import hand_down, let_orphans_finish
from looptrace.launch.sampler import Sampler
from looptrace.launch.siblings import part_name
from looptrace.launch.signals import Relay, interruptible
from looptrace.launch.watch import Watch, attempt
from looptrace.live.stalls import StallWatch

# Each signal, and how long the job then has to leave.
_ESCALATION = ((signal.SIGINT, 10.0), (signal.SIGTERM, 5.0), (signal.SIGKILL, float("inf")))
_STOP_POLL_S = 0.02


@dataclass(frozen=True)
class StopAfter:
    seconds: float | None = None
    batches: int | None = None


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


@dataclass(frozen=True)
class Ending:
    folder: Path
    status: int
    """The job's own: negative for a signal."""
    stopped: bool
    was_deleted: bool
    is_ours_to_report: bool
    """False when the folder is shared, and another of the job's launchers will write the report."""


def run(job: Job, output: Path | None, say: Callable[[str], None]) -> Ending:
    options: dict[str, Any] = {
        "began": time.monotonic_ns(),
        "python": sys.executable,
        "native": job.native,
        "detail": job.detail,
        "budget": job.budget,
        "stacks": job.stall_after is not None,
        "sample_stacks": job.stacks,
        "watch": job.watch,
        "overrides": job.overrides,
        "batch_limit": job.stop_after and job.stop_after.batches,
    }
    folder = claim(output, job.label, options, part_name(job.command), say)
    with Relay() as relay:
        watch = Watch(folder.resolved, folder.control, job.command, "run")
        try:
            process = relay.start(job.command, _environment(folder.capture, job.watch))
        except OSError as error:
            folder.discard()
            raise LooptraceError(f"cannot run {job.command[0]}: {error.strerror}") from None
        sampler = watch.follow(process.pid, leave_out=relay.witness)
        stopper = _Stopper(job.stop_after, folder.control, process.pid, sampler, say)
        chores = [sampler.sample_if_due, watch.mind_budget, watch.pauses.check_if_due]
        if job.stall_after is not None:
            stalls = StallWatch(folder.capture, job.stall_after, watch.writer, say, watch.pauses.stretches, job.stacks)
            chores.append(stalls.check_if_due)
        while process.poll() is None:
            if numbers := relay.wait(min(*map(attempt, chores), stopper.act())):
                sampler.sample()  # the last chance to learn who the job's children are
                relay.pass_on(numbers)
            if relay.pause:
                watch.pauses.add(*relay.pause)
    status = process.returncode
    watch.writer.note("gone", pid=process.pid, time=time.monotonic_ns())
    with contextlib.suppress(KeyboardInterrupt, Exception), interruptible():  # the status is the job's, regardless
        if -status in relay.heard:
            hand_down(-status, relay.heard[-status], sampler, folder.capture)
        let_orphans_finish(sampler, folder.capture)
    if stopper.has_begun:
        stopper.clear_away()
    watch.finish(status, stopper.has_begun)
    was_deleted = watch.was_deleted
    folder.release()
    is_last = folder.whole is None or is_last_to_end(folder.whole)
    return Ending(folder.whole or folder.path, status, stopper.has_begun, was_deleted, is_last)


def _environment(capture: Path, watch: tuple[str, ...]) -> dict[str, str]:
    inherited = [path for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path != boot.FOLDER]
    search_path = [boot.FOLDER, *(inherited if inherited != [""] else [])]
    ours = {"PYTHONPATH": os.pathsep.join(search_path), CAPTURE_VARIABLE: str(capture)}
    return {**os.environ, **ours, **({WATCH_VARIABLE: " ".join(watch)} if watch else {})}


class _Stopper:
    """Carries out --stop-after."""

    def __init__(
        self, limit: StopAfter | None, control: Control, job: int, sampler: Sampler, say: Callable[[str], None]
    ) -> None:
        self._limit = limit
        self._control = control
        self._job = job
        self._sampler = sampler
        self._say = say
        self._steps = iter(_ESCALATION)
        self._next_step_at: float | None = None

    @property
    def has_begun(self) -> bool:
        return self._next_step_at is not None

    def act(self) -> float:
        """Returns the seconds until it should be called again."""
        if self._limit is None:
            return float("inf")
        if self._is_due(self._limit):
            number, patience = next(self._steps)
            self._say(
                f"the job is still running; sending {number.name}"
                if self.has_begun
                else "--stop-after reached; interrupting the job as Ctrl-C would"
            )
            self._next_step_at = time.monotonic() + patience
            self._sampler.sample()
            os.kill(self._job, number)
            self._send(number, beyond_our_group=number == signal.SIGKILL)
        return _STOP_POLL_S

    def clear_away(self) -> None:
        """We ended the job, so any process that it leaves behind is ours to end."""
        self._send(signal.SIGTERM)

    def _is_due(self, limit: StopAfter) -> bool:
        if self._next_step_at is not None:
            return time.monotonic() >= self._next_step_at
        if limit.seconds is None:
            return self._control.limit_reached
        first_batch = self._control.first_batch
        return first_batch > 0 and time.monotonic_ns() - first_batch >= limit.seconds * 1e9

    def _send(self, number: signal.Signals, beyond_our_group: bool = False) -> None:
        """To the job's other processes."""
        for process in self._sampler.processes():
            with contextlib.suppress(psutil.Error, ProcessLookupError):
                # Ctrl-C reaches the foreground group only; a launcher such as torchrun passes it on itself.
                if process.pid != self._job and (beyond_our_group or os.getpgid(process.pid) == os.getpgrp()):
                    process.send_signal(number)

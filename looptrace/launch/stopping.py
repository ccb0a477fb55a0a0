"""Carries out --stop-after, at a moment when an interruption damages nothing of the job's.

At the limit, each loop holds still as it next asks for a batch. The signal follows once the loops are there, their
workers have run out of work, and no process of the job is in the middle of writing a file.
"""

import contextlib
import math
import os
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import psutil

from looptrace.format import Shared, Stop
from looptrace.launch.open_files import FilesBeingWritten
from looptrace.observe.live.activity import activity
from looptrace.observe.live.job import LiveJob
from looptrace.observe.sampler import Sampler
from looptrace.record.control import Control

# Each signal, and how long the job then has to leave.
_ESCALATION = ((signal.SIGINT, 10.0), (signal.SIGTERM, 5.0), (signal.SIGKILL, math.inf))
_POLL_S = 0.02
# A rank may be unable to reach its next batch, because it waits in a collective for one that is holding still.
_PATIENCE_FOR_THE_REST_S = 3.0
_PATIENCE_FOR_ANY_S = 10.0
# A checkpoint may be several files, with a gap after each. But a job that is never done must be stopped in some gap.
_BETWEEN_FILES_S, _PATIENCE_FOR_GAPS_S = 2.0, 60.0
_STUCK_NS = 10**9  # a loop that has waited this long for a batch is as good as holding still
_CATCHING_UP_S = 1.0  # for other ranks to reach the same count of batches


@dataclass(frozen=True)
class StopAfter:
    seconds: float | None = None
    batches: int | None = None


class Stopper:
    def __init__(
        self,
        limit: StopAfter | None,
        give_up_after: float | None,
        control: Control,
        capture: Path,
        job: int,
        sampler: Sampler,
        say: Callable[[str], None],
    ) -> None:
        """With `give_up_after`, a job whose loading makes no progress for that many seconds is stopped too."""
        self._limit, self._give_up_after = limit, give_up_after
        self._control, self._job, self._sampler, self._say = control, job, sampler, say
        self._live, self._files = LiveJob([capture]), FilesBeingWritten(capture)
        self._signals = iter(_ESCALATION)
        self._due_at: float | None = None
        self._next_signal_at: float | None = None
        self._progress_at = self._undisturbed_since = time.monotonic()
        self._wrote_at = -math.inf
        self.has_given_up = False

    @property
    def has_interrupted(self) -> bool:
        return self._next_signal_at is not None

    def act(self) -> float:
        """Returns the seconds until it should be called again."""
        if self._limit is None:
            return math.inf
        now = time.monotonic()
        if self._due_at is None:
            if self._is_due(self._limit):
                self._due_at = self._undisturbed_since = now
        elif self._next_signal_at is None:
            if self._limit.seconds or now >= self._due_at + _CATCHING_UP_S:
                self._control.words[Shared.STOP] = Stop.HOLD
            if self._has_come_to_rest() and self._is_safe_to_signal(self._due_at):
                why = "the job has made no progress" if self.has_given_up else "--stop-after reached"
                self._say(f"{why}; interrupting the job as Ctrl-C would")
                self._send_next_signal()
        elif not self._is_writing() and now >= self._next_signal_at and self._is_safe_to_signal(self._next_signal_at):
            self._say(f"the job is still running; sending {self._send_next_signal().name}")
        return _POLL_S

    def clear_away(self) -> None:
        """We ended the job, so any process that it leaves behind is ours to end."""
        due_at = time.monotonic()
        while self._is_writing() or (self._sampler.processes() and not self._is_safe_to_signal(due_at)):
            time.sleep(_POLL_S)
        self._send(signal.SIGTERM)

    def _is_due(self, limit: StopAfter) -> bool:
        if self._give_up_after and time.monotonic() > self._progress_at + self._give_up_after:
            moments = [doing.since / 1e9 for tail in self._live.tails() if (doing := activity(tail))]
            self._progress_at = max([self._progress_at, *moments])
            self.has_given_up = time.monotonic() > self._progress_at + self._give_up_after
        if limit.seconds is None:
            return self.has_given_up or self._control.limit_reached
        first_batch = self._control.first_batch
        return self.has_given_up or (first_batch > 0 and time.monotonic_ns() - first_batch >= limit.seconds * 1e9)

    def _has_come_to_rest(self) -> bool:
        loops, workers = [], []
        for tail in self._live.tails():
            doing = activity(tail)
            if "worker" in tail.latest:
                workers.append(not (doing and doing.is_working))
            elif doing:
                is_stuck = doing.is_asking and time.monotonic_ns() - doing.since > _STUCK_NS
                loops.append(is_stuck or tail.latest.get("held", {}).get("is_the_loop", False))
        if self._is_writing():
            self._undisturbed_since = time.monotonic()
            return False
        is_any_held = any(loops) or self._control.limit_reached
        patience = _PATIENCE_FOR_THE_REST_S if is_any_held else _PATIENCE_FOR_ANY_S
        return (is_any_held and all(loops + workers)) or time.monotonic() > self._undisturbed_since + patience

    def _is_safe_to_signal(self, due_at: float) -> bool:
        if time.monotonic() < min(self._wrote_at + _BETWEEN_FILES_S, due_at + _PATIENCE_FOR_GAPS_S):
            return False
        self._sampler.sample()  # the last step may have started a process to save in
        return not self._is_writing()

    def _is_writing(self) -> bool:
        """Helpers in a session of their own, such as an experiment tracker's, get no Ctrl-C and are left out."""
        recording = {tail.pid for tail in self._live.tails()}
        processes = [each for each in self._sampler.processes() if each.pid in recording or _is_in_our_group(each)]
        if (path := self._files.first(processes)) is None:
            return False
        if self._wrote_at == -math.inf:
            self._say(f"waiting for the job to finish writing {path}")
        self._wrote_at = time.monotonic()
        return True

    def _send_next_signal(self) -> signal.Signals:
        number, patience = next(self._signals)
        self._next_signal_at = time.monotonic() + patience
        os.kill(self._job, number)
        self._send(number, beyond_our_group=number == signal.SIGKILL)
        self._control.words[Shared.STOP] = Stop.INTERRUPTED
        return number

    def _send(self, number: signal.Signals, beyond_our_group: bool = False) -> None:
        """To the job's other processes. Ctrl-C reaches one group only; a launcher such as torchrun passes it on."""
        self._sampler.sample()
        for process in self._sampler.processes():
            if process.pid != self._job and (beyond_our_group or _is_in_our_group(process)):
                with contextlib.suppress(psutil.Error):
                    process.send_signal(number)


def _is_in_our_group(process: psutil.Process) -> bool:
    try:
        return os.getpgid(process.pid) == os.getpgrp()
    except OSError:
        return False

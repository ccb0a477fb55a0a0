"""Watches a job for a while, and writes what was seen as a run."""

import contextlib
import os
import shlex
import signal
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from looptrace import words
from looptrace.attach import access, jobs
from looptrace.attach.invoker import Invoker
from looptrace.attach.recording import Recording
from looptrace.attach.standstill import Standstill, describe, still_for
from looptrace.errors import LooptraceError
from looptrace.launch.folder import EARLIER_RUN_KEPT, claim
from looptrace.launch.reporting import reduce_in_a_child
from looptrace.launch.siblings import launcher_count, part_name

USUAL_PATIENCE_S = 5.0
_FIRST_ANSWER_S, _CHECK_EVERY_S = 0.8, 0.1
_TIMES_THE_LONGEST_PAUSE = 3
_MOST_BATCHES = 300_000


@dataclass(frozen=True)
class Request:
    roots: list[int]
    seconds: float
    watch: tuple[str, ...] = ()
    patience: float | None = USUAL_PATIENCE_S
    """Seconds without progress after which the job is taken to be stuck, and is watched no longer."""


@dataclass(frozen=True)
class Result:
    run: Path | None
    """None if another of the job's nodes is to write the report."""
    is_answered: bool
    """The job is stuck, and where it stands has been told."""


def refuse_if_traced(roots: list[int]) -> None:
    if run := jobs.run_tracing(roots):
        where = shlex.quote(str(run))
        raise LooptraceError(
            f"this job is already being traced. Use `looptrace top {where}` or `looptrace report {where}`."
        )


def attach(request: Request, output: Path | None, say: Callable[[str], None], answer: Callable[[str], None]) -> Result:
    """`answer` is for results, and `say` for all else."""
    refuse_if_traced(request.roots)
    access.check(request.roots)
    invoker, script = Invoker(), jobs.script_of(request.roots[0]) or "attach"
    label = os.path.basename(script).removesuffix(".py").rpartition(".")[2]
    with invoker.for_a_moment():
        folder = claim(output, label, {"launchers": launcher_count()}, part_name(), say)
    try:
        recording = Recording(request.roots, request.watch, folder.control.budget)
        standstill = _Vigil(request, recording, say, answer).keep()
        recording.finish(standstill)
        invoker.for_good()
        recording.save(folder.capture)
    except BaseException as error:
        folder.discard()
        if isinstance(error, OSError):
            raise LooptraceError(f"cannot write the run to {folder.path}: {error.strerror}.") from None
        raise
    if recording.observer.shared.delivered or standstill:
        folder.control.mark_first_batch(recording.observer.began)
    folder.control.close()
    folder.release(meanwhile=(lambda: reduce_in_a_child(folder.resolved)) if folder.whole else None)
    asked_for = folder.whole or folder.path
    if (run := folder.settle(has_succeeded=True)) is None:
        say(f"this node's part is written. The last to end writes the report, or `looptrace report {asked_for}` does.")
    elif run != asked_for:
        say(EARLIER_RUN_KEPT.format(asked_for, run))
    return Result(run, is_answered=standstill is not None)


class _Vigil:
    """Decides when to stop watching, and tells of a job that stands still as soon as it does."""

    def __init__(
        self, request: Request, recording: Recording, say: Callable[[str], None], answer: Callable[[str], None]
    ) -> None:
        self._request, self._recording, self._observer = request, recording, recording.observer
        self._say, self._answer = say, answer
        self._is_interrupted = self._has_told = False
        self._told: Standstill | None = None
        self._still_s = self._longest_pause_s = self._check_due = 0.0

    def keep(self) -> Standstill | None:
        """Returns where the job stands, if it is stuck."""
        request, observer = self._request, self._observer
        command = jobs.in_brief(self._recording.command)
        self._say(f"watching pid {request.roots[0]} ({command}) for {request.seconds:g} s. Ctrl-C ends that early.")
        with self._until_interrupted():
            observer.run(request.seconds, self._should_stop)
        if observer.has_job_ended or not observer.members:
            return None
        if (seconds := still_for(observer)) < _FIRST_ANSWER_S:
            return None
        standstill = describe(observer, seconds)
        if not (self._told or self._is_stuck(standstill.known_seconds, request.patience or USUAL_PATIENCE_S)):
            return None
        if not self._told:
            self._tell(standstill)
        if request.patience and observer.ended - observer.began < request.seconds * 1e9:
            still = words.long_duration(standstill.known_seconds)
            self._say(
                f"it has not moved for {still}, so looptrace stops watching. If it is only slow, add --stall-after 0."
            )
        return standstill

    def _should_stop(self) -> bool:
        self._recording.take_readings()
        if (now := time.monotonic()) >= self._check_due:
            self._check_due = now + _CHECK_EVERY_S
            if self._is_stuck(self._check(), self._request.patience):
                return True
        return self._is_interrupted or self._observer.shared.delivered >= _MOST_BATCHES

    def _check(self) -> float:
        """Returns for how long the job is known not to have moved."""
        before, self._still_s = self._still_s, still_for(self._observer)
        if self._still_s < before:
            self._longest_pause_s = max(self._longest_pause_s, before)
            if self._told:
                self._say("it has moved on, so it is slow and not stuck. Still watching.")
            self._told = None
        elif self._still_s >= _FIRST_ANSWER_S and not (self._has_told or self._observer.shared.delivered):
            self._tell(describe(self._observer, self._still_s))
        return self._still_s + (self._told.known_seconds - self._told.seconds if self._told else 0)

    def _is_stuck(self, still_s: float, patience: float | None) -> bool:
        return patience is not None and still_s >= max(patience, _TIMES_THE_LONGEST_PAUSE * self._longest_pause_s)

    def _tell(self, standstill: Standstill) -> None:
        self._told, self._has_told = standstill, True
        self._answer(f"\nThe job has made no progress for {words.long_duration(standstill.known_seconds)} or more.\n")
        for line in standstill.lines:
            self._answer(f"  {words.printable(line)}")
        self._answer("")

    @contextlib.contextmanager
    def _until_interrupted(self) -> Iterator[None]:
        def interrupt(*_: object) -> None:
            self._is_interrupted = True

        numbers = [x for x in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if signal.getsignal(x) != signal.SIG_IGN]
        earlier = {number: signal.signal(number, interrupt) for number in numbers}
        try:
            yield
        finally:
            for number, handler in earlier.items():
                signal.signal(number, handler)

"""Passes signals on to the job, exactly once.

The job stays in our process group, so that the terminal treats it as it would untraced. A signal
sent to the group, such as Ctrl-C, reaches it directly; one sent to us alone must be passed on.
The two look the same from here, so a witness process in the group says whether it got one too.
"""

import contextlib
import os
import resource
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from typing import NoReturn

from looptrace.launch.orphans import kill_family

_END_NOTHING = ("CHLD", "CONT", "URG", "WINCH", "INFO", "STOP", "TSTP", "TTIN", "TTOU")
_CANNOT_BE_SURVIVED = ("KILL", "SEGV", "BUS", "FPE", "ILL", "TRAP", "SYS")
_WITNESS_PATIENCE_S, _ANSWER_PATIENCE_S = 0.05, 5.0
_SHORTEST_PAUSE_NS = 200_000_000
_DISMISSED = 0


def _fatal_signals() -> list[int]:
    """Those that would end us. What was ignored when we started, as under nohup, must stay ignored for the job."""
    others = {getattr(signal, "SIG" + name, None) for name in (*_END_NOTHING, *_CANNOT_BE_SURVIVED)}
    return [n for n in signal.valid_signals() if n not in others and signal.getsignal(n) != signal.SIG_IGN]


def _handle(numbers: list[int], handler: Callable[..., object] = lambda *_: None) -> None:
    for number in numbers:
        signal.signal(number, handler)


class SignalForwarder:
    """Once entered, no signal that can be caught ends the launcher: only `exit_as` does, with the job's status."""

    def __init__(self, if_killed: Callable[[], None]) -> None:
        """`if_killed` is called in another process, should SIGKILL end the launcher."""
        self._if_killed = if_killed
        self.heard: dict[int, bool] = {}
        """Each signal that the job has had, and whether our whole group got it."""
        self.pause: tuple[int, int] | None = None
        """Set by `wait` if the group has just been continued: a stretch in which it was certainly stopped."""

    def __enter__(self) -> "SignalForwarder":
        watched = [*_fatal_signals(), signal.SIGCONT]
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, watched)
        questions, self._ask = os.pipe()
        self._hear, answers = os.pipe()
        self.witness = os.fork()
        if self.witness == 0:
            _run_witness(questions, answers, self._if_killed)
        os.close(questions)
        os.close(answers)
        self._woken, self._wake = os.pipe()
        os.set_blocking(self._wake, False)
        signal.set_wakeup_fd(self._wake, warn_on_full_buffer=False)
        _handle([*watched, signal.SIGCHLD])
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        self._awake_at = time.monotonic_ns()
        return self

    def start(self, command: list[str], environment: dict[str, str]) -> "subprocess.Popen[bytes]":
        missed = self.wait(0)  # the job was not yet in our group, so it missed even those sent to the group
        process = subprocess.Popen(command, env=environment, close_fds=False)
        self._job = process.pid
        self._tell_witness(process.pid)
        for number in missed:
            self.heard[number] = self._witnessed(number)
            os.kill(process.pid, number)
        return process

    def wait(self, seconds: float) -> set[int]:
        """Sleep until a signal or the job's end wakes us. Returns the signals to give to `pass_on`."""
        began = time.monotonic_ns()
        select.select([self._woken], [], [], seconds)
        # Asked again, since a wait that a signal ends after its time is up reports nothing.
        numbers = set(os.read(self._woken, 256)) if select.select([self._woken], [], [], 0)[0] else set()
        busy, overslept = (self._awake_at, began), (began + round(seconds * 1e9), time.monotonic_ns())
        self._awake_at, self.pause = overslept[1], None
        if signal.SIGCONT in numbers and self._witnessed(signal.SIGCONT):
            self.pause = next((lost for lost in (overslept, busy) if lost[1] - lost[0] > _SHORTEST_PAUSE_NS), None)
        return numbers - {signal.SIGCHLD, signal.SIGCONT}

    def pass_on(self, numbers: set[int]) -> None:
        for number in numbers:
            self.heard[number] = reached_group = self._witnessed(number)
            with contextlib.suppress(ProcessLookupError, PermissionError):
                if not reached_group or os.getpgid(self._job) != os.getpgrp():
                    os.kill(self._job, number)

    def __exit__(self, *_: object) -> None:
        for number in self.wait(0):  # what killed the job may have reached it before us
            self.heard[number] = self._witnessed(number)
        self._tell_witness(_DISMISSED)
        os.kill(self.witness, signal.SIGKILL)
        os.waitpid(self.witness, 0)
        signal.set_wakeup_fd(-1)
        for descriptor in (self._ask, self._hear, self._woken, self._wake):
            os.close(descriptor)

    def _witnessed(self, number: int) -> bool:
        self._tell_witness(-number)
        return bool(select.select([self._hear], [], [], _ANSWER_PATIENCE_S)[0]) and os.read(self._hear, 1) == b"y"

    def _tell_witness(self, message: int) -> None:
        with contextlib.suppress(OSError):
            os.write(self._ask, message.to_bytes(8, "little", signed=True))


def _run_witness(questions: int, answers: int, if_killed: Callable[[], None]) -> NoReturn:
    """Each message is the job's pid, a negated signal to look for, or a dismissal."""
    try:
        kept = sorted((questions, answers))
        os.closerange(0, kept[0])
        os.closerange(kept[0] + 1, kept[1])
        os.closerange(kept[1] + 1, kept[1] + 64)
        job = _DISMISSED
        last_taken: dict[int, float] = {}
        while data := os.read(questions, 8):
            message = int.from_bytes(data, "little", signed=True)
            if message >= 0:
                job = message
                continue
            # Signals are blocked here, so two in quick succession merge into one, though the launcher may see both.
            is_repeat = time.monotonic() < last_taken.get(-message, 0) + _WITNESS_PATIENCE_S
            if was_pending := _take_pending(-message):
                last_taken[-message] = time.monotonic()
            with contextlib.suppress(BrokenPipeError):
                os.write(answers, b"y" if was_pending or is_repeat else b"n")
        if job != _DISMISSED:  # the launcher got SIGKILL, which it could not pass on
            if_killed()
            kill_family(job)
    finally:
        os._exit(0)


def _take_pending(number: int) -> bool:
    deadline = time.monotonic() + _WITNESS_PATIENCE_S
    while number not in signal.sigpending():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.005)
    signal.sigwait([number])
    return True


@contextlib.contextmanager
def interruptible() -> Iterator[None]:
    """For slow work after the job's end: a signal raises KeyboardInterrupt, once."""
    fatal = _fatal_signals()

    def interrupt(*_: object) -> NoReturn:
        _handle(fatal)
        raise KeyboardInterrupt

    try:
        _handle(fatal, interrupt)
        yield
    finally:
        _handle(fatal)


def become(command: list[str]) -> NoReturn:
    """Replace this process with the job, as if we had never been there."""
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # which Python ignores
        signal.signal(number, signal.SIG_DFL)
    os.execvp(command[0], command)


def exit_as(status: int) -> NoReturn:
    """End this process the way the job ended. A negative status is a signal."""
    with contextlib.suppress(OSError, ValueError):
        sys.stderr.flush()
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # the job's core dump is the one that matters
        with contextlib.suppress(OSError):  # SIGKILL has no handler to reset
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os._exit(status if status >= 0 else 128 - status)  # sys.exit would make it 120 if nobody reads our stderr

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
import sys
import time
from types import TracebackType
from typing import NoReturn

_RELAYED = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)
_WITNESS_PATIENCE_S = 0.05
_DISMISSED = 0


class Relay:
    """While entered, holds the signals that would end the launcher. Call `follow` once the job has a pid."""

    def __enter__(self) -> "Relay":
        # What was ignored when we started, as under nohup, must stay ignored for the job.
        relayed = [number for number in _RELAYED if signal.getsignal(number) != signal.SIG_IGN]
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, relayed)
        questions, self._ask = os.pipe()
        self._hear, answers = os.pipe()
        self.witness = os.fork()
        if self.witness == 0:
            _bear_witness(questions, answers)
        os.close(questions)
        os.close(answers)
        self._woken, self._wake = os.pipe()
        os.set_blocking(self._wake, False)
        signal.set_wakeup_fd(self._wake)
        self._handlers = {number: signal.signal(number, lambda *_: None) for number in (*relayed, signal.SIGCHLD)}
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return self

    def follow(self, job: int) -> None:
        self._job = job
        self._tell_witness(job)

    def sleep(self, seconds: float) -> None:
        """Wait until a signal or the job's end wakes us, and pass on what needs it."""
        if select.select([self._woken], [], [], seconds)[0]:
            for number in set(os.read(self._woken, 64)) - {signal.SIGCHLD}:
                with contextlib.suppress(ProcessLookupError):
                    if not self._witnessed(number) or os.getpgid(self._job) != os.getpgrp():
                        os.kill(self._job, number)

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._tell_witness(_DISMISSED)
        os.kill(self.witness, signal.SIGKILL)
        os.waitpid(self.witness, 0)
        signal.set_wakeup_fd(-1)
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        for descriptor in (self._ask, self._hear, self._woken, self._wake):
            os.close(descriptor)

    def _witnessed(self, number: int) -> bool:
        self._tell_witness(-number)
        return bool(select.select([self._hear], [], [], 1)[0]) and os.read(self._hear, 1) == b"y"

    def _tell_witness(self, message: int) -> None:
        with contextlib.suppress(OSError):
            os.write(self._ask, message.to_bytes(8, "little", signed=True))


def _bear_witness(questions: int, answers: int) -> NoReturn:
    """Each message is the job's pid, a negated signal to look for, or a dismissal."""
    try:
        kept = sorted((questions, answers))
        os.closerange(0, kept[0])
        os.closerange(kept[0] + 1, kept[1])
        os.closerange(kept[1] + 1, kept[1] + 64)
        job = _DISMISSED
        while data := os.read(questions, 8):
            message = int.from_bytes(data, "little", signed=True)
            if message < 0:
                os.write(answers, b"y" if _take_pending(-message) else b"n")
            else:
                job = message
        if job != _DISMISSED:  # the launcher got SIGKILL, which it could not pass on
            os.kill(job, signal.SIGKILL)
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


def exit_as(status: int) -> NoReturn:
    """End this process the way the job ended. A negative status is a signal."""
    with contextlib.suppress(OSError, ValueError):
        sys.stderr.flush()
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # the job's core dump is the one that matters
        with contextlib.suppress(OSError):  # SIGKILL has no handler to reset
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    sys.exit(status if status >= 0 else 128 - status)

"""Lets the launcher ask a stalled worker for its Python stack."""

import contextlib
import faulthandler
import os
import signal

from looptrace.capture.recorder import Recorder
from looptrace.format import STACKS_FILE

_FROM_THE_TOP = 5  # libraries take real-time signals from either end of the range


def offer_stack(recorder: Recorder) -> None:
    """Have one unclaimed real-time signal write the stack to a file. The descriptor lasts as long as the worker."""
    if not (recorder.control.options.get("stacks") and hasattr(signal, "SIGRTMAX")):
        return
    number = signal.SIGRTMAX - _FROM_THE_TOP
    if signal.getsignal(number) == signal.SIG_DFL:
        with contextlib.suppress(OSError):
            descriptor = os.open(
                os.path.join(recorder.folder, STACKS_FILE), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666
            )
            # Only the interrupted thread: walking the frames of one that is running can crash.
            faulthandler.register(number, descriptor, all_threads=False)
            recorder.note("stack-signal", number=number)

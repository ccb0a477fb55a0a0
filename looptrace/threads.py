"""The launcher's own threads."""

import signal
import threading


def start_without_signals(thread: threading.Thread) -> None:
    """A thread inherits the signal mask, and this one leaves every signal to the main thread."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        thread.start()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

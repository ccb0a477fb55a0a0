"""Says what is going on when a step takes long enough to wonder."""

import contextlib
import itertools
import sys
import threading
from collections.abc import Iterator

_ERASE_LINE = "\r\x1b[K"


@contextlib.contextmanager
def progress(doing: str, patience_s: float = 1.0) -> Iterator[None]:
    """A terminal gets a running count of seconds, erased at the end. A log gets one line."""
    done = threading.Event()

    def tell() -> None:
        with contextlib.suppress(OSError, ValueError, AttributeError):  # a closed stderr is no reason to fail
            if not done.wait(patience_s):
                _tell_until(done, f"looptrace: {doing}...")

    teller = threading.Thread(target=tell, daemon=True)
    teller.start()
    try:
        yield
    finally:
        done.set()
        teller.join()


def _tell_until(done: threading.Event, message: str) -> None:
    if not sys.stderr.isatty():
        print(message, file=sys.stderr, flush=True)
        return
    for seconds in itertools.count(1):
        print(f"{_ERASE_LINE}{message} {seconds} s", end="", file=sys.stderr, flush=True)
        if done.wait(1):
            break
    print(_ERASE_LINE, end="", file=sys.stderr, flush=True)

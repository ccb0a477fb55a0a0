"""A signal handler can raise anywhere, so an exception caught in our code may still be the program's."""

import sys
from typing import Any


def pass_on_if_the_programs(error: BaseException) -> None:
    """Call this first in any `except` that would swallow `error`."""
    signal = sys.modules["_signal"]
    handlers = {_code_of(signal.getsignal(number)) for number in range(1, signal.NSIG)}
    traceback = error.__traceback__
    while traceback:
        if traceback.tb_frame.f_code in handlers:
            raise error
        traceback = traceback.tb_next


def _code_of(handler: Any) -> object:
    handler = getattr(handler, "func", handler)  # a partial
    return getattr(handler, "__code__", None) or getattr(type(handler).__call__, "__code__", None)

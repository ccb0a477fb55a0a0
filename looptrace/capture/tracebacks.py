"""Keeps looptrace's wrappers out of the program's tracebacks."""

import sys

if sys.version_info < (3, 11):
    import ctypes


def drop_this_frame(error: BaseException) -> None:
    """Call this in an `except` that ends in a bare `raise`, and the traceback reads as it does untraced."""
    error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
    if sys.version_info < (3, 11):  # its `raise` reads sys.exc_info(), which only the C API can set
        parts = [ctypes.py_object(part) for part in (type(error), error, error.__traceback__)]
        for part in parts:
            ctypes.pythonapi["Py_IncRef"](part)  # the call below takes these references over
        ctypes.pythonapi["PyErr_SetExcInfo"](*parts)

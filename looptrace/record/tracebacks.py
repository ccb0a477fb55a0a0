"""Keeps looptrace's wrappers out of the program's tracebacks and warnings."""

import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any, TypeVar

from looptrace.format import WRAPPER_MARK

if sys.version_info < (3, 11):
    import ctypes

Function = TypeVar("Function", bound=Callable[..., Any])


def unseen_by_warnings(wrapper: Function) -> Function:
    """A warning that names its caller then names the same line as it does untraced, and the same filters match it."""
    if type(wrapper) is FunctionType and not wrapper.__code__.co_filename.endswith(WRAPPER_MARK):
        wrapper.__code__ = wrapper.__code__.replace(co_filename=wrapper.__code__.co_filename + WRAPPER_MARK)
    return wrapper


def drop_this_frame(error: BaseException) -> None:
    """Call this in an `except` that ends in a bare `raise`, and the traceback reads as it does untraced."""
    error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
    if sys.version_info < (3, 11):  # its `raise` reads sys.exc_info(), which only the C API can set
        parts = [ctypes.py_object(part) for part in (type(error), error, error.__traceback__)]
        for part in parts:
            ctypes.pythonapi["Py_IncRef"](part)  # the call below takes these references over
        ctypes.pythonapi["PyErr_SetExcInfo"](*parts)

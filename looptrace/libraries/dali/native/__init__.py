"""The C++ probe for DALI's operator threads, which the package builds when it is installed."""

import ctypes
import glob
import os

from looptrace.format import VERSION

_library: ctypes.CDLL | None = None


def path() -> str | None:
    found = glob.glob(os.path.join(glob.escape(os.path.dirname(__file__)), "libdali_threads*.so"))
    return found[0] if found else None


def start(capture_file: str, control_file: str) -> bool:
    global _library
    try:
        _library = _library or ctypes.CDLL(path() or "libdali_threads is not built")
    except OSError:
        return False
    return bool(_library.looptrace_start(os.fsencode(capture_file), os.fsencode(control_file), VERSION))


def wrap_pools() -> bool:
    return bool(_library and _library.looptrace_wrap_pools())


def sees_operators() -> bool:
    """Whether DALI has accepted the library as its NVTX listener."""
    return bool(_library and _library.looptrace_sees_operators())


def stop() -> None:
    if _library:
        _library.looptrace_unwrap_pools()
        _library.looptrace_stop()

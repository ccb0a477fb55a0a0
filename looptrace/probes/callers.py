"""Whose code is calling: the user's, a library's or our own."""

import functools
import os
import sys
import sysconfig
from types import FrameType

from looptrace.installs import library_folder, working_directory
from looptrace.record import session

STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep
_NOT_THE_USERS = (STANDARD_LIBRARY, "<frozen")
_INSTALLED = "-packages" + os.sep
_LOADER_LIBRARIES = ("torch", "nvidia")
_STARTED_IN = working_directory()

CallSite = tuple[tuple[str, int], ...]


def is_own_file(path: str) -> bool:
    """Whether it belongs to looptrace or to a plug-in's probe."""
    return path.startswith(session.own_code)


def is_users_file(path: str) -> bool:
    return not (is_own_file(path) or path.startswith(_NOT_THE_USERS) or _is_a_librarys(path))


@functools.lru_cache(maxsize=4096)
def _is_a_librarys(path: str) -> bool:
    if _INSTALLED in path or path.startswith(_NOT_THE_USERS):
        return _INSTALLED in path
    script = getattr(sys.modules.get("__main__"), "__dict__", {}).get("__file__")
    return library_folder(path, [*_STARTED_IN, *([script] if type(script) is str else [])]) is not None


def call_site() -> CallSite:
    """The user's frames that led here, innermost first, as (file, line)."""
    users: list[tuple[str, int]] = []
    libraries: list[tuple[str, int]] = []
    frame: FrameType | None = sys._getframe()
    while frame and len(users) < 4:
        path = frame.f_code.co_filename
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if is_users_file(path):
            users.append((path, frame.f_lineno))
        elif package not in _LOADER_LIBRARIES and not is_own_file(path) and _is_a_librarys(path):
            libraries.append((path, frame.f_lineno))
        frame = frame.f_back
    return tuple(users or libraries[:4]) or (("unknown", 0),)


def users_frame() -> FrameType | None:
    frame: FrameType | None = sys._getframe()
    while frame and not is_users_file(frame.f_code.co_filename):
        frame = frame.f_back
    return frame

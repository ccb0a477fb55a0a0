"""Open files that a forked worker shares with its parent, and so with every other worker."""

import io
import os
import stat
import weakref
from typing import Any

from looptrace.record.interruptions import pass_on_if_the_programs

# The files seen in any dataset, with the process that saw them first. A fork inherits this along with them.
_first_seen: "weakref.WeakKeyDictionary[io.FileIO, int]" = weakref.WeakKeyDictionary()


def raw_file(value: Any) -> io.FileIO | None:
    value = value.buffer if type(value) is io.TextIOWrapper else value
    value = value.raw if type(value) in (io.BufferedReader, io.BufferedRandom) else value
    return value if type(value) is io.FileIO else None


def inherited_position(file: io.FileIO) -> tuple[int, int] | None:
    """Its offset and size, if it is a readable file that another process opened."""
    try:
        if _first_seen.setdefault(file, os.getpid()) == os.getpid() or not file.readable():
            return None
        status = os.fstat(file.fileno())
        return (os.lseek(file.fileno(), 0, os.SEEK_CUR), status.st_size) if stat.S_ISREG(status.st_mode) else None
    except (OSError, ValueError) as error:  # it has been closed
        pass_on_if_the_programs(error)
        return None

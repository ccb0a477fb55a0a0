"""Tells when a job is in the middle of writing a file, such as a checkpoint."""

import contextlib
import os
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import psutil

_QUIET_S = 5.0  # a file that stays open and unchanged this long is a log or a database, and not a save
# A thread may write to a log for ever. So in the end a file counts only while it grows as fast as a checkpoint does.
_PATIENCE_S, _CHECKPOINT_BYTES_A_SECOND = 60.0, 200_000


class _Sighting(NamedTuple):
    first_seen: float
    written: int
    changed_at: float
    version: tuple[int, int]


class FilesBeingWritten:
    def __init__(self, capture: Path) -> None:
        self._left_out = (f"{capture}{os.sep}", "/dev/", "/proc/", "/sys/")
        self._seen: dict[str, _Sighting] = {}

    def first(self, processes: Iterable[psutil.Process]) -> str | None:
        """The path of one that these processes are writing. Call it again and again, so that changes are seen."""
        changing: list[str] = []
        for process in processes:  # all of them, so that our patience with each file runs at the same time
            with contextlib.suppress(psutil.Error, OSError):
                changing += filter(self._is_changing, self._open_for_writing(process))
        return changing[0] if changing else None

    def _open_for_writing(self, process: psutil.Process) -> Iterator[str]:
        """Logs are left out where they can be known: stdout, stderr, and whatever is only appended to."""
        for file in process.open_files():
            flags = getattr(file, "flags", os.O_RDWR)  # macOS does not say
            is_written = flags & os.O_ACCMODE != os.O_RDONLY and not flags & os.O_APPEND
            if is_written and file.fd > 2 and not file.path.startswith(self._left_out):
                yield file.path

    def _is_changing(self, path: str) -> bool:
        now, status = time.monotonic(), os.stat(path)
        version, age = (status.st_size, status.st_mtime_ns), max(0.0, time.time() - status.st_mtime)
        seen = self._seen.get(path) or _Sighting(now, 0, now - age, version)
        if seen.version != version:  # a second save to the same path begins again from nothing
            growth = max(0, status.st_size - seen.version[0])
            seen = _Sighting(seen.first_seen, seen.written + growth, now, version)
        self._seen[path] = seen
        waited = now - seen.first_seen
        is_a_save = waited < _PATIENCE_S or seen.written > waited * _CHECKPOINT_BYTES_A_SECOND
        return is_a_save and now - seen.changed_at < _QUIET_S

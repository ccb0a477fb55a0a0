"""A small mapped file through which a run's processes share its options and a few flags."""

import json
import mmap
import os
from typing import Any

from looptrace.format import CONTROL_FILE, MAGIC

_CLOSED, _FIRST_BATCH, _LIMIT_REACHED, _WRITE_ERRNO = range(1, 5)
_OPTIONS_OFFSET = 64


class Control:
    def __init__(self, capture_folder: str) -> None:
        with open(os.path.join(capture_folder, CONTROL_FILE), "r+b") as file:
            self.options: dict[str, Any] = json.loads(file.read()[_OPTIONS_OFFSET:])
            self._words = memoryview(mmap.mmap(file.fileno(), _OPTIONS_OFFSET)).cast("q")

    @staticmethod
    def initial_content(options: dict[str, Any]) -> bytes:
        return MAGIC.ljust(_OPTIONS_OFFSET, b"\0") + json.dumps(options).encode()

    @property
    def closed(self) -> bool:
        """The run is over; processes that outlive it stop recording."""
        return self._words[_CLOSED] != 0

    def close(self) -> None:
        self._words[_CLOSED] = 1

    @property
    def first_batch(self) -> int:
        """When any loader first delivered, in monotonic ns, or zero."""
        return self._words[_FIRST_BATCH]

    def mark_first_batch(self, now: int) -> None:
        self._words[_FIRST_BATCH] = self._words[_FIRST_BATCH] or now

    @property
    def limit_reached(self) -> bool:
        """A loader has delivered the batches that --stop-after asked for."""
        return self._words[_LIMIT_REACHED] != 0

    def mark_limit_reached(self) -> None:
        self._words[_LIMIT_REACHED] = 1

    @property
    def write_errno(self) -> int:
        """Why a process could not write its file, or zero. This page outlives a full or deleted folder."""
        return self._words[_WRITE_ERRNO]

    def mark_write_failure(self, error: OSError) -> None:
        self._words[_WRITE_ERRNO] = error.errno or -1

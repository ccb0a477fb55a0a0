"""A small mapped file through which a run's processes share its options and a few flags."""

import json
import os
from array import array
from time import monotonic_ns
from typing import Any

from looptrace.format import CONTROL_FILE, MAGIC, Shared
from looptrace.record.budget import DEFAULT_BUDGET, Budget
from looptrace.record.mapping import map_file

_OPTIONS_OFFSET = 8 * Shared.OPTIONS


def has_delivered(capture_folder: os.PathLike[str]) -> bool:
    """Whether the run in this folder had a batch."""
    try:
        with open(os.path.join(capture_folder, CONTROL_FILE), "rb") as file:
            return any(os.pread(file.fileno(), 8, 8 * Shared.FIRST_BATCH))
    except OSError:
        return False


def options_of(capture_folder: os.PathLike[str]) -> dict[str, Any]:
    """Those of another run. Empty if they cannot be read."""
    try:
        with open(os.path.join(capture_folder, CONTROL_FILE), "rb") as file:
            return dict(json.loads(file.read()[_OPTIONS_OFFSET:]))
    except (OSError, ValueError, TypeError):
        return {}


class Control:
    def __init__(self, capture_folder: str) -> None:
        with open(os.path.join(capture_folder, CONTROL_FILE), "r+b") as file:
            self.options: dict[str, Any] = json.loads(file.read()[_OPTIONS_OFFSET:])
            self.words = memoryview(map_file(file.fileno(), _OPTIONS_OFFSET)).cast("q")
        self.budget = Budget(self.words)

    @staticmethod
    def initial_content(options: dict[str, Any]) -> bytes:
        words = array("q", MAGIC.ljust(_OPTIONS_OFFSET, b"\0"))
        words[Shared.BUDGET] = options.get("budget", DEFAULT_BUDGET)
        return words.tobytes() + json.dumps(options).encode()

    @property
    def closed(self) -> bool:
        """The run is over; processes that outlive it stop recording."""
        return self.words[Shared.CLOSED] != 0

    def close(self) -> None:
        self.words[Shared.CLOSED] = 1
        self.erase_hash_key()

    def erase_hash_key(self) -> None:
        """Without it, no guess at a value of the program's can be tested against the value's hash."""
        self.words[Shared.HASH_KEY] = 0

    @property
    def first_batch(self) -> int:
        """When any loader first delivered, in monotonic ns, or zero."""
        return self.words[Shared.FIRST_BATCH]

    def mark_first_batch(self, now: int) -> None:
        self.words[Shared.FIRST_BATCH] = self.first_batch or now

    @property
    def limit_reached(self) -> bool:
        """A loader has delivered the batches that --stop-after asked for."""
        return self.words[Shared.LIMIT_REACHED] != 0

    def mark_limit_reached(self) -> None:
        self.words[Shared.LIMIT_REACHED] = 1

    @property
    def write_errno(self) -> int:
        """Why a process could not write its file, or zero. This page outlives a full or deleted folder."""
        return self.words[Shared.WRITE_ERRNO]

    @property
    def write_failed_at(self) -> int:
        return self.words[Shared.WRITE_FAILED_AT]

    def mark_write_failure(self, error: OSError) -> None:
        if not self.write_errno:
            self.words[Shared.WRITE_FAILED_AT] = monotonic_ns()
            self.words[Shared.WRITE_ERRNO] = error.errno or -1

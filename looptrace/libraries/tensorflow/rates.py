"""What the probe's notes say of a pipeline's stages: how they were written, how they ran, and what each batch cost."""

from typing import Any

import msgspec
import numpy as np
import polars as pl
from msgspec import Struct

from looptrace.profile.workload import Array
from looptrace.read.notes import AMOUNT, ID, INTEGER, WORKERS, Either, or_null

SOURCE = {
    "name": str,
    "runs_on": Either("caller", "threads"),
    "buffer": ID,
    "per_batch": slice(1e-6, 2**62),
    "function?": or_null(str),
    "place?": or_null((str, ID)),
    "inputs?": [ID],
    "arguments?": {str: INTEGER},
    "callbacks?": [(str, str)],
    **dict.fromkeys(("is_the_users?", "is_fixed?"), bool),
}
READING = {
    "loader": str,
    **dict.fromkeys(("in_epoch", "after_batches", "added_prefetch?"), ID),
    **dict.fromkeys(("waited", "cpu_in_waits"), AMOUNT),
    "rows?": [or_null((AMOUNT, AMOUNT, slice(0, 2**62), WORKERS, AMOUNT, bool))],
}


class Written(Struct):
    """A stage as the program wrote it."""

    name: str
    per_batch: float
    function: str | None = None
    place: tuple[str, int] | None = None
    inputs: list[int] = []
    arguments: dict[str, int] = {}
    callbacks: list[tuple[str, str]] = []
    """How each is called, and its name."""
    is_the_users: bool = False
    is_fixed: bool = False


class Ran(Struct, array_like=True):
    """A stage between two readings, as the probe's `Row` describes it."""

    nanoseconds: int
    elements: int
    per_batch: float
    width: int
    buffer: int
    is_fused: bool


class Rates:
    def __init__(self, notes: list[dict[str, Any]], stages: int, delivered: pl.DataFrame) -> None:
        self.waited, self.cpu_in_waits = (sum(note[name] for note in notes) for name in ("waited", "cpu_in_waits"))
        notes = [note for note in notes if len(note.get("rows", ())) == stages]
        self.has_times = bool(notes)
        self.added_prefetch = max((note.get("added_prefetch", 0) for note in notes), default=0)
        rows = msgspec.convert([note["rows"] for note in notes], list[list[Ran | None]])
        ends = np.array([(note["in_epoch"] << 32) + note["after_batches"] for note in notes], np.int64)
        self._batches = (delivered["epoch"].to_numpy().astype(np.int64) << 32) + delivered["batch"].to_numpy() + 1
        self._seen = [
            [(int(end), row) for end, each in zip(ends, rows, strict=True) if (row := each[number]) and row.elements]
            for number in range(stages)
        ]

    def latest(self, stage: int) -> Ran | None:
        """Of the readings in which it ran. None for a stage that TensorFlow dropped, or merged into a later one."""
        return next((row for _, row in reversed(self._seen[stage]) if row.per_batch), None)

    def was_seen(self, stage: int) -> bool:
        return bool(self._seen[stage])

    def nanoseconds(self, stage: int) -> Array:
        """For each delivered batch."""
        return self._by_batch(stage, [row.nanoseconds / row.elements * row.per_batch for _, row in self._seen[stage]])

    def elements(self, stage: int) -> Array:
        return self._by_batch(stage, [row.per_batch for _, row in self._seen[stage]])

    def _by_batch(self, stage: int, values: list[float]) -> Array:
        """A batch goes by the first reading after it in its epoch, or else by the last one before it."""
        if not values:
            return np.zeros(len(self._batches))
        ends = np.array([end for end, _ in self._seen[stage]])
        after = np.searchsorted(ends, self._batches).clip(0, len(ends) - 1)
        is_in_a_later_epoch = ends[after] >> 32 > self._batches >> 32
        return np.asarray(np.array(values)[(after - is_in_a_later_epoch).clip(0)])

"""Checks a stream and, if that does not reach its end, tallies what the loop receives in its first epoch."""

import json
import time
import zlib
from collections.abc import Callable, Iterator
from typing import Any

from looptrace.probes.batch_sizes import rows_in
from looptrace.probes.checksums import array_in_memory
from looptrace.probes.data_check.checking import check, keep
from looptrace.probes.data_check.children import Pass
from looptrace.probes.data_check.passes import Stream, opening, two_epochs
from looptrace.probes.data_check.randomness import Randomness
from looptrace.probes.introspection import attributes, is_a, is_scalar
from looptrace.probes.loop import Loader
from looptrace.record.probe import Probe
from looptrace.record.recorder import Recorder

probe = Probe("what the loop receives, for --check-data")

_MOST_HASHES, _VALUES_A_ROW, _WIDEST = 1_000_000, 256, 16
_SHARE_OF_THE_TIME, _ALLOWANCE_S = 0.01, 0.02


def passes_over(make: Callable[[], Stream]) -> dict[str, Pass]:
    return {"epochs": lambda: two_epochs(make()), "opening": lambda: opening(make())}


def check_stream(recorder: Recorder, loader: Loader, passes: dict[str, Pass]) -> None:
    results = check(recorder, loader, passes)
    if not all(b'{"ended":0}' in lines for name, lines in results.items() if name != "opening"):
        loader.receipts = Receipts(recorder, loader)


def check_batches(
    recorder: Recorder, loader: Loader, begin: Callable[[], Iterator[Any]], source: object, works_ahead: bool
) -> None:
    """For any loader whose epoch `begin` starts. The generators that `source` holds are seeded."""
    passes = passes_over(lambda: Stream(begin, Randomness(source), rows_in, works_ahead=works_ahead))
    check_stream(recorder, loader, passes)


class Receipts:
    """For each field, a sum of its rows' checksums, which does not depend on their order, and how many are distinct.

    This alone runs in the job's loop. It runs none of the program's code, and gives up rather than slow the job.
    """

    def __init__(self, recorder: Recorder, loader: Loader) -> None:
        self._recorder, self._loader = recorder, loader
        self._began, self._spent = time.monotonic(), 0.0
        self._epoch: int | None = None
        self._rows = self._batches = 0
        self._checksums: dict[str, list[int]] = {}

    def add(self, epoch: int, batch: object) -> None:
        since = time.thread_time()
        if self._epoch is None:
            self._epoch = epoch
        if epoch == self._epoch and not probe.has_failed:
            probe.attempt(self._add, batch)
        self._spent += time.thread_time() - since
        is_too_costly = self._spent > _ALLOWANCE_S + _SHARE_OF_THE_TIME * (time.monotonic() - self._began)
        if epoch != self._epoch or is_too_costly or self._rows * len(self._checksums) > _MOST_HASHES:
            self._loader.receipts = None

    def end_epoch(self) -> None:
        self._loader.receipts = None
        if not probe.has_failed:
            probe.attempt(self._note, True)

    def _add(self, batch: object) -> None:
        rows = max(1, rows_in(batch))
        for name, value in _columns(batch, "batch", depth=3):
            if (array := array_in_memory(value)) is not None and array.shape[:1] == (rows,):
                table = array.reshape(rows, array.size // rows)
                parts = [row.tobytes() for row in table[:, :: table.shape[1] // _VALUES_A_ROW | 1]]
            elif type(value) in (list, tuple) and len(value) == rows:
                parts = [ascii(item).encode() for item in value]
            else:
                continue
            self._checksums.setdefault(name, []).extend(zlib.crc32(x) << 32 | zlib.crc32(x[::-1]) for x in parts)
        self._rows, self._batches = self._rows + rows, self._batches + 1
        if self._batches >= 16 and self._batches.bit_count() == 1:  # in case the epoch never ends
            self._note(False)

    def _note(self, has_ended: bool) -> None:
        whole = {name: checksums for name, checksums in self._checksums.items() if len(checksums) == self._rows}
        fields = {name: {"sum": sum(each) % 2**64, "distinct": len(set(each))} for name, each in whole.items()}
        record = {"received": self._rows, "has_ended": has_ended, "tallies": fields}
        keep(self._recorder, self._loader, {"loop": json.dumps(record).encode() + b"\n"})


def _columns(value: Any, name: str, depth: int) -> Iterator[tuple[str, Any]]:
    """Named as `fields.leaves` names them."""
    if not is_a(value, (dict, list, tuple)) and is_a(inner := attributes(value).get("data"), dict):
        value = inner  # a UserDict, as tokenisers return
    if depth and is_a(value, dict):
        parts = [(key, part) for key, part in dict.items(value) if is_scalar(key)]
    elif depth and type(value) in (list, tuple) and not all(map(is_scalar, value)):
        parts = list(enumerate(value))
    else:
        yield from [(name, value)] if depth or type(value) not in (list, tuple) else ()
        return
    for key, part in parts[:_WIDEST]:
        yield from _columns(part, f"{name}[{key!r}]", depth - 1)

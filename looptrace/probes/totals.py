"""A loader's totals after the capture's budget is spent, kept in place in a few words."""

import os
from struct import Struct

from looptrace.format import SCRATCH_FOLDER, SIZES_SUFFIX, Shared, Stream, Tally
from looptrace.record.interruptions import pass_on_if_the_programs
from looptrace.record.recorder import Recorder
from looptrace.record.writer import Writer

MOST_IN_FLIGHT = 4096
_SIZE = Struct("<iiq")  # epoch, batch, samples


class Totals:
    def __init__(self, recorder: Recorder, loader: str, subject: int, name: str, since: int) -> None:
        """`since` is when the first call that is counted here began."""
        if "totals_writer" not in recorder.shared:
            recorder.shared["totals_writer"] = Writer(recorder.folder, recorder.control, is_exempt=True)
            recorder.shared["totals_writer"].note("budget", **recorder.budget.state())
        writer: Writer = recorder.shared["totals_writer"]
        segment, offset = writer.reserve(Stream.SAMPLES, 8 * len(Tally))
        self._words = segment.words[offset // 8 :]
        if not writer.has_failed:
            writer.note("tally", key=loader, subject=subject, name=name, since=since, at=segment.file_offset + offset)

    def add_time(self, waiting: int, elapsed: int) -> None:
        self._words[Tally.WAITING] += waiting
        self._words[Tally.ELAPSED] += elapsed

    def add_batch(self, samples: int) -> None:
        self._words[Tally.BATCHES] += 1
        self._words[Tally.SAMPLES] += samples


def publish_size(recorder: Recorder, loader: str, epoch: int, batch: int, samples: int) -> None:
    """Tell the loop's process that a batch is short. Only the worker knows that its stream ran out part of the way."""
    recorder.flags[Shared.HAS_SHORT_BATCH] = 1
    try:
        with open(_sizes_file(recorder, loader), "r+b", buffering=0, opener=_creating) as file:
            os.pwrite(file.fileno(), _SIZE.pack(epoch, batch, samples), batch % MOST_IN_FLIGHT * _SIZE.size)
    except OSError as error:
        pass_on_if_the_programs(error)


def published_size(recorder: Recorder, loader: str, epoch: int, batch: int) -> int | None:
    try:
        with open(_sizes_file(recorder, loader), "rb", buffering=0) as file:
            found = os.pread(file.fileno(), _SIZE.size, batch % MOST_IN_FLIGHT * _SIZE.size)
    except OSError as error:
        pass_on_if_the_programs(error)
        return None
    *address, samples = _SIZE.unpack(found.ljust(_SIZE.size, b"\0"))
    return int(samples) if address == [epoch, batch] else None


def _creating(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_CREAT, 0o666)


def _sizes_file(recorder: Recorder, loader: str) -> str:
    return os.path.join(recorder.folder, SCRATCH_FOLDER, loader.replace("/", "-") + SIZES_SUFFIX)

"""Copies records from a local disk to the run's own folder as they are written, so that they outlive the machine."""

import contextlib
import os
import threading
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from looptrace import format as fmt
from looptrace.format import Kind, Outcome, Stream
from looptrace.format.layout import STAGING_POINTER
from looptrace.format.segments import find_segments
from looptrace.threads import start_without_signals

INTERVAL_S = 2.0
_PAGE, _CHUNK = 4096, 65536
_PATIENCE_S = 30.0
_FIELD = {name: place for place, name in enumerate(fmt.EVENT_FIELDS)}
_OUTCOME_AT = fmt.EVENT_END.size - 2


@dataclass
class _Segment:
    stream: int
    end: int
    settled: int
    """What lies before this offset has been copied, and will not change."""
    filled: int
    checksum: int = 0


class _Copy:
    """Records are appended, and then completed in place. So only the end of each segment needs copying again."""

    def __init__(self, source: Path, target: Path) -> None:
        self._source, self._target = source, target
        self._segments: list[_Segment] = []
        self._length = 0

    def update(self) -> None:
        with self._source.open("rb", buffering=0) as source:
            changes = self._new_headers(source)
            open_blocks: list[int] = []
            for segment in sorted(self._segments, key=lambda segment: segment.stream):  # events first
                changes += self._changes(source, segment, open_blocks)
        if changes:
            descriptor = os.open(self._target, os.O_WRONLY | os.O_CREAT, 0o666)
            try:
                os.ftruncate(descriptor, self._length)
                for offset, content in changes:
                    os.pwrite(descriptor, content, offset)
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
        newest = {segment.stream: segment for segment in self._segments}
        self._segments = [s for s in self._segments if s is newest[s.stream] or s.settled < s.filled]

    def _new_headers(self, source: BinaryIO) -> list[tuple[int, bytes]]:
        """Takes on the segments that were added since the last update. Returns their headers, by offset."""
        headers, size = [], fmt.SEGMENT_HEADER.size
        scan = find_segments(source.fileno(), self._length or fmt.FILE_HEADER.size)
        if scan.segments and not self._length:
            headers.append((0, os.pread(source.fileno(), fmt.FILE_HEADER.size, 0)))
        for stream, start, end in scan.segments:
            headers.append((start - size, os.pread(source.fileno(), size, start - size)))
            self._segments.append(_Segment(stream, end, settled=start, filled=start))
            self._length = end
        return headers

    def _changes(self, source: BinaryIO, segment: _Segment, open_blocks: list[int]) -> list[tuple[int, bytes]]:
        start, content = segment.settled, b""
        while chunk := os.pread(source.fileno(), min(_CHUNK, segment.end - start - len(content)), start + len(content)):
            content += chunk
            if start + len(content) > segment.filled and chunk.count(0) == _CHUNK:
                break
        was_filled, segment.filled = segment.filled, start + len(content.rstrip(b"\0"))
        if segment.stream == Stream.EVENTS:
            segment.settled += _completed(content, open_blocks)
        elif segment is not self._newest(segment.stream) and was_filled == segment.filled:
            segment.settled = min([segment.filled, *(at for at in open_blocks if start <= at < segment.end)])
        else:  # the last page may hold a note that is half written, or a loader's running totals
            segment.settled = max(start, min([was_filled - _PAGE, *(at for at in open_blocks if at >= start)]))
        checksum, segment.checksum = segment.checksum, zlib.crc32(content := content[: segment.filled - start])
        return [(start, content)] if content and checksum != segment.checksum else []

    def _newest(self, stream: int) -> _Segment:
        return next(segment for segment in reversed(self._segments) if segment.stream == stream)


def _completed(events: bytes, open_blocks: list[int]) -> int:
    """The length of the leading events that have ended. Adds the blocks of the fetches that have not."""
    outcomes, size = events[_OUTCOME_AT :: fmt.EVENT.size], fmt.EVENT.size
    first = at = outcomes.find(Outcome.OPEN)
    used = -(-len(events.rstrip(b"\0")) // size)
    while 0 <= at < used:
        event = fmt.EVENT.unpack_from(events, at * size)
        if event[_FIELD["kind"]] == Kind.FETCH:
            open_blocks.append(event[_FIELD["value"]])
        at = outcomes.find(Outcome.OPEN, at + 1)
    return size * (len(outcomes) if first < 0 else first)


class Mirror:
    """It has a thread of its own, since a write to shared storage can take any time."""

    def __init__(self, staged: Path, home: Path) -> None:
        self._staged, self._home = staged, home
        self._copies: dict[str, _Copy] = {}
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="mirror", daemon=True)

    def start(self) -> None:
        with contextlib.suppress(RuntimeError):  # the records still go home as the job ends
            start_without_signals(self._thread)

    def stop(self) -> None:
        self._stopping.set()
        if self._thread.is_alive():
            self._thread.join(_PATIENCE_S)

    def update(self) -> None:
        os.utime(self._home / STAGING_POINTER)  # other machines may not see our lock, but they see this
        for path in self._staged.glob("*" + fmt.CAPTURE_SUFFIX):
            try:
                self._copies.setdefault(path.name, _Copy(path, self._home / path.name)).update()
            except OSError:
                del self._copies[path.name]  # it is copied afresh next time

    def _run(self) -> None:
        while not self._stopping.wait(INTERVAL_S):
            with contextlib.suppress(OSError):
                self.update()

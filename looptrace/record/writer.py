"""One process's capture file, written through memory maps so that a kill loses nothing."""

import contextlib
import errno
import functools
import json
import mmap
import os
import sys
import time
from _thread import RLock

from looptrace import format as fmt
from looptrace.format import Stream
from looptrace.record.control import Control
from looptrace.record.interruptions import pass_on_if_the_programs
from looptrace.record.mapping import map_file

_SCRATCH_FILE, _SCRATCH_SEGMENT = 1 << 20, 1 << 16
_SCRATCH_FILES_IN_A_BUDGET, _SMALLEST_SCRATCH_FILE = 16, 1 << 15  # a small budget may be a nearly full disk's
_IS_FREE_THREADED = "t" in sys.abiflags


def host_label() -> str:
    return _label(os.uname().nodename)


@functools.cache
def _label(host: str) -> str:
    return "".join(c if c.isalnum() else "-" for c in host)[:40]


def unique_stem() -> str:
    """A file name that no other process will choose, without drawing a random number."""
    return f"{host_label()}-{os.getpid()}-{time.monotonic_ns():x}"


class Segment:
    """`buffer` and `words` are the same memory, and begin at `file_offset` in the file."""

    __slots__ = ("buffer", "cursor", "file_offset", "limit", "size", "words")

    def __init__(self, buffer: mmap.mmap | bytearray, file_offset: int = 0, start: int = 0) -> None:
        self.buffer = buffer
        self.words = memoryview(buffer).cast("q")
        self.file_offset = file_offset
        self.cursor = start + fmt.SEGMENT_HEADER.size
        self.limit = len(buffer)
        self.size = self.limit - start


_NO_SEGMENTS = (Segment(bytearray()),) * (max(Stream) + 1)  # by stream number


class _File:
    def __init__(self, folder: str) -> None:
        self.stem = unique_stem()
        self.path = os.path.join(folder, self.stem + fmt.CAPTURE_SUFFIX)
        self.length = 0

    def extend(self, stream: Stream, size: int) -> Segment:
        is_new = self.length == 0
        start = self.length or fmt.FILE_HEADER.size
        self.length = start + size
        descriptor = os.open(self.path, os.O_RDWR | (os.O_CREAT | os.O_EXCL if is_new else 0), 0o666)
        try:
            if is_new:
                os.write(descriptor, _file_header())
            _allocate(descriptor, start, size)
            os.pwrite(descriptor, fmt.SEGMENT_HEADER.pack(fmt.SEGMENT_MAGIC, stream, size), start)
            lead = start % mmap.ALLOCATIONGRANULARITY
            # A full segment is unmapped when the last open event in it lets go of the buffer.
            return Segment(map_file(descriptor, lead + size, start - lead), start - lead, lead)
        finally:
            os.close(descriptor)


class Writer:
    """Hands out zeroed space in the file. It never raises: once the file fails, space is plain memory.

    When the budget is spent it goes on in small scratch files, each replacing the last, so that `top` and
    stall warnings still work. An exempt writer, whose few records must be kept, never does.
    """

    def __init__(self, folder: str, control: Control, is_exempt: bool = False) -> None:
        self._control = control
        self._is_exempt = is_exempt
        self._scratch_folder = os.path.join(folder, fmt.SCRATCH_FOLDER)
        self._file = self._kept_file = _File(folder)
        self.stem = self._file.stem
        self.has_failed = False
        self.segments = list(_NO_SEGMENTS)
        self._standing_notes: list[bytes] = []
        self._lock = RLock()  # re-entrant, since a finaliser or signal handler may record too

    def reserve(self, stream: Stream, size: int) -> tuple[Segment, int]:
        """Return a segment, and the offset of `size` fresh bytes in its buffer."""
        segment = self.segments[stream]
        # CPython runs no signal handler inside a statement without calls, and under the GIL no other thread.
        if _IS_FREE_THREADED:
            with self._lock:
                segment.cursor = end = segment.cursor + size
        else:
            segment.cursor = end = segment.cursor + size
        if end <= segment.limit:
            return segment, end - size
        self.make_room(stream, size)
        return self.reserve(stream, size)

    def make_room(self, stream: Stream, size: int) -> None:
        with self._lock:
            full = self.segments[stream]
            # Another thread may have made room while we waited, and a finaliser may while we do.
            grown = self._grow(stream, size) if full.cursor + size > full.limit else None
            if grown and self.segments[stream] is full:
                self.segments[stream] = grown

    def note(self, topic: str, /, **fields: object) -> None:
        text = json.dumps({"topic": topic, **fields}).encode()
        self._write_note(text)
        if topic in ("loader", "worker", "ready", "relay", "loop") or (topic == "subject" and "loader" in fields):
            self._standing_notes.append(text)

    def _write_note(self, text: bytes) -> None:
        header = fmt.NOTE_LENGTH.size
        segment, offset = self.reserve(Stream.NOTES, header + len(text) + -len(text) % 8)
        segment.buffer[offset + header : offset + header + len(text)] = text
        fmt.NOTE_LENGTH.pack_into(segment.buffer, offset, len(text))

    def _grow(self, stream: Stream, needed: int) -> Segment | None:
        """None if a new file was begun instead."""
        budget, least = self._control.budget, fmt.SEGMENT_HEADER.size + needed + -needed % 64
        size = max(budget.segment_after(self.segments[stream].size), least)
        if not self.has_failed:
            try:
                if budget.claim(size) or self._is_exempt:
                    return self._file.extend(stream, size)
                if self._file is not self._kept_file and self._file.length < self._scratch_size:
                    return self._file.extend(stream, max(min(size, _SCRATCH_SEGMENT), least))
                self._start_scratch_file()
                return None
            except OSError as error:
                pass_on_if_the_programs(error)
                self.has_failed = True
                if self._is_exempt or not budget.spent_at:  # scratch files are no loss
                    self._control.mark_write_failure(error)
        return Segment(bytearray(size))

    @property
    def _scratch_size(self) -> int:
        size = min(_SCRATCH_FILE, max(_SMALLEST_SCRATCH_FILE, self._control.budget.size // _SCRATCH_FILES_IN_A_BUDGET))
        return size + 3 * sum(map(len, self._standing_notes))  # with room for headers and unfilled segments

    def _start_scratch_file(self) -> None:
        if self._file is not self._kept_file:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(self._file.path)
        self._file, self.segments[:] = _File(self._scratch_folder), _NO_SEGMENTS
        for text in self._standing_notes:
            self._write_note(text)


def _file_header() -> bytes:
    host = os.fsencode(os.uname().nodename)
    return fmt.FILE_HEADER.pack(fmt.MAGIC, fmt.VERSION, os.getpid(), time.monotonic_ns(), time.time_ns(), host)


def _allocate(descriptor: int, start: int, size: int) -> None:
    """Claim real disk blocks: writing to a mapped hole on a full disk is a SIGBUS, not an error."""
    if hasattr(os, "posix_fallocate"):
        os.posix_fallocate(descriptor, start, size)
    elif os.pwrite(descriptor, bytes(size), start) < size:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

"""One process's capture file, written through memory maps so that a kill loses nothing."""

import errno
import json
import mmap
import os
import time
from _thread import RLock
from collections.abc import Callable

from looptrace import format as fmt
from looptrace.capture.interruptions import pass_on_if_the_programs
from looptrace.format import Stream

_FIRST_SEGMENT = 4096
_LARGEST_SEGMENT = 1 << 20

Buffer = mmap.mmap | bytearray


def host_label() -> str:
    return "".join(c if c.isalnum() else "-" for c in os.uname().nodename)[:40]


def unique_stem() -> str:
    """A file name that no other process will choose, without drawing a random number."""
    return f"{host_label()}-{os.getpid()}-{time.monotonic_ns():x}"


class _Segment:
    __slots__ = ("buffer", "cursor", "file_offset", "limit", "size")

    def __init__(self, buffer: Buffer, file_offset: int, start: int, size: int) -> None:
        self.buffer = buffer
        self.file_offset = file_offset
        self.cursor = start + fmt.SEGMENT_HEADER.size
        self.limit = start + size
        self.size = size


class Writer:
    """Hands out zeroed space in the file. It never raises: once the file fails, space is scratch."""

    def __init__(self, folder: str, on_failure: Callable[[OSError], None]) -> None:
        self.stem = unique_stem()
        self._path = os.path.join(folder, self.stem + fmt.CAPTURE_SUFFIX)
        self._on_failure = on_failure
        self._failed = False
        self._length = 0
        self._segments = dict.fromkeys(Stream, _Segment(bytearray(), 0, 0, 0))
        self._lock = RLock()  # re-entrant, since a finaliser or signal handler may record too

    def reserve(self, stream: Stream, size: int) -> tuple[Buffer, int, int]:
        """Return a buffer, the offset of `size` fresh bytes in it, and their offset in the file."""
        with self._lock:
            segment = self._segments[stream]
            if segment.cursor + size > segment.limit:
                segment = self._segments[stream] = self._grow(stream, size, segment.size)
            offset = segment.cursor
            segment.cursor = offset + size
        return segment.buffer, offset, segment.file_offset + offset

    def note(self, topic: str, /, **fields: object) -> None:
        text = json.dumps({"topic": topic, **fields}).encode()
        header = fmt.NOTE_LENGTH.size
        buffer, offset, _ = self.reserve(Stream.NOTES, header + len(text) + -len(text) % 8)
        buffer[offset + header : offset + header + len(text)] = text
        fmt.NOTE_LENGTH.pack_into(buffer, offset, len(text))

    def _grow(self, stream: Stream, needed: int, last_size: int) -> _Segment:
        # Small at first, so that thousands of short-lived workers cost little disk.
        size = min(max(2 * last_size, _FIRST_SEGMENT), _LARGEST_SEGMENT)
        size = max(size, fmt.SEGMENT_HEADER.size + needed + -needed % 64)
        if not self._failed:
            try:
                return self._map(stream, size)
            except OSError as error:
                pass_on_if_the_programs(error)
                self._failed = True
                self._on_failure(error)
        return _Segment(bytearray(size), 0, 0, size)

    def _map(self, stream: Stream, size: int) -> _Segment:
        is_new = self._length == 0
        start = self._length or fmt.FILE_HEADER.size
        self._length = start + size
        descriptor = os.open(self._path, os.O_RDWR | (os.O_CREAT | os.O_EXCL if is_new else 0), 0o666)
        try:
            if is_new:
                os.write(descriptor, _file_header())
            _allocate(descriptor, start, size)
            os.pwrite(descriptor, fmt.SEGMENT_HEADER.pack(fmt.SEGMENT_MAGIC, stream, size), start)
            lead = start % mmap.ALLOCATIONGRANULARITY
            # A full segment is unmapped when the last open event in it lets go of the buffer.
            buffer = mmap.mmap(descriptor, lead + size, offset=start - lead)
        finally:
            os.close(descriptor)
        return _Segment(buffer, start - lead, lead, size)


def _file_header() -> bytes:
    host = os.fsencode(os.uname().nodename)
    return fmt.FILE_HEADER.pack(fmt.MAGIC, fmt.VERSION, os.getpid(), time.monotonic_ns(), time.time_ns(), host)


def _allocate(descriptor: int, start: int, size: int) -> None:
    """Claim real disk blocks: writing to a mapped hole on a full disk is a SIGBUS, not an error."""
    if hasattr(os, "posix_fallocate"):
        os.posix_fallocate(descriptor, start, size)
    elif os.pwrite(descriptor, bytes(size), start) < size:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

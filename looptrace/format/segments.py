"""Finds the header, the segments and the notes in a capture file, which may be damaged or still growing."""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from looptrace import format as fmt
from looptrace.errors import LooptraceError
from looptrace.format import Stream

_LAST_CREDIBLE_VERSION = 255
_LARGEST_SEGMENT, _LARGEST_BLOCK = 1 << 26, 1 << 32  # a segment outgrows 1 MiB only to hold one record
_NOTE_START = re.compile(rb'\{"topic"')


class NotACapture(Exception):
    """Says why, in words that follow the file's name."""


class NeverBegun(NotACapture):
    """A kill or a full disk can leave such a file, with nothing lost from it."""


class Header(NamedTuple):
    version: int
    pid: int
    monotonic: int
    unix_time: int
    host: str


class Segment(NamedTuple):
    """`start` and `end` are the file offsets of its body."""

    stream: Stream
    start: int
    end: int


class Scan(NamedTuple):
    segments: list[Segment]
    offset: int
    """Where to resume once the file has grown."""
    damage: str | None


def read_header(descriptor: int, name: str) -> Header:
    """`name` is what the error calls a file in a newer format."""
    data = os.pread(descriptor, fmt.FILE_HEADER.size, 0)
    if len(data) < fmt.FILE_HEADER.size:
        raise NeverBegun("has no capture header")
    magic, version, pid, monotonic, unix_time, host = fmt.FILE_HEADER.unpack(data)
    if magic != fmt.MAGIC:
        raise NotACapture("has no capture header")
    if version > _LAST_CREDIBLE_VERSION:
        raise NotACapture(f"claims capture format {version}, so it is damaged or needs an upgrade of looptrace")
    if version > fmt.VERSION:
        raise LooptraceError(
            f"{name} is in capture format {version}, and this looptrace reads up to {fmt.VERSION}. "
            "Upgrade looptrace to open this run."
        )
    if not (version and 0 < pid < 2**31 and 0 <= monotonic < 2**60 and 0 <= unix_time < 2**62):
        raise NotACapture("has a damaged header")
    return Header(version, pid, monotonic, unix_time, host.partition(b"\0")[0].decode(errors="replace"))


def find_segments(descriptor: int, offset: int = fmt.FILE_HEADER.size) -> Scan:
    """The segments from `offset` up to any damage. Only their headers are read.

    Blank space at the end of the file may be a segment whose header is about to be written, so the next scan
    resumes before that space.
    """
    segments: list[Segment] = []
    resume, header, length = offset, fmt.SEGMENT_HEADER.size, os.fstat(descriptor).st_size
    while (offset := _after_zeros(descriptor, offset)) + header <= length:
        magic, stream, size = fmt.SEGMENT_HEADER.unpack(os.pread(descriptor, header, offset).ljust(header))
        largest = _LARGEST_BLOCK if stream == Stream.SAMPLES else _LARGEST_SEGMENT
        if magic != fmt.SEGMENT_MAGIC or stream not in list(Stream) or not header <= size <= largest or size % 8:
            return Scan(segments, resume, f"the segment at byte {offset} is unreadable")
        segments.append(Segment(Stream(stream), offset + header, min(offset + size, length)))
        resume = offset = offset + size
    is_growing = os.fstat(descriptor).st_size > length
    return Scan(segments, resume, None if offset == length or is_growing else f"it is cut short at byte {length}")


def _after_zeros(descriptor: int, offset: int) -> int:
    """A process that is interrupted between allocating a segment and writing its header leaves it all zeros."""
    limit, step = offset + _LARGEST_SEGMENT, fmt.SEGMENT_HEADER.size
    while offset < limit:
        chunk = os.pread(descriptor, step, offset)
        zeros = len(chunk) - len(chunk.lstrip(b"\0"))
        offset += zeros - zeros % 8
        if zeros < step:
            break
        step = min(16 * step, 1 << 20)
    return offset


def note_texts(body: bytes | memoryview) -> Iterator[bytes]:
    """The JSON of each note in a segment's body. An impossible length gives an empty text, which is the last."""
    return (text for text, _ in notes_and_ends(body))


def notes_and_ends(body: bytes | memoryview) -> Iterator[tuple[bytes, int]]:
    """As `note_texts`, each with the offset in `body` at which a later reading can resume."""
    offset, header = 0, fmt.NOTE_LENGTH.size
    while offset + header <= len(body):
        (length,) = fmt.NOTE_LENGTH.unpack_from(body, offset)
        start = offset + header
        if 0 < length <= len(body) - start:
            offset = start + length + -length % 8
            yield bytes(body[start : start + length]), offset
        elif length:
            yield b"", len(body)
            return
        elif following := _NOTE_START.search(body, start + header):
            # A note's length is written last. This one has none, yet another follows, so its writer was interrupted.
            offset = following.start() - header
        else:
            return

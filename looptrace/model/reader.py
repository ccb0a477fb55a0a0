"""Decodes one capture file. A damaged file gives all that precedes the damage."""

import json
import os
import re
import stat
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from looptrace import format as fmt
from looptrace.errors import LooptraceError
from looptrace.format import Stream
from looptrace.model.topics import Note, check_note

EVENT = np.dtype([(name, "<" + code) for name, code in fmt.EVENT_FIELDS.items()])
READING = np.dtype([(name, "<" + code) for name, code in fmt.READING_FIELDS.items()])
STACK = np.dtype([(name, "<" + code) for name, code in fmt.STACK_FIELDS.items()])
FRAME = np.dtype([(name, "<" + code) for name, code in fmt.FRAME_FIELDS.items()])

_LAST_CREDIBLE_VERSION = 255
_LARGEST_SEGMENT, _LARGEST_BLOCK = 1 << 26, 1 << 32  # a segment outgrows 1 MiB only to hold one record
_DEEPEST_NOTE = 16
_NOTE_START = re.compile(rb'\{"topic"')


@dataclass
class CaptureFile:
    name: str
    host: str
    pid: int
    monotonic: int
    unix_time: int
    events: NDArray[Any]
    readings: NDArray[Any]
    words: NDArray[np.int64]
    """The whole file, since a fetch points at its block by file offset."""
    notes: list[Note] = field(default_factory=list)
    damage: str | None = None
    """The first thing found wrong with it."""
    lacks: str | None = None
    """What is absent from it. That is no damage if it was read or copied while being written."""
    launch: int = 0
    stacks: NDArray[Any] = field(default_factory=lambda: np.empty(0, STACK))
    frames: NDArray[Any] = field(default_factory=lambda: np.empty(0, FRAME))

    def about(self, topic: str) -> list[Note]:
        return [note for note in self.notes if note["topic"] == topic]


class NotACapture(Exception):
    """Says why, in words that follow the file's name."""


class NeverBegun(NotACapture):
    """A kill or a full disk can leave such a file, with nothing lost from it."""


def read_file(path: Path) -> CaptureFile:
    """Its notes have the fields of their topics. Whether its records are possible is for `validation` to say."""
    try:
        if not stat.S_ISREG(path.stat().st_mode):  # opening a pipe would wait for ever
            raise NotACapture("is not a file")
        with path.open("rb") as opened:
            pid, monotonic, unix_time, host = _header(opened.read(fmt.FILE_HEADER.size), path)
            extents, damage = _find_segments(opened)
            opened.seek(0)
            data = memoryview(opened.read(max((end for _, _, end in extents), default=0)))
    except OSError as error:
        raise NotACapture(f"cannot be read ({error.strerror})") from None

    def bodies(wanted: Stream) -> list[memoryview]:
        return [data[start:end] for stream, start, end in extents if stream == wanted]

    events, lacks_events = _records(bodies(Stream.EVENTS), EVENT, "tid")
    readings, lacks_readings = _records(bodies(Stream.READINGS), READING, "gauge")
    words = np.frombuffer(data, "<i8", len(data) // 8)
    file = CaptureFile(path.stem, host, pid, monotonic, unix_time, events, readings, words, damage=damage)
    file.stacks, lacks_stacks = _records(bodies(Stream.STACKS), STACK, "state")
    file.frames, lacks_frames = _records(bodies(Stream.FRAMES), FRAME, "id")
    if lacks_events or lacks_readings or lacks_stacks or lacks_frames:
        file.lacks = "a stretch of its records is blank"
    for text in (text for body in bodies(Stream.NOTES) for text in _note_texts(body)):
        try:
            file.notes.append(_note(text))
        except ValueError as fault:
            file.damage = file.damage or str(fault)
    return file


def _header(data: bytes, path: Path) -> tuple[int, int, int, str]:
    if len(data) < fmt.FILE_HEADER.size:
        raise NeverBegun("has no capture header")
    if not data.startswith(fmt.MAGIC):
        raise NotACapture("has no capture header")
    _, version, pid, monotonic, unix_time, host = fmt.FILE_HEADER.unpack(data)
    if version > _LAST_CREDIBLE_VERSION:
        raise NotACapture(f"claims capture format {version}, so it is damaged or needs an upgrade of looptrace")
    if version > fmt.VERSION:
        raise LooptraceError(
            f"{path.name} is in capture format {version}, and this looptrace reads up to {fmt.VERSION}. "
            "Upgrade looptrace to open this run."
        )
    if not (version and 0 < pid < 2**31 and 0 <= monotonic < 2**60 and 0 <= unix_time < 2**62):
        raise NotACapture("has a damaged header")
    return pid, monotonic, unix_time, host.partition(b"\0")[0].decode(errors="replace")


def _find_segments(file: BinaryIO) -> tuple[list[tuple[int, int, int]], str | None]:
    """Each body's stream, start and end, and what is wrong with the file, if anything. Reads only headers."""
    extents: list[tuple[int, int, int]] = []
    offset, header, length = fmt.FILE_HEADER.size, fmt.SEGMENT_HEADER.size, file.seek(0, os.SEEK_END)
    while (offset := _after_zeros(file, offset)) + header <= length:
        magic, stream, size = fmt.SEGMENT_HEADER.unpack(os.pread(file.fileno(), header, offset).ljust(header))
        largest = _LARGEST_BLOCK if stream == Stream.SAMPLES else _LARGEST_SEGMENT
        if magic != fmt.SEGMENT_MAGIC or stream not in list(Stream) or not header <= size <= largest or size % 8:
            return extents, f"the segment at byte {offset} is unreadable"
        extents.append((stream, offset + header, min(offset + size, length)))
        offset += size
    is_growing = file.seek(0, os.SEEK_END) > length
    return extents, None if offset == length or is_growing else f"it is cut short at byte {length}"


def _after_zeros(file: BinaryIO, offset: int) -> int:
    """A process that is interrupted while it makes room leaves a segment's worth of them."""
    limit, step = offset + _LARGEST_SEGMENT, fmt.SEGMENT_HEADER.size
    while offset < limit:
        chunk = os.pread(file.fileno(), step, offset)
        zeros = len(chunk) - len(chunk.lstrip(b"\0"))
        offset += zeros - zeros % 8
        if zeros < step:
            break
        step = min(16 * step, 1 << 20)
    return offset


def _records(bodies: list[memoryview], dtype: np.dtype[Any], mark: str) -> tuple[NDArray[Any], bool]:
    """The slots whose `mark` is set, and whether a blank page ended them early.

    A thread that is interrupted leaves one slot blank, or the whole segment that it was making. A blank page
    among records is what a disk loses when the power fails.
    """
    segments = (np.frombuffer(body, dtype, len(body) // dtype.itemsize) for body in bodies)
    used = (segment.view(np.uint8) for segment in segments if segment[mark].any())
    slots = np.concatenate([np.empty(0, np.uint8), *used]).view(dtype)  # as bytes, which copy several times faster
    filled = np.flatnonzero(slots[mark])
    after_blanks = np.flatnonzero(np.diff(filled, prepend=-1) >= 4096 // dtype.itemsize)
    filled = filled[: after_blanks[0]] if len(after_blanks) else filled
    is_unbroken = not len(filled) or filled[-1] == len(filled) - 1
    return slots[: len(filled)] if is_unbroken else slots[filled], bool(len(after_blanks))


def _note_texts(body: memoryview) -> Iterator[memoryview]:
    offset, header = 0, fmt.NOTE_LENGTH.size
    while offset + header <= len(body):
        (length,) = fmt.NOTE_LENGTH.unpack_from(body, offset)
        offset += header
        if 0 < length <= len(body) - offset:
            yield body[offset : offset + length]
            offset += length + -length % 8
        elif length:
            yield body[:0]
            return
        elif following := _NOTE_START.search(body, offset + header):  # this one's writer was interrupted
            offset = following.start() - header
        else:
            return


def _note(text: memoryview) -> Note:
    try:
        note = valid_text(json.loads(str(text, errors="replace")))
    except (ValueError, RecursionError):
        raise ValueError("a note is unreadable") from None
    return check_note(note)


def valid_text(value: Any, depth: int = 0) -> Any:
    """Python carries undecodable file names as lone surrogates, which no output format can hold."""
    if isinstance(value, str):
        return value if value.isascii() else value.encode(errors="replace").decode()
    if depth > _DEEPEST_NOTE:
        raise ValueError("nested too deeply")
    if isinstance(value, list):
        return [valid_text(item, depth + 1) for item in value]
    if isinstance(value, dict):
        return {valid_text(key): valid_text(item, depth + 1) for key, item in value.items()}
    return value

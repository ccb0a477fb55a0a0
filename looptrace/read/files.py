"""Decodes one capture file. Its notes are kept, and its long streams are read a chunk at a time when asked for."""

import contextlib
import json
import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from looptrace import format as fmt
from looptrace.format import Stream
from looptrace.format.segments import NotACapture, Segment, find_segments, note_texts, read_header
from looptrace.read.notes import Note, check_note

Records = NDArray[Any]

EVENT, READING, STACK, FRAME = (
    np.dtype([(name, "<" + code) for name, code in fields.items()])
    for fields in (fmt.EVENT_FIELDS, fmt.READING_FIELDS, fmt.STACK_FIELDS, fmt.FRAME_FIELDS)
)
# Each stream's records, and the field that is written last, so that zero there marks a slot that is not filled.
_LAYOUTS = {
    Stream.EVENTS: (EVENT, "tid"),
    Stream.READINGS: (READING, "gauge"),
    Stream.STACKS: (STACK, "state"),
    Stream.FRAMES: (FRAME, "id"),
}
_CHUNK, _PAGE = 1 << 21, 4096  # bytes
_DEEPEST_NOTE = 16


@dataclass(eq=False)
class CaptureFile:
    path: Path
    host: str
    pid: int
    monotonic: int
    unix_time: int
    segments: list[Segment]
    damage: str | None = None
    """The first thing found wrong with it."""
    lacks: str | None = None
    """What is absent from it. That is no damage if it was read or copied while being written."""
    notes: list[Note] = field(default_factory=list)
    readings: Records = field(default_factory=lambda: np.empty(0, READING))
    frames: Records = field(default_factory=lambda: np.empty(0, FRAME))
    launch: int = 0

    @property
    def name(self) -> str:
        return self.path.stem

    @property
    def identity(self) -> tuple[str, int, int]:
        """The same in every copy of it."""
        return self.host, self.pid, self.monotonic

    def about(self, topic: str) -> list[Note]:
        return [note for note in self.notes if note["topic"] == topic]

    def blame(self, damage: str) -> None:
        self.damage = self.damage or damage

    def bodies(self, segments: list[Segment]) -> Iterator[bytes]:
        """A file that has gone or shrunk since it was opened, as a live one may, gives what it still has."""
        try:
            with self.path.open("rb", buffering=0) if segments else contextlib.nullcontext() as file:
                for _, start, end in segments:
                    assert file
                    yield os.pread(file.fileno(), end - start, start)
        except OSError as error:
            self.blame(f"it could not be read to its end ({error.strerror})")

    def chunks(self, stream: Stream) -> Iterator[Records]:
        """A stream's records, in order, in arrays that may be written to.

        A thread that is interrupted leaves one slot blank, or the whole segment that it was making. A blank page
        among records is what a disk loses when the power fails, and the stream ends there.
        """
        dtype, mark = _LAYOUTS[stream]
        blanks = 0
        for slots in self._slots(stream):
            filled = np.flatnonzero(slots[mark])
            after_a_hole = np.flatnonzero(np.diff(filled, prepend=-1 - blanks) >= _PAGE // dtype.itemsize)
            if len(after_a_hole):
                self.lacks = "a stretch of its records is blank"
                yield slots[filled[: after_a_hole[0]]]
                return
            blanks = len(slots) - 1 - filled[-1]
            yield slots[: len(filled)] if filled[-1] == len(filled) - 1 else slots[filled]

    def _slots(self, stream: Stream) -> Iterator[Records]:
        (dtype, mark), gathered = _LAYOUTS[stream], bytearray()
        for body in self.bodies([segment for segment in self.segments if segment.stream == stream]):
            if (slots := np.frombuffer(body, dtype, len(body) // dtype.itemsize))[mark].any():
                gathered += body[: slots.nbytes]
            if len(gathered) >= _CHUNK:
                yield np.frombuffer(gathered, dtype)
                gathered = bytearray()
        if gathered:
            yield np.frombuffer(gathered, dtype)

    def whole(self, stream: Stream) -> Records:
        return joined(list(self.chunks(stream)), _LAYOUTS[stream][0])

    def words_at(self, offset: int, count: int) -> list[int]:
        """Fewer if the file ends first."""
        body = b"".join(self.bodies([Segment(Stream.SAMPLES, offset, offset + 8 * count)] if offset < 2**62 else []))
        return list(np.frombuffer(body, "<i8", len(body) // 8).tolist())

    def blocks(self, offsets: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The words of the segments that hold the sample blocks at these offsets, and each block's place among them.

        The place of a block that is in no segment is past the end.
        """
        segments = [segment for segment in self.segments if segment.stream == Stream.SAMPLES]
        starts, ends = (np.array([*(segment[edge] for segment in segments), 2**62]) for edge in (1, 2))
        holder = np.searchsorted(ends, offsets, "right")
        is_held = offsets >= starts[holder]
        needed = np.unique(holder[is_held]).tolist()
        gathered, firsts = bytearray(8), np.zeros(len(starts), np.int64)  # place zero stands for no block
        for number, body in zip(needed, self.bodies([segments[number] for number in needed]), strict=False):
            firsts[number] = len(gathered) // 8
            gathered += body[: len(body) - len(body) % 8]
        words = np.frombuffer(gathered, "<i8")
        return words, np.where(is_held, firsts[holder] + (offsets - starts[holder]) // 8, len(words))


def joined(chunks: list[Records], dtype: np.dtype[Any]) -> Records:
    """They are joined as bytes, which NumPy copies several times faster than records."""
    return np.concatenate([np.empty(0, np.uint8), *(chunk.view(np.uint8) for chunk in chunks)]).view(dtype)


def read_file(path: Path) -> CaptureFile:
    """Its notes have the fields of their topics. Whether its records are possible is for `validation` to say."""
    try:
        if not stat.S_ISREG(path.stat().st_mode):  # opening a pipe would wait for ever
            raise NotACapture("is not a file")
        with path.open("rb", buffering=0) as opened:
            header, scan = read_header(opened.fileno(), path.name), find_segments(opened.fileno())
    except OSError as error:
        raise NotACapture(f"cannot be read ({error.strerror})") from None
    file = CaptureFile(path, header.host, header.pid, header.monotonic, header.unix_time, scan.segments, scan.damage)
    for body in file.bodies([segment for segment in file.segments if segment.stream == Stream.NOTES]):
        for text in note_texts(body):
            try:
                file.notes.append(_note(text))
            except ValueError as fault:
                file.blame(str(fault))
    file.readings, file.frames = file.whole(Stream.READINGS), file.whole(Stream.FRAMES)
    return file


def _note(text: bytes) -> Note:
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

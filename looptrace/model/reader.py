"""Decodes one capture file. A damaged file gives all that precedes the damage."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from looptrace import format as fmt
from looptrace.errors import LooptraceError
from looptrace.format import Stream

EVENT = np.dtype([(name, "<" + code) for name, code in fmt.EVENT_FIELDS.items()])
READING = np.dtype([(name, "<" + code) for name, code in fmt.READING_FIELDS.items()])

Note = dict[str, Any]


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
    """The whole file, since a fetch points at its sheet by file offset."""
    notes: list[Note] = field(default_factory=list)
    damage: str | None = None
    launch: int = 0

    def about(self, topic: str) -> list[Note]:
        return [note for note in self.notes if note["topic"] == topic]


def read_file(path: Path) -> CaptureFile | None:
    """None if the file is not a capture, or its process died before writing a header."""
    data = path.read_bytes()
    if len(data) < fmt.FILE_HEADER.size or not data.startswith(fmt.MAGIC):
        return None
    _, version, pid, monotonic, unix_time, host = fmt.FILE_HEADER.unpack_from(data)
    if version > fmt.VERSION:
        raise LooptraceError(
            f"{path.name} is in capture format {version}, and this looptrace reads up to {fmt.VERSION}. "
            "Upgrade looptrace to open this run."
        )
    bodies: dict[int, list[memoryview]] = {stream: [] for stream in Stream}
    damage = _split(memoryview(data), bodies)
    events, readings = _records(bodies[Stream.EVENTS], EVENT), _records(bodies[Stream.READINGS], READING)
    file = CaptureFile(
        name=path.stem,
        host=host.rstrip(b"\0").decode(errors="replace"),
        pid=pid,
        monotonic=monotonic,
        unix_time=unix_time,
        events=events[events["tid"] != 0],
        readings=readings[readings["gauge"] != 0],
        words=np.frombuffer(data, "<i8", len(data) // 8),
        damage=damage,
    )
    for body in bodies[Stream.NOTES]:
        try:
            file.notes.extend(_notes(body))
        except ValueError:
            file.damage = file.damage or "a note is unreadable"
    return file


def _split(data: memoryview, bodies: dict[int, list[memoryview]]) -> str | None:
    """Sort the segments' bodies by stream. Returns what is wrong with the file, if anything."""
    offset, header = fmt.FILE_HEADER.size, fmt.SEGMENT_HEADER.size
    while offset < len(data):
        if offset + header > len(data):
            return f"it is cut short at byte {len(data)}"
        magic, stream, size = fmt.SEGMENT_HEADER.unpack_from(data, offset)
        if not any(data[offset : offset + header]):  # the process was interrupted while it made room
            offset += header
            continue
        if magic != fmt.SEGMENT_MAGIC or size < header or size % 8 or stream not in bodies:
            return f"the segment at byte {offset} is unreadable"
        bodies[stream].append(data[offset + header : offset + size])
        offset += size
    return f"it is cut short at byte {len(data)}" if offset > len(data) else None


def _records(bodies: list[memoryview], dtype: np.dtype[Any]) -> NDArray[Any]:
    parts = [np.frombuffer(body, dtype, len(body) // dtype.itemsize) for body in bodies]
    return np.concatenate(parts) if parts else np.empty(0, dtype)


def _notes(body: memoryview) -> Iterator[Note]:
    offset, header = 0, fmt.NOTE_LENGTH.size
    while offset + header <= len(body) and (length := fmt.NOTE_LENGTH.unpack_from(body, offset)[0]):
        offset += header
        if not 0 < length <= len(body) - offset:
            raise ValueError("a note runs past its segment")
        note = json.loads(bytes(body[offset : offset + length]).decode(errors="replace"))
        if not isinstance(note, dict) or "topic" not in note:
            raise ValueError("a note has no topic")
        yield valid_text(note)
        offset += length + -length % 8


def valid_text(value: Any) -> Any:
    """Python carries undecodable file names as lone surrogates, which no output format can hold."""
    if isinstance(value, str):
        return value if value.isascii() else value.encode(errors="replace").decode()
    if isinstance(value, list):
        return [valid_text(item) for item in value]
    if isinstance(value, dict):
        return {valid_text(key): valid_text(item) for key, item in value.items()}
    return value

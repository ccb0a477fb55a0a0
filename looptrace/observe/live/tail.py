"""Follows one capture file as it grows, touching only its newest records."""

import json
import mmap
from bisect import bisect_left
from collections import namedtuple
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from looptrace import format as fmt
from looptrace.format import Stream

Event = namedtuple("Event", fmt.EVENT_FIELDS)  # type: ignore[misc]
Note = dict[str, Any]


class Tail:
    def __init__(self, path: Path) -> None:
        self._path = path
        self.pid = 0
        self.subjects: dict[int, Note] = {}
        self.loaders: dict[str, Note] = {}
        self.relayed: set[str] = set()
        """The loaders whose batches a thread prefetches for the loop."""
        self.functions: dict[int, Note] = {}
        self.latest: dict[str, Note] = {}
        """The newest note on each topic."""
        self._data: mmap.mmap | bytes = b""
        self._next_segment = fmt.FILE_HEADER.size
        self._events: list[range] = []  # the offsets of each segment's slots
        self._bodies: list[tuple[int, int, int]] = []  # of the streams of stacks
        self._unread_notes: list[tuple[int, int]] = []

    def __enter__(self) -> "Tail":
        """Catch up. The file is mapped only inside the block, since a job can have thousands."""
        with self._path.open("rb") as file:
            self._data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self.pid = fmt.FILE_HEADER.unpack_from(self._data)[2]
        self._find_segments()
        self._read_notes()
        return self

    def __exit__(self, *_: object) -> None:
        self._data = b""

    def newest_events(self) -> Iterator[Any]:
        for slots in reversed(self._events):
            filled = bisect_left(slots, True, key=lambda offset: self._event(offset).tid == 0)
            yield from map(self._event, reversed(slots[:filled]))

    def slots(self, stream: Stream, size: int) -> list[range]:
        """The offsets of the records in each of its segments."""
        return [range(start, end, size) for kind, start, end in self._bodies if kind == stream]

    def read(self, offset: int, size: int) -> bytes:
        return self._data[offset : offset + size]

    def _event(self, offset: int) -> Any:
        return Event(*fmt.EVENT.unpack_from(self._data, offset))

    def _find_segments(self) -> None:
        while (body := self._next_segment + fmt.SEGMENT_HEADER.size) <= len(self._data):
            magic, stream, size = fmt.SEGMENT_HEADER.unpack_from(self._data, self._next_segment)
            end = self._next_segment + size
            if magic != fmt.SEGMENT_MAGIC or not body <= end <= len(self._data):
                return
            if stream == Stream.EVENTS:
                self._events.append(range(body, end, fmt.EVENT.size))
            elif stream == Stream.NOTES:
                self._unread_notes.append((body, end))
            elif stream in (Stream.STACKS, Stream.FRAMES):
                self._bodies.append((stream, body, end))
            self._next_segment = end

    def _read_notes(self) -> None:
        header = fmt.NOTE_LENGTH.size
        for offset, end in self._unread_notes:
            while offset + header <= end and (length := fmt.NOTE_LENGTH.unpack_from(self._data, offset)[0]) > 0:
                self._keep(json.loads(self.read(offset + header, length)))
                offset += header + length + -length % 8
            self._unread_notes = [(offset, end)]  # only the last segment can still grow

    def _keep(self, note: Note) -> None:
        self.latest[note["topic"]] = note
        if note["topic"] == "subject":
            self.subjects[note["id"]] = note
        elif note["topic"] == "function":
            self.functions[note["id"]] = note
        elif note["topic"] == "relay":
            (self.relayed.add if note["tid"] else self.relayed.discard)(note["loader"])
        elif note["topic"] == "loader":
            self.loaders[note["key"]] = note

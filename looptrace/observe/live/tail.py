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
from looptrace.format.segments import Segment, find_segments, notes_and_ends, read_header

Event = namedtuple("Event", fmt.EVENT_FIELDS)  # type: ignore[misc]
Note = dict[str, Any]


class Tail:
    def __init__(self, path: Path) -> None:
        self._path = path
        self.pid = 0
        self.subjects: dict[int, Note] = {}
        self.loaders: dict[str, Note] = {}
        self.loops: dict[str, Note] = {}
        """By the loader's key."""
        self.prefetched: set[str] = set()
        """The loaders whose batches a thread prefetches for the loop."""
        self.functions: dict[int, Note] = {}
        self.latest: dict[str, Note] = {}
        """The newest note on each topic."""
        self._data: mmap.mmap | bytes = b""
        self._next_segment = fmt.FILE_HEADER.size
        self._segments: dict[Stream, list[Segment]] = {stream: [] for stream in Stream}

    def __enter__(self) -> "Tail":
        """Catch up. The file is mapped only inside the block, since a job can have thousands."""
        with self._path.open("rb") as file:
            self.pid = self.pid or read_header(file.fileno(), self._path.name).pid
            scan = find_segments(file.fileno(), self._next_segment)
            self._data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)  # made last, to cover every segment
        self._next_segment = scan.offset
        for segment in scan.segments:
            self._segments[segment.stream].append(segment)
        self._read_notes()
        return self

    def __exit__(self, *_: object) -> None:
        self._data = b""

    def newest_events(self) -> Iterator[Any]:
        for slots in reversed(self.slots(Stream.EVENTS, fmt.EVENT.size)):
            filled = bisect_left(slots, True, key=lambda offset: self._event(offset).tid == 0)
            yield from map(self._event, reversed(slots[:filled]))

    def slots(self, stream: Stream, size: int) -> list[range]:
        """The offsets of the records in each of its segments."""
        return [range(start, end - size + 1, size) for _, start, end in self._segments[stream]]

    def read(self, offset: int, size: int) -> bytes:
        return self._data[offset : offset + size]

    def _event(self, offset: int) -> Any:
        return Event(*fmt.EVENT.unpack_from(self._data, offset))

    def _read_notes(self) -> None:
        """Only the last segment of notes can still grow, so only its unread part is remembered for next time."""
        for segment in self._segments[Stream.NOTES]:
            unread = segment.start
            for text, end in notes_and_ends(self._data[segment.start : segment.end]):
                self._keep(json.loads(text))
                unread = segment.start + end
            self._segments[Stream.NOTES] = [segment._replace(start=unread)]

    def _keep(self, note: Note) -> None:
        self.latest[note["topic"]] = note
        if note["topic"] == "subject":
            self.subjects[note["id"]] = note
        elif note["topic"] == "function":
            self.functions[note["id"]] = note
        elif note["topic"] == "relay":
            (self.prefetched.add if note["tid"] else self.prefetched.discard)(note["loader"])
        elif note["topic"] == "loop":
            self.loops[note["loader"]] = note
        elif note["topic"] == "loader":
            self.loaders[note["key"]] = note

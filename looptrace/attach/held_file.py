"""A capture file that is held in memory, and saved once the job has been watched.

Nothing is written while we may be root, and a file's header can then name the process that it is about.
"""

import json
import os
import time
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from looptrace import format as fmt
from looptrace.format import Stream
from looptrace.record.writer import host_label

_LARGEST_SEGMENT = 1 << 24  # a multiple of every record's size


class _Space(NamedTuple):
    buffer: bytearray


class HeldFile:
    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.stem = f"{host_label()}-{pid}-{time.monotonic_ns():x}"
        self._streams: dict[Stream, bytearray] = defaultdict(bytearray)

    def reserve(self, stream: Stream, size: int) -> tuple[_Space, int]:
        return _Space(self._streams[stream]), self.append(stream, bytes(size))

    def note(self, topic: str, /, **fields: object) -> None:
        text = json.dumps({"topic": topic, **fields}).encode()
        self.append(Stream.NOTES, fmt.NOTE_LENGTH.pack(len(text)) + text + bytes(-len(text) % 8))

    def append(self, stream: Stream, records: bytes) -> int:
        """Returns their offset in the stream."""
        self._streams[stream] += records
        return len(self._streams[stream]) - len(records)

    def append_blocks(self, blocks: bytes) -> int:
        """Returns their offset in the file, which begins with the one segment that holds them all."""
        return fmt.FILE_HEADER.size + fmt.SEGMENT_HEADER.size + self.append(Stream.SAMPLES, blocks)

    def save(self, folder: Path, began: int) -> None:
        unix_time, host = time.time_ns() - (time.monotonic_ns() - began), os.fsencode(os.uname().nodename)
        with open(folder / (self.stem + fmt.CAPTURE_SUFFIX), "xb") as file:
            file.write(fmt.FILE_HEADER.pack(fmt.MAGIC, fmt.VERSION, self.pid, began, unix_time, host))
            for stream, records in sorted(self._streams.items(), key=lambda item: item[0] is not Stream.SAMPLES):
                step = max(1, len(records)) if stream in (Stream.SAMPLES, Stream.NOTES) else _LARGEST_SEGMENT
                for body in (records[at : at + step] for at in range(0, len(records), step)):
                    body += bytes(-len(body) % fmt.SEGMENT_HEADER.size)
                    file.write(fmt.SEGMENT_HEADER.pack(fmt.SEGMENT_MAGIC, stream, fmt.SEGMENT_HEADER.size + len(body)))
                    file.write(body)

"""Where an observer's records go: a launcher's capture file, or memory until `attach` has finished watching."""

import mmap
from typing import Protocol

from looptrace.format import Stream


class Space(Protocol):
    @property
    def buffer(self) -> mmap.mmap | bytearray: ...


class Sink(Protocol):
    def reserve(self, stream: Stream, size: int) -> tuple[Space, int]:
        """Returns the offset of `size` fresh bytes in the buffer."""

    def note(self, topic: str, /, **fields: object) -> None: ...

"""The processes of a job that are alive on this machine."""

import contextlib
import os
import struct
from collections.abc import Iterator
from pathlib import Path

import psutil

from looptrace.capture.writer import host_label
from looptrace.format import CAPTURE_SUFFIX, loader_name
from looptrace.live.tail import Note, Tail


class LiveJob:
    def __init__(self, capture_folders: list[Path]) -> None:
        self._folders = capture_folders
        self._tails: dict[Path, Tail] = {}
        self._gone: set[str] = set()
        self.loaders: dict[str, Note] = {}

    def tails(self) -> Iterator[Tail]:
        """Each is up to date, and can be read until the next is asked for."""
        for folder in self._folders:
            with contextlib.suppress(OSError):
                for name in sorted(set(os.listdir(folder)) - self._gone):
                    yield from self._catch_up(folder / name)

    def loader_name(self, key: str | None) -> str:
        return loader_name(self.loaders[key]) if key in self.loaders else "a loader"

    def _catch_up(self, path: Path) -> Iterator[Tail]:
        if not _is_of_a_live_process(path):
            self._gone.add(path.name)
            self._tails.pop(path, None)
            return
        tail = self._tails.setdefault(path, Tail(path))
        with contextlib.suppress(OSError, ValueError, struct.error), tail:  # it may be only half made
            self.loaders.update(tail.loaders)
            yield tail


def _is_of_a_live_process(path: Path) -> bool:
    host, _, pid = path.stem.rpartition("-")[0].rpartition("-")
    if path.suffix != CAPTURE_SUFFIX or host != host_label() or not pid.isdecimal():
        return False
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False

"""The processes of a job that are alive on this machine."""

import contextlib
import os
import struct
from collections.abc import Iterator
from pathlib import Path

import psutil

from looptrace.format import CAPTURE_SUFFIX, SCRATCH_FOLDER, loader_name
from looptrace.format.segments import NotACapture
from looptrace.observe.live.tail import Note, Tail
from looptrace.record.writer import host_label

_HALF_MADE = (OSError, ValueError, struct.error, NotACapture)  # what reading a file that is only half made raises


class LiveJob:
    def __init__(self, capture_folders: list[Path]) -> None:
        self._folders = capture_folders
        self._tails: dict[Path, Tail] = {}
        self._gone: set[Path] = set()
        self._had_no_loader: set[Path] = set()
        self.loaders: dict[str, Note] = {}

    def tails(self) -> Iterator[Tail]:
        """Each is up to date, and can be read until the next is asked for."""
        paths = [path for folder in self._folders for path in _current_files(folder)]
        self._gone.intersection_update(paths)
        self._tails = {path: self._tails[path] for path in paths if path in self._tails}
        for path in paths:
            if path not in self._gone:
                yield from self._catch_up(path)

    def ended_tails(self) -> Iterator[Tail]:
        """Of the processes that had a loader, and were gone when `tails` last looked."""
        for path in self._gone - self._had_no_loader:
            with contextlib.suppress(*_HALF_MADE), Tail(path) as tail:
                self.loaders.update(tail.loaders)
                if tail.loaders:
                    yield tail
                else:
                    self._had_no_loader.add(path)

    def loader_name(self, key: str | None) -> str:
        return loader_name(self.loaders[key]) if key in self.loaders else "a loader"

    def _catch_up(self, path: Path) -> Iterator[Tail]:
        if not _is_of_a_live_process(path):
            self._gone.add(path)
            self._tails.pop(path, None)
            return
        tail = self._tails.setdefault(path, Tail(path))
        with contextlib.suppress(*_HALF_MADE), tail:
            self.loaders.update(tail.loaders)
            yield tail


def remove_dead_scratch_files(capture: Path) -> None:
    for path in _files(capture / SCRATCH_FOLDER):
        if not _is_of_a_live_process(path):
            path.unlink(missing_ok=True)


def _current_files(capture: Path) -> list[Path]:
    """A process that has gone on to a scratch file has left its others behind."""
    scratch = _files(capture / SCRATCH_FOLDER)
    moved_on = set(map(_owner, scratch))
    return [path for path in _files(capture) if not (moved_on and _owner(path) in moved_on)] + scratch


def _files(folder: Path) -> list[Path]:
    try:
        return [folder / name for name in sorted(os.listdir(folder)) if name.endswith(CAPTURE_SUFFIX)]
    except OSError:
        return []


def _owner(path: Path) -> tuple[str, str]:
    host, _, pid = path.stem.rpartition("-")[0].rpartition("-")
    return host, pid


def _is_of_a_live_process(path: Path) -> bool:
    host, pid = _owner(path)
    if host != host_label() or not pid.isdecimal():
        return False
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False

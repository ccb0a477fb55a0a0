"""Writes each output whole or not at all."""

import contextlib
import glob
import io
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import psutil

from looptrace.errors import LooptraceError


class TooLarge(Exception):
    """An output has passed the size that it was allowed."""


class _Limited(io.FileIO):
    most_bytes: int | None = None

    def write(self, data: Any, /) -> int:
        if self.most_bytes is not None and self.tell() + len(data) > self.most_bytes:
            raise TooLarge
        return super().write(data)


@contextlib.contextmanager
def replacing(path: Path, most_bytes: int | None = None) -> Iterator[IO[bytes]]:
    """Write a draft and swap it in, so that a failure leaves the earlier output whole.

    Where the file system allows, the draft has no name until it is finished, so that even SIGKILL leaves nothing.
    """
    draft = path.parent / f".{path.name}.{os.getpid()}"
    try:
        _remove_abandoned_drafts(path)
        unnamed = _open_unnamed(path.parent)
        with _Limited(draft if unnamed is None else unnamed, "w") as raw:
            raw.most_bytes, file = most_bytes, io.BufferedWriter(raw)
            yield file
            file.flush()
            if unnamed is not None:
                os.link(f"/proc/self/fd/{unnamed}", draft, src_dir_fd=unnamed)  # with a dir_fd, it follows the link
        draft.replace(path)
    except OSError as error:
        raise LooptraceError(f"cannot write {path}: {error.strerror or error}") from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def _open_unnamed(folder: Path) -> int | None:
    with contextlib.suppress(OSError, AttributeError):
        if os.path.isdir("/proc/self/fd"):
            return os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666)
    return None


def _remove_abandoned_drafts(path: Path) -> None:
    for draft in path.parent.glob(f".{glob.escape(path.name)}.*"):
        pid = draft.suffix[1:]
        if pid.isdecimal() and draft.name == f".{path.name}.{pid}" and not psutil.pid_exists(int(pid)):
            draft.unlink(missing_ok=True)

"""Files in /proc that are read hundreds of times a second."""

import os
import resource

# Opening one costs several times what reading it does, but a job can have more threads than we have descriptors.
_MOST_KEPT_OPEN = min(abs(resource.getrlimit(resource.RLIMIT_NOFILE)[0]), 16384) // 2


class ProcFile:
    _kept_open = 0

    def __init__(self, path: str) -> None:
        self._path = path
        self._descriptor = -1

    def open(self) -> None:
        """Raises an OSError that says why the file cannot be read. Reading does not need this first."""
        descriptor = os.open(self._path, os.O_RDONLY)
        if ProcFile._kept_open < _MOST_KEPT_OPEN:
            ProcFile._kept_open += 1
            self._descriptor = descriptor
        else:
            os.close(descriptor)

    def read(self, size: int = 256, offset: int = 0) -> bytes:
        """Fewer bytes, or none, if there is nothing at that offset or the process has gone."""
        try:
            if self._descriptor < 0 and ProcFile._kept_open < _MOST_KEPT_OPEN:
                self.open()
            if self._descriptor >= 0:
                return os.pread(self._descriptor, size, offset)
            return read_once(self._path, size, offset)
        except (OSError, OverflowError):
            return b""

    def __del__(self) -> None:
        if self._descriptor >= 0:
            ProcFile._kept_open -= 1
            os.close(self._descriptor)


def read_once(path: str, size: int = 4096, offset: int = 0) -> bytes:
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            return os.pread(descriptor, size, offset)
        finally:
            os.close(descriptor)
    except OSError:
        return b""


def read_text(path: str) -> str:
    """Empty if the process has gone. It costs a third of what `open` does."""
    return read_once(path, 16384).decode(errors="replace")

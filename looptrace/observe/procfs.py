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


def inner_id(pid: int, tid: int) -> int:
    """The id by which a thread knows itself, in its innermost PID namespace."""
    ids = read_once(f"/proc/{pid}/task/{tid}/status").partition(b"\nNSpid:")[2].partition(b"\n")[0].split()
    return int(ids[-1]) if ids else tid


def namespace_of(pid: int | str, kind: str) -> str | None:
    """None if the process has gone, or the system does not say."""
    try:
        return os.readlink(f"/proc/{pid}/ns/{kind}")
    except OSError:
        return None


def root_of(pid: int) -> str:
    """What to put before a path of this process's to reach its file. Empty if it sees the same files as we do."""
    return "" if namespace_of(pid, "mnt") in (None, namespace_of("self", "mnt")) else f"/proc/{pid}/root"


def environment_of(pid: int) -> dict[str, str]:
    """As the process was started with. Empty if it may not be read."""
    entries = (os.fsdecode(entry).partition("=") for entry in read_once(f"/proc/{pid}/environ", 1 << 20).split(b"\0"))
    return {name: value for name, _, value in entries if name}

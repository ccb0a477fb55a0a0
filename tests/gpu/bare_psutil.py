"""The part of psutil that looptrace's launcher uses on Linux, for a machine that has only the standard library."""

import os
import types

STATUS_ZOMBIE, STATUS_STOPPED = "zombie", "stopped"
_STATUSES = {"R": "running", "S": "sleeping", "D": "disk-sleep", "Z": STATUS_ZOMBIE, "T": STATUS_STOPPED}
_TIMES = ("user", "nice", "system", "idle", "iowait", "irq", "softirq", "steal")


class Error(Exception): ...


class AccessDenied(Error): ...


class ZombieProcess(Error): ...


def _of_a_process(function, *arguments):
    try:
        return function(*arguments)
    except PermissionError as error:
        raise AccessDenied from error
    except OSError as error:
        raise Error from error


def _text(path):
    with open(path, errors="replace") as file:
        return file.read()


class Process:
    def __init__(self, pid):
        self.pid = pid
        self._stat()

    def _stat(self):
        """Its name, and then the fields that follow that."""
        head, _, fields = _of_a_process(_text, f"/proc/{self.pid}/stat").rpartition(")")
        if not fields:
            raise Error
        return [head.partition("(")[2], *fields.split()]

    def name(self):
        return self._stat()[0]

    def status(self):
        return _STATUSES.get(self._stat()[1], "?")

    def ppid(self):
        return int(self._stat()[2])

    def num_fds(self):
        return len(_of_a_process(os.listdir, f"/proc/{self.pid}/fd"))

    def cpu_affinity(self):
        return sorted(_of_a_process(os.sched_getaffinity, self.pid))

    def send_signal(self, number):
        _of_a_process(os.kill, self.pid, number)

    def children(self, recursive=False):
        found = []
        for pid in map(int, filter(str.isdecimal, os.listdir("/proc"))):
            try:
                found += [process] if (process := Process(pid)).ppid() == self.pid else []
            except Error:
                continue
        return found + [later for child in found if recursive for later in child.children(recursive)]


def cpu_times(percpu):
    rows = (line.split()[1:] for line in _text("/proc/stat").splitlines() if line[:3] == "cpu" and line[3].isdecimal())
    ticks = os.sysconf("SC_CLK_TCK")
    return [types.SimpleNamespace(**{n: int(x) / ticks for n, x in zip(_TIMES, row, strict=False)}) for row in rows]


def virtual_memory():
    return types.SimpleNamespace(available=1024 * int(_text("/proc/meminfo").partition("MemAvailable:")[2].split()[0]))

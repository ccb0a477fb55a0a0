"""Python's standard library: the processes and threads that every loader starts, and the debugger."""

from looptrace.plugins import Library

_PROCESSES = ("looptrace.probes.processes",)

LIBRARY = Library(
    probes={
        "multiprocessing.process": _PROCESSES,
        "multiprocessing.reduction": _PROCESSES,
        "multiprocessing.popen_fork": _PROCESSES,
        "multiprocessing.popen_forkserver": _PROCESSES,
        "concurrent.futures.thread": ("looptrace.probes.inside.threads",),
        "pdb": (".debugger",),
    }
)

"""A profiler for the input pipelines of machine learning.

The names in `__all__` are the public API. Every submodule is private.
"""

import sys

__version__ = "0.1.0"
__all__ = ["LooptraceError", "load", "metrics", "span", "trace", "watch", "whoami"]

TYPE_CHECKING = False  # this module loads in every Python that a job starts, and `typing` is slow
if TYPE_CHECKING:
    from looptrace.errors import LooptraceError
    from looptrace.launch.context import trace
    from looptrace.libraries.watched.probe.sources import watch
    from looptrace.open_run import load
    from looptrace.probes.metrics import metrics
    from looptrace.record.identity import whoami
    from looptrace.record.span import span

_HOMES = {
    "LooptraceError": "looptrace.errors",
    "load": "looptrace.open_run",
    "metrics": "looptrace.probes.metrics",
    "span": "looptrace.record.span",
    "trace": "looptrace.launch.context",
    "watch": "looptrace.libraries.watched.probe.sources",
    "whoami": "looptrace.record.identity",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'looptrace' has no attribute {name!r}")
    __import__(_HOMES[name])
    globals()[name] = found = getattr(sys.modules[_HOMES[name]], name)
    return found


def __dir__() -> list[str]:
    return [*__all__, "__version__"]

"""Whether this process is being traced, and into which run.

Every Python that a job starts loads this module, so it imports nothing until there is work.
"""

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from looptrace.record.control import Control
    from looptrace.record.recorder import Recorder

CAPTURE_VARIABLE = "LOOPTRACE_CAPTURE"
WATCH_VARIABLE = "LOOPTRACE_WATCH"
PROBE_TABLE = os.path.join("scratch", "probes")  # inside the capture folder, in format.SCRATCH_FOLDER
_CLOSED = 1  # format.Shared.CLOSED

folder: "str | None" = None
own_code: "tuple[str, ...]" = (os.path.dirname(os.path.dirname(__file__)) + os.sep,)
"""How the paths of looptrace's files begin, and then those of each outside probe that has been loaded."""
_undo: "list[Callable[[], None]]" = []
_recorder: "Recorder | None" = None
_first_made: "dict[str, Recorder]" = {}
_controls: "dict[str, Control]" = {}  # A forked child keeps its parent's, whose file is mapped already.


def recorder() -> "Recorder | None":
    """The recorder to write to, or None when nothing is being traced."""
    global _recorder, folder
    if _recorder is None:
        if folder is None:
            return None
        from looptrace.record.interruptions import pass_on_if_the_programs
        from looptrace.record.recorder import Recorder

        try:
            made = Recorder(folder, _controls.get(folder))
        except (OSError, ValueError) as error:  # the run's folder has gone
            pass_on_if_the_programs(error)
            folder = None
            return None
        _recorder = _first_made.setdefault(folder, made)  # another thread may have been quicker
        _controls[folder] = _recorder.control
    return None if _recorder.flags[_CLOSED] else _recorder


def note_probe_failure(observes: str, error: BaseException) -> None:
    try:
        if current := recorder():
            from looptrace.redaction import safe_message

            message = f"{type(error).__name__}: {safe_message(str(error))}"
            current.note("probe-failed", observes=observes, error=message[:300])
    except (ImportError, AttributeError):  # what stopped the probe, such as a half-imported module, stops the recorder
        pass


def on_stop(undo: "Callable[[], None]") -> None:
    """Have a function called when tracing ends. The newest is called first, so that nested patches all come off."""
    _undo.append(undo)


def stop() -> None:
    global folder, _recorder
    folder = _recorder = None
    _first_made.clear()
    _controls.clear()
    while _undo:
        _undo.pop()()


def _forget_parents_recorder() -> None:
    global _recorder
    _recorder = None
    _first_made.clear()


if hasattr(os, "register_at_fork"):  # a script with spans in it must run on Windows too
    os.register_at_fork(after_in_child=_forget_parents_recorder)

"""What kind of error ended a call, and whether something had run out. Never its text, which may hold data."""

import errno
from time import monotonic_ns

from looptrace.record.recorder import Recorder

_MOST_KINDS = 8
_SIGNS = {
    "descriptors": ("Too many open files", "received 0 items of ancdata"),
    "shm": ("unable to allocate shared memory", "unable to write to file </torch_", "out of shared memory"),
}


def note_failure(recorder: Recorder, error: BaseException | None) -> None:
    if error is None or isinstance(error, StopIteration):
        return
    name, exhausted = kind = type(error).__name__, _what_ran_out(error)
    noted = recorder.shared.setdefault("failures", set())
    if kind not in noted and len(noted) < _MOST_KINDS:
        noted.add(kind)
        recorder.note("raised", type=name, time=monotonic_ns(), exhausted=exhausted)


def _what_ran_out(error: BaseException) -> str | None:
    if isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE):
        return "descriptors"
    # Not str(error), which would run the program's code. A bare ENOSPC could be any disk.
    text = " ".join(part for part in error.args if type(part) is str)
    if "No space left on device" in text and ("/torch_" in text or "shared memory" in text):
        return "shm"
    return next((what for what, signs in _SIGNS.items() if any(sign in text for sign in signs)), None)

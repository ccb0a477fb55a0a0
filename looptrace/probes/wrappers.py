"""A framework may put one library's loader around another's, only to pass its batches on. Only the inner one counts."""

from collections.abc import Callable
from typing import Any, Protocol

from looptrace.record.probe import Hook
from looptrace.record.recorder import Attachments, Recorder


class Wrapped(Protocol):
    """The loader inside a wrapper that alone can see the loop wait, as when it calls that loader on another thread."""

    def wait(self) -> Hook:
        """A hook for the wrapper's call that gives the loop a batch."""

    def cannot_time_waits(self) -> None:
        """The wrapper cannot see the loop wait either, and has noted why."""


_wrappers = Attachments()


def mark_as_a_wrapper(dataset: object, around: Wrapped | None = None) -> None:
    """The probe of this dataset's library then records no loader for it."""
    _wrappers.set(dataset, [around])


def make_a_wrapper(recorder: Recorder, dataset_in: Callable[[Any], object]) -> Hook:
    """A hook for a call that returns such a loader, where `--set` would otherwise change it as it is made."""
    recorder.local.is_making_a_wrapper = True
    loader, error = yield None
    recorder.local.is_making_a_wrapper = False
    if error is None:
        mark_as_a_wrapper(dataset_in(loader))


def is_making_a_wrapper(recorder: Recorder) -> bool:
    return getattr(recorder.local, "is_making_a_wrapper", False)


def is_a_wrapper(dataset: object) -> bool:
    return _wrappers.get(dataset) is not None


def wrapped_by(dataset: object) -> Wrapped | None:
    around: Wrapped | None = (_wrappers.get(dataset) or [None])[0]
    return around

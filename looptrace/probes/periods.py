"""A program may change a loader's settings between epochs. Each set of settings is recorded as a loader of its own."""

from typing import Any

from looptrace.record.recorder import Attachments, Recorder

_MOST_PERIODS = 16


def settings_to_record(recorder: Recorder, owner: object, settings: list[Any]) -> list[Any]:
    """These settings themselves, until the program's object has had too many. After that, the nearest earlier ones.

    A schedule may change a batch size in every epoch, and the number of loaders must not grow with the run.
    List the settings that matter most first: the nearest are those that agree on the earliest.
    """

    def agreement(earlier: list[Any]) -> list[bool]:
        return [old == new for old, new in zip(earlier, settings, strict=True)]

    periods: Attachments = recorder.shared.setdefault("periods", Attachments())
    if (seen := periods.get(owner)) is None:
        periods.set(owner, seen := [])
    comparable: list[list[Any]] = [earlier for earlier in seen if len(earlier) == len(settings)]
    if settings in comparable:
        return settings
    if len(comparable) < _MOST_PERIODS:
        seen.append(settings)
        return settings
    return sorted(comparable, key=agreement)[-1]  # of equally near ones, the newest

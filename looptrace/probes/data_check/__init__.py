"""The job's side of `--check-data`. See docs/proof.md.

Just before a loader is first used, the job waits while forked children load from it and are thrown away. A library's
probe says how to load, `passes.py` says what to load, and `checking.py` runs it all and seals the result. The rest of
this package is imported only when the option is given.
"""

from collections.abc import Callable

from looptrace.record.recorder import Recorder

USUAL_SECONDS = 2.0

PREPARATIONS: list[Callable[[], None]] = []
"""What libraries' probes need done in each child before it loads anything, such as having their generators seeded."""


def options_for(seconds: float | None) -> dict[str, object]:
    """For a run's options, from the time that each loader's check may take. None asks for no check."""
    if seconds is None:
        return {}
    from looptrace.record.sealing import prepare_key

    return {"check_data": {"seconds": seconds, "key_file": prepare_key()}}


def is_asked_for(recorder: Recorder) -> bool:
    """A loader inside another's worker is checked as a part of that one."""
    return bool(recorder.control.options.get("check_data")) and "started_in_epoch" not in recorder.shared


def is_due(recorder: Recorder, loader_key: str) -> bool:
    """True the first time that it is asked of each loader."""
    if not is_asked_for(recorder) or loader_key in (checked := recorder.shared.setdefault("data_checked", set())):
        return False
    checked.add(loader_key)
    return True

"""How a setting that `--set` imposed shows in the settings that a loader reports."""

from looptrace.model.graph import Settings

_WORKER_COUNTS = ("num_workers", "py_num_workers")
_OF_WORKERS = ("prefetch_factor", "persistent_workers")


def copies_of_the_dataset(settings: Settings) -> int:
    """Each worker iterates over a copy of its own."""
    return max(1, settings.get("num_workers") or 0)


def starts_workers(name: str, value: object) -> bool:
    return name in _WORKER_COUNTS and bool(value)


def is_in_force(name: str, value: object, kind: str, reported: Settings) -> bool:
    """With no workers, the settings of workers mean nothing, and Grain then reports none."""
    is_moot = reported.get("num_workers") == 0 and name in _OF_WORKERS
    return is_moot or bool(reported.get(name, 0 if kind == "grain" else None) == value)

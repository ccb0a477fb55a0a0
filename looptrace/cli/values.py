"""What people type for durations and limits."""

import re
from pathlib import Path

import click

from looptrace.launch.folder import latest_run
from looptrace.launch.job import StopAfter

_SECONDS = {
    **dict.fromkeys(("ms", "msec"), 0.001),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hr", "hour", "hours"), 3600.0),
}
_BATCHES = ("b", "batch", "batches", "step", "steps")


def stop_after(text: str) -> StopAfter:
    if match := re.fullmatch(r"(\d[\d_]*\.?\d*|\.\d+)\s*([a-z]+)", text.strip().lower()):
        amount, unit = float(match[1].replace("_", "")), match[2]
        if amount > 0 and unit in _SECONDS:
            return StopAfter(seconds=amount * _SECONDS[unit])
        if amount > 0 and unit in _BATCHES and amount.is_integer():
            return StopAfter(batches=int(amount))
    raise click.BadParameter(
        f"{text!r} is not a limit. Give a time such as 90s or 1.5m, or a count such as 200batches."
    )


def moment(text: str) -> float:
    """A time since a run began, in seconds. A bare number is seconds."""
    match = re.fullmatch(r"(\d[\d_]*\.?\d*|\.\d+)\s*([a-z]*)", text.strip().lower())
    if not match or (unit := match[2] or "s") not in _SECONDS:
        raise click.BadParameter(f"{text!r} is not a time since the run began. Give one such as 90s, 1.5m or 250ms.")
    return float(match[1].replace("_", "")) * _SECONDS[unit]


run_argument = click.argument(
    "run",
    required=False,
    type=click.Path(path_type=Path),
    callback=lambda _context, _parameter, path: path or latest_run(),
)

"""What people type for durations, limits, percentages and paths."""

import os
import re
from pathlib import Path
from typing import Any

import click

from looptrace.launch.folder import latest_run
from looptrace.launch.stopping import StopAfter

_SECONDS = {
    **dict.fromkeys(("us", "µs", "μs", "usec"), 1e-6),
    **dict.fromkeys(("ms", "msec", "millisecond", "milliseconds"), 0.001),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600.0),
    **dict.fromkeys(("d", "day", "days"), 86_400.0),
}
_LONGEST_S = 1e9
_NUMBER = r"\d[\d_]*(?:\.\d*)?|\.\d+"
_TERM = re.compile(rf"({_NUMBER})\s*([^\W\d_]+)\s*")
_BATCHES = re.compile(r"(\d{1,3}(?:,\d{3}){1,4}|\d[\d_]{0,14})(?:\.0*)?\s*(?:b|batch|batches|step|steps)")


def seconds(text: str, bare_unit: str = "") -> float | None:
    """90s, 1.5 min or 1m30s. None if it is no duration."""
    text = text.strip().lower()
    text += bare_unit if re.fullmatch(_NUMBER, text) else ""
    terms = _TERM.findall(text)
    sizes = [_SECONDS.get(unit, 0) for _, unit in terms]
    if not terms or _TERM.sub("", text) or not all(sizes) or sizes != sorted(set(sizes), reverse=True):
        return None
    total = sum(float(amount.replace("_", "")) * _SECONDS[unit] for amount, unit in terms)
    return total if total <= _LONGEST_S else None


def stop_after(text: str) -> StopAfter:
    """A bare number is refused, since it could be either."""
    if time := seconds(text):
        return StopAfter(seconds=time)
    if (match := _BATCHES.fullmatch(text.strip().lower())) and (count := int(re.sub("[,_]", "", match[1]))):
        return StopAfter(batches=count)
    raise click.BadParameter(
        f"{text!r} is not a limit. Give a time such as 90s or 1.5m, or a count such as 200batches."
    )


def moment(text: str) -> float:
    """In seconds, which is also what a bare number means."""
    if (time := seconds(text, bare_unit="s")) is None:
        raise click.BadParameter(f"{text!r} is not a time. Give one such as 90s, 1.5m, 1m30s or 250ms.")
    return time


def pid(text: str) -> int:
    if not re.fullmatch(r"0*[1-9][0-9]{0,9}", text.strip()):
        raise click.BadParameter(f"{text!r} is not one process id. Any one of the job's processes will do.")
    return int(text)


def percentage(text: str) -> float:
    """A bare fraction is refused, since 0.05 could mean either 5% or 0.05%."""
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+)\s*(%|percent|)", text.strip().lower())
    if not match or float(match[1]) >= 100 or (not match[2] and 0 < float(match[1]) < 1):
        raise click.BadParameter(f"{text!r} is not a percentage under 100, such as 5%.")
    return float(match[1]) / 100


class _Path(click.Path):
    """A shell leaves the `~` in `--output=~/run`, and in anything quoted."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return super().convert(os.path.expanduser(value), param, ctx)


PATH = _Path(path_type=Path, readable=False)

run_argument = click.argument(
    "run", required=False, type=PATH, callback=lambda _context, _parameter, path: path or latest_run()
)

"""Figures as people read them. Three significant digits at most: the measurements support no more."""

import itertools
import math
import signal
from collections.abc import Mapping


def number(value: float) -> str:
    if value == 0 or not math.isfinite(value):
        return f"{value:g}"
    decimals = 2 - math.floor(math.log10(abs(value)))
    rounded = round(value, decimals)
    return f"{rounded:,.0f}" if decimals <= 0 else f"{rounded:.{min(decimals, 3)}f}".rstrip("0").rstrip(".")


def percent(share: float) -> str:
    return "<1%" if 0 < share < 0.005 else f"{share:.0%}"


def duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:,.1f} s" if seconds < 100 else f"{seconds:,.0f} s"
    if seconds >= 1e-4:
        return f"{seconds * 1e3:.1f} ms" if seconds < 0.1 else f"{seconds * 1e3:.0f} ms"
    return f"{number(float(f'{seconds * 1e6:.2g}'))} us"


def size(byte_count: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if abs(byte_count) >= scale:
            amount = byte_count / scale
            return f"{number(round(amount, 1 if abs(amount) < 10 else 0))} {unit}"
    return f"{byte_count:.0f} bytes"


def count(amount: float, noun: str, plural: str | None = None) -> str:
    shown = f"{amount:,}" if isinstance(amount, int) else number(round(amount, 1))
    return f"{shown} {noun if shown == '1' else plural or noun + ('es' if noun.endswith(('ch', 'ss')) else 's')}"


def printable(text: str) -> str:
    """Users' text may hold control characters, which a terminal would obey."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def share_in(share: float, part: str) -> str:
    """Of a sample's time. What no transform accounts for is the part called "loading"."""
    return f"{percent(share)} {'outside transforms' if part == 'loading' else f'in {part}'}"


def when(condition: object, text: str) -> str:
    """For the part of a sentence that is only sometimes true."""
    return text if condition else ""


def listing(items: list[str], most: int = 6) -> str:
    shown = items if len(items) <= most else [*items[: most - 1], f"{len(items) - most + 1} more"]
    return " and ".join(filter(None, (", ".join(shown[:-1]), *shown[-1:])))


def ranks(numbers: list[int]) -> str:
    """As in "ranks 0-5, 7"."""
    runs = ([n for _, n in run] for _, run in itertools.groupby(enumerate(sorted(numbers)), lambda x: x[1] - x[0]))
    listed = ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
    return f"{'ranks' if len(numbers) > 1 else 'rank'} {listed}"


def looping_on(places: list[tuple[str, int, str]]) -> str:
    """Of a thread that hangs on a core. The stall warning and the report both say it."""
    lines = [f"{file.rpartition('/')[2]}:{line} in {function}" for file, line, function in places]
    return f"It kept running and was not blocked, so it is probably looping{when(lines, ', through ')}{listing(lines)}."


def settings(values: Mapping[str, object]) -> str:
    return ", ".join(f"{name}={value}" for name, value in values.items())


def signal_name(status: int) -> str:
    """For the negative exit status that a signal leaves."""
    try:
        return signal.Signals(-status).name
    except ValueError:
        return f"signal {-status}"


def ending(status: int) -> str:
    """How a process that failed ended, as the rest of a sentence about it."""
    return f"was killed by {signal_name(status)}" if status < 0 else f"ended with exit status {status}"


def times(gain: float) -> str:
    """As in "1.7x faster". A small gain reads better as a share."""
    return f"{percent(gain - 1)} faster" if gain < 1.25 else f"{gain:.{int(gain < 9.95)}f}x faster"


def ratio_with_range(ratio: float, low: float, high: float, direction: str) -> str:
    """As in "2.4x faster (2.2 to 2.6)", with enough places to tell the range's ends from 1 and from each other."""
    places = 2 if low < 1.25 or high - low < 0.1 else 1 if low < 20 else 0
    return f"{ratio:.{places}f}x {direction} ({low:.{places}f} to {high:.{places}f})"


def long_duration(seconds: float) -> str:
    """For a whole job."""
    if seconds < 120:
        return duration(seconds)
    return f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:,.1f} hours"

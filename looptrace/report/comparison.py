"""`looptrace compare`, as the terminal shows it."""

import re
from collections.abc import Callable, Iterator
from typing import IO, Any

from rich.console import RenderableType

from looptrace import words
from looptrace.report.terminal import Json, grid, show, text

_NOISE = 0.03

Row = tuple[str, str, str]


def print_comparison(comparison: Json, terminal: IO[str]) -> None:
    has_ranks = len({pair["rank"] for pair in comparison["loaders"]}) > 1
    parts = [part for pair in comparison["loaders"] for part in _pair(pair, has_ranks)]
    show([*_job(**comparison["job"]), *(parts or [text("Neither run has a loader.")])], terminal)


def _job(before: Json, after: Json) -> Iterator[RenderableType]:
    """A loader's rate leaves out what comes before its first epoch, so the wall time may tell another story."""
    a, b = words.duration(before["seconds"]), words.duration(after["seconds"])
    yield text("The whole job", "bold") + text(f"   {a} and then {b} of wall time")
    rows = [
        [
            text(name),
            *(text(words.duration(side["parts"][name]) if name in side["parts"] else "-") for side in (before, after)),
        ]
        for name in {**before["parts"], **after["parts"]}
    ]
    yield from (grid([["", text("A", "bold"), text("B", "bold")], *rows]), "")


def _pair(pair: Json, has_ranks: bool) -> Iterator[RenderableType]:
    name, change = text(pair["name"] + words.when(has_ranks, f", rank {pair['rank']}"), "bold"), pair["change"]
    if not (pair["before"] and pair["after"]):
        yield from (name + text(f"   only in run {'A' if pair['before'] else 'B'}"), "")
        return
    if change is None or abs(change) < _NOISE:
        yield name + text("" if change is None else f"   about the same ({change:+.1%})")
    else:
        yield name + (
            text(f"   {change:.0%} faster", "green") if change > 0 else text(f"   {-change:.0%} slower", "red")
        )
    rows = [
        [text(cell, "" if a != b else "dim") for cell in (label, a, b)]
        for label, a, b in _rows(pair["before"], pair["after"])
    ]
    yield grid([["", text("A", "bold"), text("B", "bold")], *rows])
    for fate, hotspots in pair["hotspots"].items():
        for each in hotspots:
            line = f"  {each['source'] or 'in ' + each['function']}: {each['summary']}"
            yield grid([[text(fate.capitalize(), "bold"), text(each["place"], "cyan") + text(line)]])
    yield ""


def _rows(before: Json, after: Json) -> Iterator[Row]:
    def row(label: str, pick: Callable[[Json], Any], word: Callable[[Any], str] = str) -> Row:
        a, b = ("-" if pick(side) is None else word(pick(side)) for side in (before, after))
        return label, a, b

    for name in {**before["settings"], **after["settings"]}:
        if before["settings"].get(name) != after["settings"].get(name):
            yield name, str(before["settings"].get(name, "-")), str(after["settings"].get(name, "-"))
    yield row("samples/s", lambda side: side["samples_per_second"], words.number)
    yield row("steady samples/s", lambda side: side["steady_samples_per_second"], words.number)
    yield row("the loop waited", lambda side: side["wait_fraction"], words.percent)
    yield row("cause", lambda side: side["cause"])
    if before["findings"] or after["findings"]:
        yield row("other findings", lambda side: ", ".join(side["findings"]) or None)
    old, new = ({_uncounted(stage["name"]): _stage(stage) for stage in side["stages"]} for side in (before, after))
    for name in {**old, **new}:
        yield name, old.get(name, "-"), new.get(name, "-")


def _uncounted(name: str) -> str:
    """One worker and four workers are the same stage."""
    return re.sub(r"^[\d,]+ (.*?)s?$", r"\1s", name)


def _stage(stage: Json) -> str:
    busy, milliseconds = stage["busy"], stage["ms_per_sample"]
    parts = [
        busy is not None and f"{words.percent(busy)} busy",
        milliseconds and f"{words.duration(milliseconds / 1e3)} a sample",
    ]
    return ", ".join(part for part in parts if part)

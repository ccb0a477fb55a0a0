"""`looptrace predict`, as the terminal shows it."""

from collections.abc import Iterator
from typing import IO

from rich.console import RenderableType

from looptrace import words
from looptrace.report.terminal import Json, grid, paragraph, show, text

_BAR_WIDTH = 24


def print_predictions(answer: Json, terminal: IO[str]) -> None:
    entries = answer["predictions"]
    has_ranks = len({entry["rank"] for entry in entries}) > 1
    show((part for entry in entries for part in _entry(entry, has_ranks)), terminal)


def span(prediction: Json) -> str:
    return f"{words.number(prediction['low'])} to {words.number(prediction['high'])}"


def _entry(entry: Json, has_ranks: bool) -> Iterator[RenderableType]:
    name = text(entry["loader"] + words.when(has_ranks, f", rank {entry['rank']}"), "bold")
    if entry["samples_per_second"] is None:
        yield from (name + text(f"   no prediction: {entry['unavailable']}"), "")
        return
    yield name + text(f"   measured {words.number(entry['measured_samples_per_second'])} samples/s")
    curves = entry.get("curves", ())
    for curve in curves:
        yield from ("", _curve(curve))
    yield from ("", _outcome(entry))
    points = [point for curve in curves for point in curve["points"]]
    assumptions = dict.fromkeys(assumption for point in (entry, *points) for assumption in point["assumptions"])
    caveats = [["Risk", entry["risk"]]] if entry["risk"] else []
    caveats += [["Assumes", assumption] for assumption in assumptions]
    if caveats:
        yield grid(([text(cell, "dim") for cell in row] for row in caveats), indent=4)
    check = entry["self_check"]
    modelled = words.number(check["replayed_samples_per_second"])
    checked = (
        f"As a check, simulating the settings that were run gives {modelled} samples/s, "
        f"which differs from the measured rate by {check['error']:+.1%}."
    )
    yield paragraph(text(check["warning"], "yellow") if check["warning"] else text(checked, "dim"))
    yield ""


def _curve(curve: Json) -> RenderableType:
    top = max(point["samples_per_second"] for point in curve["points"])
    rows: list[list[RenderableType]] = [
        [text(name, "dim") for name in (curve["setting"], "samples/s", "likely range", "memory", "")]
    ]
    for point in curve["points"]:
        mark = words.when(point["value"] == curve["current"], " now") + words.when(
            not point["fits"], " would not fit in memory"
        )
        figures = point["value"], words.number(point["samples_per_second"]), span(point)
        memory = words.size(point["memory_bytes"]) if point["memory_bytes"] >= 1e6 else "-"
        length = max(1, round(_BAR_WIDTH * point["samples_per_second"] / top))
        rows.append([*map(text, figures), text(memory), text("#" * length, "cyan") + text(mark, "bold")])
    return grid(rows, right=(0, 1, 2, 3))


def _outcome(entry: Json) -> RenderableType:
    is_advice = "curves" in entry
    if not entry["label"]:
        keep = "Keep the present settings: no others are predicted to be clearly faster."
        return paragraph(text(keep if is_advice else "None of the changes applies to this loader.", "bold"))
    figures = f": about {words.number(entry['samples_per_second'])} samples/s ({span(entry)})"
    figures += f", {entry['gain']:.2f}x the measured rate"
    extra = entry["extra_memory_bytes"]
    figures += words.when(abs(extra) >= 1e7, f"; {words.size(abs(extra))} {'more' if extra > 0 else 'less'} memory")
    warning = text(f". It would not fit in {entry['lacks']}." if entry["lacks"] else "", "bold red")
    return paragraph(text(words.when(is_advice, "Recommended: ") + entry["label"], "bold") + text(figures) + warning)

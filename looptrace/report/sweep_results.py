"""A sweep's results: a table for the terminal, and a page with the plot."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from rich.console import RenderableType

from looptrace import words
from looptrace.report.files import replacing
from looptrace.report.html.document import document
from looptrace.report.terminal import Json, grid, paragraph, show, text, unbroken

# They take two lines, so that the table fits in 80 columns.
_HEADINGS = (
    ("measured", "predicted", "after", "first", "disk", ""),
    ("samples/s", "samples/s", "warm-up", "batch", "reads", "cause"),
)


def publish_sweep(results: Json, folder: Path, terminal: IO[str]) -> None:
    with replacing(folder / "sweep.json") as file:
        file.write(json.dumps(results, indent=1).encode() + b"\n")
    with replacing(folder / "sweep.html") as file:
        file.write(document("looptrace sweep", "sweep.js", results, ["sweep.css"]))
    tables = [part for table in results["loaders"] for part in _table(table)]
    show([*tables, unbroken(text("  Plot: ") + text(folder / "sweep.html", "cyan"))], terminal)


def _table(table: Json) -> Iterator[RenderableType]:
    names = list(table["rows"][0]["settings"])
    headings = ([""] * len(names) + [*_HEADINGS[0]], [*names, *_HEADINGS[1]])
    rows = [[text(heading, "dim") for heading in line] for line in headings]
    for row in table["rows"]:
        style = "bold" if row["label"] == table["best"] else ""
        rows.append([text(cell, style) for cell in (*row["settings"].values(), *_figures(row))])
    yield from ("", text(table["name"] or "No loader has these settings", "bold"), "")
    yield from (grid(rows, right=tuple(range(len(rows[0]) - 1))), "")
    for row in table["rows"]:
        if row["error"]:
            yield paragraph(text(f"{row['label']}: {row['error']}", "red"))
    if table["doubt"]:
        yield paragraph(text(table["doubt"], "yellow"))
    if table["best"]:
        yield paragraph(text(f"Best: {table['best']}", "bold") + text(", the lowest within 5% of the fastest."))
        yield paragraph(text(f"The predictions come from one run, with {table['predicted_from']}.", "dim"))


def _figures(row: Json) -> list[str]:
    predicted = words.number(row["predicted"]["samples_per_second"]) if "predicted" in row else "-"
    if "samples_per_second" not in row:
        return ["-", predicted, "-", "-", "-", "not measured" if row["runs"] else "not run"]
    rate = row["samples_per_second"]
    return [
        words.number(rate) + words.when(len(row["runs"]) > 1, f" ±{(row['high'] - row['low']) / 2 / rate:.0%}"),
        predicted,
        words.number(row["steady_samples_per_second"]),
        words.duration(row["start_up_seconds"]),
        words.size(row["disk_bytes"]) if row["disk_bytes"] else "0",
        row["cause"],
    ]

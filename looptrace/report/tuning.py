"""What `looptrace tune` found, as the terminal shows it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import IO

from rich.console import RenderableType
from rich.text import Text

from looptrace import words
from looptrace.report.brief import Json, changes_in_words, loader_brief
from looptrace.report.terminal import changes, diagnosis, paragraph, show, text, unbroken


def print_tuning(result: Json, loaders: list[Json], terminal: IO[str]) -> None:
    """`loaders` are those of the best run."""
    show([*_outcome(result), *_what_is_left(result, loaders[0])], terminal)


def _outcome(result: Json) -> Iterator[RenderableType]:
    runs = words.count(len(result["runs"]), "run")
    doubt = [paragraph(text(result["doubt"], "yellow"))] if result["doubt"] else []
    memory = " to ".join(map(words.size, result["memory_bytes"].values()))
    if not result["is_measured"]:
        headline = text("A gain could not be measured", "bold") + text(f" in {runs}.")
    elif result["edits"]:
        gain, spread = result["gain"], result["spread"]
        speed = words.ratio_with_range(gain, gain - spread, gain + spread, "faster")
        headline = text(f"This edit makes the loop {speed}", "bold green") + text(f", measured in {runs}.")
    elif doubt:
        headline = text("None of the settings that were tried can be used", "bold") + text(f". That took {runs}.")
    else:
        headline = text("No setting helps", "bold") + text(f": the script's own are as fast as any, going by {runs}.")
    yield from ("", headline, *doubt)
    for edit in result["edits"]:
        yield from (
            "",
            unbroken(
                text("  Edit " if result["is_measured"] else "  Try ", "bold")
                + text(f"{edit['file']}:{edit['line']}", "cyan")
            ),
        )
        yield paragraph(text(f"{edit['where']}, set ") + text(words.settings(edit["arguments"]), "bold cyan"), indent=4)
        yield from (paragraph(text(f"Risk: {risk}", "yellow"), indent=4) for risk in edit["risks"])
    if result["edits"]:
        matters = max(result["memory_bytes"].values()) >= 1e6
        yield from (
            "",
            paragraph(_data(result["data"]) + text(words.when(matters, f" Loading's memory goes from {memory}."))),
        )


def _data(data: Json | None) -> Text:
    if data and data["is_same"]:
        checked = sum(loader["compared"] for loader in data["loaders"])
        return text(
            f"The data is the same, going by {words.count(checked, data['loaders'][0]['unit'])} and their order."
        )
    why = data["reason"] if data else "the runs hold no fingerprints of it"
    return text(f"Whether the data stays the same is not known: {why}.", "yellow")


def _what_is_left(result: Json, loader: Json) -> Iterator[RenderableType]:
    if result["edits"]:
        yield from ("", text("What limits the loop once that edit is made:", "bold"))
    yield from diagnosis(replace(loader_brief(loader), also=[]))
    if in_code := [change for change in loader["changes"] if change["kind"] != "setting"][:2]:
        yield from ("", *changes(changes_in_words(in_code)))
    yield from ("", unbroken(text("  Report: ") + text(f"{result['best_run']}/report.html", "cyan")))

"""What `looptrace tune` found, as the terminal shows it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import IO

from rich.console import RenderableType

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
        low, high = result["gain"] - result["spread"], result["gain"] + result["spread"]
        headline = text(f"{result['gain']:.2f}x as fast ({low:.2f} to {high:.2f})", "bold green")
        matters = max(result["memory_bytes"].values()) >= 1e6
        headline += text(f", measured in {runs}." + words.when(matters, f" The loaders' memory goes from {memory}."))
    elif doubt:
        headline = text("No setting that was tried can be used", "bold") + text(f", going by {runs}.")
    else:
        headline = text("No setting helps", "bold") + text(f", going by {runs}.")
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


def _what_is_left(result: Json, loader: Json) -> Iterator[RenderableType]:
    if result["edits"]:
        yield from ("", text("With that edit made:", "bold"))
    yield from diagnosis(replace(loader_brief(loader), also=[]))
    if in_code := [change for change in loader["changes"] if change["kind"] != "setting"][:2]:
        yield from ("", *changes(changes_in_words(in_code)))
    yield from ("", unbroken(text("  Report: ") + text(f"{result['best_run']}/report.html", "cyan")))

"""What `looptrace tune` found, as the terminal shows it."""

from collections.abc import Iterator
from typing import IO

from rich.console import RenderableType

from looptrace import words
from looptrace.report.brief import Json, loader_brief
from looptrace.report.terminal import hotspot_lines, labelled, paragraph, show, text, unbroken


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
        headline = text(f"x{result['gain']:.2f} (+-{result['spread']:.2f}) as fast", "bold green")
        headline += text(f", measured in {runs}. The loaders' memory goes from {memory}.")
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
    brief = loader_brief(loader, has_ranks=False)
    yield from ("", paragraph(text(words.when(result["edits"], "After that: ") + brief.headline)))
    yield from hotspot_lines(brief.lines)
    yield from labelled([("Fix", fix) for fix in brief.fixes[:1]])
    yield from ("", unbroken(text("  Report: ") + text(f"{result['best_run']}/report.html", "cyan")))

"""The verdict, as the terminal shows it."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from rich.columns import Columns
from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from looptrace import words
from looptrace.report.brief import Brief, Change, LoaderBrief, Part, brief_of

Json = dict[str, Any]

_WIDEST = 110


def text(value: object, style: str = "") -> Text:
    """Names come from the user's program: show their control characters, and read no markup in them."""
    return Text(words.printable(str(value)), style)


def show(parts: Iterable[RenderableType], terminal: IO[str]) -> None:
    console = Console(file=terminal, highlight=False, emoji=False)
    console.width = min(console.width, _WIDEST)
    with console.capture() as captured:
        for part in parts:
            console.print(part, soft_wrap=isinstance(part, Text) and bool(part.no_wrap))
    lines = "".join(line.rstrip() + "\n" for line in captured.get().splitlines())
    encoding = getattr(terminal, "encoding", None) or "utf-8"
    terminal.write(lines.encode(encoding, "backslashreplace").decode(encoding))
    terminal.flush()


def grid(
    rows: Iterable[Iterable[RenderableType]], indent: int = 2, right: tuple[int, ...] = (), gap: int = 2
) -> RenderableType:
    """Aligned columns, of which only the last wraps."""
    cells = [list(row) for row in rows]
    table = Table.grid(padding=(0, gap))
    columns = max(map(len, cells), default=0)
    for column in range(columns):
        table.add_column(no_wrap=column < columns - 1, overflow="fold", justify="right" if column in right else "left")
    for row in cells:
        table.add_row(*row)
    return Padding(table, (0, 0, 0, indent))


def paragraph(content: Text, indent: int = 2) -> RenderableType:
    return Padding(content, (0, 0, 0, indent))


def unbroken(line: Text) -> Text:
    """For a path, which must survive being copied."""
    line.no_wrap = True
    return line


def print_summary(summary: Json, report: Path | None, terminal: IO[str]) -> None:
    ending: list[RenderableType] = ["", unbroken(text("  Report: ") + text(report, "cyan"))] if report else []
    show([*_job(brief_of(summary)), *ending], terminal)


def _side_by_side(*parts: Text) -> RenderableType:
    """On one line if they fit, and otherwise broken between them."""
    return Columns(parts, padding=(0, 3))


def _job(brief: Brief) -> Iterator[RenderableType]:
    yield from ("", text(brief.verdict, "bold"))
    for alarm in brief.alarms:
        label = text(alarm.label, "bold red" if alarm.is_failure else "bold yellow")
        yield from ("", paragraph(label + text(f": {alarm.text}")))
    if brief.lines:
        yield from ("", paragraph(text(brief.lines_title)), "", *breakdown(brief.lines))
    for loader in brief.loaders:
        yield from ("", _side_by_side(text(loader.title, "bold"), *map(text, loader.figures)), *diagnosis(loader))
    if brief.others:
        yield from ("", text(brief.others))
    if brief.changes:
        if len(brief.loaders) > 1 or brief.others:
            yield from ("", text("What to change, best first:", "bold"))
        yield from ("", *changes(brief.changes))
    if background := [sentences for loader in brief.loaders[:1] for sentences in loader.background]:
        yield from ("", *(paragraph(text(sentences, "dim")) for sentences in background))
    for note in brief.notes:
        yield from ("", grid([[text("Note", "yellow"), text(note)]]))


def diagnosis(loader: LoaderBrief) -> Iterator[RenderableType]:
    headline = text(loader.headline, "bold green" if loader.is_fine else "bold")
    rest = "".join(f" {sentence}" for sentence in (loader.explanation, loader.breakdown_title) if sentence)
    yield from ("", paragraph(Text.assemble(headline, text(rest))))
    if loader.breakdown:
        yield from ("", *breakdown(loader.breakdown))
    for sentences in loader.also:
        yield from ("", paragraph(text(sentences)))


def breakdown(parts: list[Part]) -> Iterator[RenderableType]:
    def row(part: Part) -> list[RenderableType]:
        code = Text.assemble(text(part.place, "cyan"), words.when(part.place, "  "), text(part.what))
        return [text(part.share), _side_by_side(code, text(part.detail, "dim")) if part.detail else code]

    yield grid(map(row, parts), indent=4, right=(0,))


def changes(listed: list[Change]) -> Iterator[RenderableType]:
    rows: list[list[RenderableType]] = []
    for number, change in enumerate(listed, 1):
        outcome = text(words.when(change.outcome, f" {change.outcome}"), "bold green")
        rows.append([text(f"{number}.", "bold"), Text.assemble(text(change.text), outcome)])
        rows += [["", text(caveat, "dim")] for caveat in change.caveats]
    yield grid(rows, gap=1)

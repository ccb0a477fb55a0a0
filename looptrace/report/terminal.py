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
from looptrace.report.brief import Brief, Line, LoaderBrief, Try, brief_of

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


def grid(rows: Iterable[Iterable[RenderableType]], indent: int = 2, right: tuple[int, ...] = ()) -> RenderableType:
    """Aligned columns, of which only the last wraps."""
    cells = [list(row) for row in rows]
    table = Table.grid(padding=(0, 2))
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
    yield from ("", _side_by_side(text(brief.title, "bold"), text(brief.verdict)))
    yield from [paragraph(text(", ".join(brief.parts), "dim"))] * bool(brief.parts)
    for alarm in brief.alarms:
        label = text(alarm.id, "bold red" if alarm.is_failure else "bold yellow")
        yield from ("", paragraph(label + text(f": {alarm.text}")))
    if brief.lines:
        yield from ("", paragraph(text(brief.lines_heading)), *hotspot_lines(brief.lines))
    for loader in brief.loaders:
        yield from _loader(loader)
    yield from [""] * bool(brief.others)
    yield from (paragraph(text(name, "bold") + text(f"   {figures}"), indent=0) for name, figures in brief.others)
    for note in brief.notes:
        yield from ("", grid([[text("Note", "yellow"), text(note)]]))


def _loader(loader: LoaderBrief) -> Iterator[RenderableType]:
    yield from ("", _side_by_side(text(loader.title, "bold"), text(loader.figures)), "")
    yield paragraph(text(loader.headline, "bold green" if loader.is_fine else "bold"))
    if loader.stages:
        yield grid((map(text, stage) for stage in loader.stages), indent=4, right=(1,))
    yield from hotspot_lines(loader.lines)
    yield ""
    yield from labelled([("Why", loader.why), *(("" if at else "Fix", fix) for at, fix in enumerate(loader.fixes))])
    yield from suggestions(loader.tries)
    yield from [paragraph(text(loader.warning, "yellow"))] * bool(loader.warning)
    yield from [""] * bool(loader.also)
    yield from (paragraph(text(label, "bold") + text(f": {said}")) for label, said in loader.also)


def labelled(rows: list[tuple[str, str | None]]) -> Iterator[RenderableType]:
    yield grid([text(label, "bold"), text(said)] for label, said in rows if said)


def hotspot_lines(lines: list[Line]) -> Iterator[RenderableType]:
    for line in lines:
        yield paragraph(text(line.place, "cyan") + text(f"  {line.code}"), indent=4)
        yield paragraph(text(line.summary, "dim"), indent=6)


def suggestions(tries: list[Try]) -> Iterator[RenderableType]:
    rows: list[list[RenderableType]] = []
    for each in tries:
        rows.append([text("" if rows else "Try", "bold"), text(each.label, "bold cyan") + text(f": {each.outcome}")])
        rows += [["", paragraph(text(caveat, "dim"))] for caveat in each.caveats]
    if rows:
        yield grid(rows)

"""The verdict, as the terminal shows it."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from rich.columns import Columns
from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from looptrace import words

Json = dict[str, Any]

_WIDEST = 110
_MOST_IN_FULL = 3
_MOST_IN_BRIEF = 12
_MOST_LINES = 3
_WORTH_NAMING = 1.05
_CLEARLY = 1.5  # times its sampling error
_HAZARDS = (
    "duplicate-samples",
    "duplicate-rng",
    "stale-worker-state",
    "cache-lost",
    "memory-growth",
    "shared-file-offset",
    "repeated-order",
    "batches-retained",
)
_CAUSES_ELSEWHERE = ("consumer-bound", "waiting-for-peer")


def text(value: object, style: str = "") -> Text:
    """Names come from the user's program: show their control characters, and read no markup in them."""
    return Text("".join(c if c.isprintable() else repr(c)[1:-1] for c in str(value)), style)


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


def print_summary(summary: Json, report: Path, terminal: IO[str]) -> None:
    show(_summary(summary, report), terminal)


def _summary(summary: Json, report: Path) -> Iterator[RenderableType]:
    loaders = summary["loaders"]
    has_ranks = len({loader["rank"] for loader in loaders}) > 1
    groups: dict[object, Json] = {}
    for loader in loaders:
        groups.setdefault((loader["name"], *loader["alike_ranks"]), loader)
    in_brief = []
    yield from _job(summary)
    for place, loader in enumerate(groups.values()):
        if place >= _MOST_IN_FULL and len(loader["findings"]) == 1:
            in_brief.append(loader)
        else:
            yield from _loader(loader, has_ranks, is_first=place == 0)
    if in_brief:
        yield ""
        yield grid((_in_brief(loader, has_ranks) for loader in in_brief[:_MOST_IN_BRIEF]), indent=0)
        if len(in_brief) > _MOST_IN_BRIEF:
            yield text(f"and {len(in_brief) - _MOST_IN_BRIEF} more in the report", "dim")
    for note in summary["notes"]:
        yield from ("", grid([[text("Note", "yellow"), text(note)]]))
    yield from ("", unbroken(text("  Report: ") + text(report, "cyan")))


def _job(summary: Json) -> Iterator[RenderableType]:
    job, ranks = summary["job"], len({loader["rank"] for loader in summary["loaders"]})
    scripts = (os.path.basename(word) for word in summary["command"] or () if word.endswith(".py"))
    title = [next(scripts, "The job"), words.when(ranks > 1, f"{ranks} ranks"), words.duration(job["seconds"])]
    yield from ("", Columns([text(", ".join(filter(None, title)), "bold"), text(job["verdict"])], padding=(0, 3)))
    if summary["loaders"]:
        parts = [text(f"{name} {words.duration(seconds)}", "dim") for name, seconds in job["parts"].items()]
        yield Padding(Columns(parts, padding=(0, 3)), (0, 0, 0, 2))
    starts_slowly = any(f["id"] == "slow-start" for loader in summary["loaders"] for f in loader["findings"])
    if summary["hotspots"] and (starts_slowly or not summary["loaders"]):
        where = "Outside its epochs, the main thread's time went to:" if summary["loaders"] else "Its time went to:"
        yield from ("", paragraph(text(where)))
        yield from _hotspots(summary["hotspots"][: _MOST_LINES if summary["loaders"] else 2 * _MOST_LINES])


def _hotspots(hotspots: list[Json]) -> Iterator[RenderableType]:
    for hotspot in hotspots:
        place = text(hotspot["place"], "cyan")
        yield paragraph(place + text(f"  {hotspot['source'] or 'in ' + hotspot['function']}"), indent=4)
        yield paragraph(text(hotspot["summary"], "dim"), indent=6)


def _in_brief(loader: Json, has_ranks: bool) -> list[RenderableType]:
    rate = f"{words.number(loader['samples_per_second'] or 0)} samples/s"
    return [
        name_of(loader, has_ranks),
        text(f"{rate}, waited {words.percent(loader['wait_fraction'] or 0)}: {loader['cause']}"),
    ]


def name_of(loader: Json, has_ranks: bool) -> Text:
    alike = loader.get("alike_ranks") or [loader["rank"]]
    shown = words.when(len(alike) > 1, f" (shown: {loader['rank']})")
    return text(loader["name"] + words.when(has_ranks, f", {words.ranks(alike)}{shown}"), "bold")


def heading(loader: Json, has_ranks: bool) -> RenderableType:
    """On one line if it fits, and otherwise broken between its parts."""
    rate, steady = loader["samples_per_second"], loader["steady_samples_per_second"]
    figures = "no batch was recorded"
    if rate:
        figures = f"{words.number(rate)} samples/s"
        figures += f" ({words.number(steady)} steady)" if steady and abs(steady / rate - 1) > 0.05 else ""
        if (idle := loader.get("device_wait_fraction")) is None:
            figures += f"   the loop waited {words.percent(loader['wait_fraction'])} of the time"
        else:
            figures += f"   the GPU sat idle for data {words.percent(idle)} of the time"
    return Columns([name_of(loader, has_ranks), text(figures)], padding=(0, 3))


def _loader(loader: Json, has_ranks: bool, is_first: bool) -> Iterator[RenderableType]:
    cause, *others = loader["findings"]
    is_fine = loader["cause"] in _CAUSES_ELSEWHERE
    yield from ("", heading(loader, has_ranks), "")
    failures = [finding for finding in others if finding["id"] in ("worker-died", "worker-stalled")]
    for finding in failures:
        yield from (_finding(finding, "bold red"), "")
    yield paragraph(text(loader["verdict"], "bold green" if is_fine else "bold"))
    lines = _lines_that_matter(loader["hotspots"])
    if loader["stages"]:
        yield grid(map(_stage, loader["stages"]), indent=4, right=(1,))
    if lines:
        yield from ("", *_hotspots(lines))
    for finding in others:
        if finding["id"] in _HAZARDS:
            yield from ("", _finding(finding, "bold yellow"))
    yield ""
    why = [] if cause["message"] in loader["verdict"] else [[text("Why", "bold"), text(cause["message"])]]
    remedies = [f"{x['place']}: {x['advice']}" for x in lines if x["advice"] and x["gain"]]
    fixes = enumerate([*remedies[:1], cause["advice"]])
    yield grid([*why, *([text("" if place else "Fix", "bold"), text(fix)] for place, fix in fixes)])
    yield from suggestions(loader["suggestions"])
    if warning := None if is_fine else (loader["self_check"] or {}).get("warning"):
        yield paragraph(text(warning, "yellow"))
    for finding in others:
        if finding not in failures and finding["id"] not in _HAZARDS:
            yield from ("", _finding(finding, "bold yellow"))
    if is_first and loader["how_it_works"] and loader["samples"]:
        yield from ("", paragraph(text("How this loader works", "bold")))
        yield grid(([text(part["topic"], "dim"), text(part["text"])] for part in loader["how_it_works"]), indent=4)


def _lines_that_matter(hotspots: list[Json]) -> list[Json]:
    """Beside slow loading, the model's own lines are no advice."""
    found = [each for each in hotspots if (each["gain"] or _WORTH_NAMING) >= _WORTH_NAMING]
    found = [each for each in found if each["share"] > _CLEARLY * each["error"]]
    return [each for each in found if each["stage"] != "step" or found[0]["stage"] == "step"][:_MOST_LINES]


def _stage(stage: Json) -> list[RenderableType]:
    busy = stage["busy"]
    share = text("" if busy is None else f"{words.percent(busy)} busy", "red" if (busy or 0) >= 0.85 else "")
    return [text(stage["name"]), share, text(stage["detail"] or "")]


def _finding(finding: Json, style: str) -> RenderableType:
    return paragraph(text(finding["id"], style) + text(f": {finding['message']} {finding['advice']}"))


def suggestions(found: list[Json]) -> Iterator[RenderableType]:
    rows: list[list[RenderableType]] = []
    said: set[str] = set()
    for suggestion in found:
        outcome = f"about {words.number(suggestion['samples_per_second'])} samples/s (x{suggestion['gain']:.1f})"
        parts = [words.when(abs(suggestion["gain"] - 1) >= 0.05, outcome), suggestion["note"]]
        line = text(suggestion["label"], "bold cyan") + text(": " + "; ".join(filter(None, parts)))
        rows.append([text("" if rows else "Try", "bold"), line])
        caveats = [f"Risk: {suggestion['risk']}"] if suggestion["risk"] else []
        caveats += [f"Assumes: {assumption}" for assumption in suggestion["assumptions"]]
        rows += [["", paragraph(text(caveat, "dim"))] for caveat in caveats if caveat not in said]
        said.update(caveats)
    if rows:
        yield grid(rows)

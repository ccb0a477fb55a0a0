"""`looptrace compare`, for the terminal and for a pull request. Both are worded from the same sections."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import IO, Any

from rich.console import RenderableType

from looptrace import words
from looptrace.report.markdown import code, prose
from looptrace.report.terminal import Json, grid, paragraph, show, text, unbroken

_MOST_FIELDS = 8
_COLOURS = {"identical": "green", "close": "green", "unknown": "yellow", "different": "bold red"}
_CHECKS = {
    "order": ("the order", "the sampler draws the same batches"),
    "shards": ("an epoch", "no sample is lost or repeated"),
    "loading": ("loading", None),
    "loop": ("the loop", None),
}


@dataclass
class _Section:
    title: str
    figures: list[tuple[str, str, str]] = field(default_factory=list)
    """A label, and its value before and after."""
    sentences: list[str] = field(default_factory=list)
    data_title: str | None = None
    data: list[tuple[str, str, str]] = field(default_factory=list)
    """What was compared, the result, and why."""


def print_comparison(comparison: Json, terminal: IO[str]) -> None:
    parts: list[RenderableType] = []
    for section in _sections(comparison):
        parts += ["", text(section.title, "bold")]
        if section.figures:
            rows = [[text(cell, "dim" if row[1] == row[2] else "") for cell in row] for row in section.figures]
            parts += ["", grid([["", text("before", "bold"), text("after", "bold")], *rows])]
        parts += (part for sentence in section.sentences for part in ("", paragraph(text(sentence))))
        if section.data_title:
            rows = [
                [text(name, "cyan"), text(result, _COLOURS[result]), text(why)] for name, result, why in section.data
            ]
            parts += ["", paragraph(text(section.data_title)), "", grid(rows, indent=4)]
    parts += (part for sentence in _caveats(comparison) for part in ("", text(sentence, "yellow")))
    data, speed = comparison["data"], comparison["speed"] or {}
    is_bad = speed.get("result") == "slower" or (data and not data["is_same"])
    show([*parts, "", unbroken(text(comparison["headline"], "bold red" if is_bad else "bold"))], terminal)


def render_comparison(comparison: Json) -> str:
    """As Markdown."""
    blocks = []
    for section in _sections(comparison):
        blocks.append(f"#### {prose(section.title)}")
        blocks += [_table(("", "Before", "After"), [tuple(map(prose, row)) for row in section.figures])]
        blocks += map(prose, [*section.sentences, section.data_title or ""])
        rows = [(code(name).replace("|", r"\|"), f"**{result}**", prose(why)) for name, result, why in section.data]
        blocks += [_table(("Compared", "Result", "Why"), rows)]
    blocks += [*(f"> {prose(sentence)}" for sentence in _caveats(comparison)), f"**{prose(comparison['headline'])}**"]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _table(header: tuple[str, ...], rows: Sequence[tuple[str, ...]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ("---",) * len(header), *rows)) if rows else ""


def _caveats(comparison: Json) -> Iterator[str]:
    yield from (f"These runs may not be comparable: {doubt}." for doubt in comparison["doubts"])
    yield from (cause["message"] for cause in (comparison["speed"] or {}).get("other_causes", ()))


def _sections(comparison: Json) -> Iterator[_Section]:
    """A loader's rate leaves out what comes before its first epoch, so the wall time may tell another story."""
    before, after = comparison["job"]["before"], comparison["job"]["after"]
    a, b = words.duration(before["seconds"]), words.duration(after["seconds"])
    parts = [
        (name, _duration(before["parts"].get(name)), _duration(after["parts"].get(name)))
        for name in {**before["parts"], **after["parts"]}
    ]
    job = _Section(f"The whole job took {a} of wall time before, and {b} after.", parts)
    yield job if comparison["loaders"] else _Section(job.title, sentences=["Neither run has a loader."])
    has_ranks = len({pair["rank"] for pair in comparison["loaders"]}) > 1
    data = {(each["name"], each["rank"]): each for each in (comparison["data"] or {}).get("loaders", ())}
    for pair in comparison["loaders"]:
        section = _Section(pair["name"] + words.when(has_ranks, f", rank {pair['rank']}"))
        if pair["before"] and pair["after"]:
            section.figures, section.sentences = list(_figures(pair["before"], pair["after"])), list(_sentences(pair))
        else:
            section.sentences = [f"Only the {'first' if pair['before'] else 'second'} run has this loader."]
        if judged := data.get((pair["name"], pair["rank"])):
            section.data_title, section.data = _data_title(judged), list(data_rows(judged))
        yield section


def _duration(seconds: float | None) -> str:
    return "-" if seconds is None else words.duration(seconds)


def _figures(before: Json, after: Json) -> Iterator[tuple[str, str, str]]:
    def row(label: str, key: str, word: Callable[[Any], str]) -> tuple[str, str, str]:
        a, b = ("-" if side[key] is None else word(side[key]) for side in (before, after))
        return label, a, b

    for name in {**before["settings"], **after["settings"]}:
        if before["settings"].get(name) != after["settings"].get(name):
            a, b = (side["settings"].get(name) for side in (before, after))
            yield name, "-" if a is None else str(a), "-" if b is None else str(b)
    yield row("samples/s", "samples_per_second", words.number)
    yield row("samples/s once warmed up", "steady_samples_per_second", words.number)
    yield row("time spent waiting for data", "wait_fraction", words.percent)
    old, new = map(_stage_times, (before, after))
    yield from ((name, old.get(name, "-"), new.get(name, "-")) for name in {**old, **new})


def _sentences(pair: Json) -> Iterator[str]:
    before, after = pair["before"], pair["after"]
    for fate, when in (("went", "before, and no longer does"), ("came", "after, and did not before")):
        for line in pair["hotspots"][fate]:
            what = line["source"] or f"in {line['function']}"
            yield f"{line['place']} ({what}) took {words.percent(line['share'])} of {_stage_of(line)} {when}."
    if before["verdict"] == after["verdict"]:
        yield f"In both runs: {after['verdict']}"
    else:
        yield from (f"Before: {before['verdict']}", f"After: {after['verdict']}")
    yield from (f"New in the second run: {message}" for message in pair["new_findings"])


def _stage_of(line: Json) -> str:
    return {"step": "the training step", "startup": "start-up", "collate": "collation", "sampler": "sampling"}.get(
        line["stage"], "a sample's time"
    )


def _data_title(loader: Json) -> str:
    said = {"different": "The data is different", "unknown": "The data may not be the same"}
    extent = words.when(loader["compared"], f", going by {words.count(loader['compared'], loader['unit'])}")
    return f"{said.get(loader['result'], 'The data is the same')}{extent}:"


def data_rows(loader: Json) -> Iterator[tuple[str, str, str]]:
    """Of many fields, those that fail come first."""
    fields = loader["fields"]
    if len(fields) > _MOST_FIELDS:
        fields = sorted(fields, key=lambda each: -list(_COLOURS).index(each["result"]))
    for each in fields[:_MOST_FIELDS]:
        why = words.when(each["reason"], f"It {each['reason']}.")
        if each["result"] == "different" and each["index"] is not None:
            why += f" The first is at index {each['index']:,}."
        elif (each["distance"] or 0) >= 0.005:
            why += f" Values differ by {words.percent(each['distance'])} of their spread."
        yield each["name"], each["result"], why
    if rest := fields[_MOST_FIELDS:]:
        yield words.count(len(rest), "more field"), rest[0]["result"], ""
    for each in loader["checks"]:
        name, usual = _CHECKS.get(each["name"], (f"the {each['name']}", None))
        if said := each["reason"] or usual:
            yield name, each["result"], f"{said[0].upper()}{said[1:]}."


def _stage_times(side: Json) -> dict[str, str]:
    """One worker and four workers are the same stage."""
    return {
        re.sub(r"^[\d,]+ (.*?)s?$", r"\1s", stage["name"]): f"{words.duration(stage['ms_per_sample'] / 1e3)} a sample"
        for stage in side["stages"]
        if stage["ms_per_sample"]
    }

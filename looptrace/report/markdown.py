"""The verdict, to paste into a pull request or a chat."""

import re
from collections.abc import Iterator

from looptrace.report.brief import Json, Line, LoaderBrief, brief_of
from looptrace.words import printable

# Besides Markdown's own marks, what GitHub would make into a mention, a reference or a link.
_MARKS = re.compile(r"[\\`*\[\]<>|~&$!#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//|\w+:)|(?<=www)\.")


def _prose(text: str) -> str:
    escaped = _MARKS.sub(r"\\\g<0>", printable(text))
    return re.sub(r"\\[@#](?=\\?\w)", "\\g<0>\N{ZERO WIDTH SPACE}", escaped)


def _code(text: str) -> str:
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {printable(text)} {fence}" if "`" in text else f"`{printable(text)}`"


def render_markdown(summary: Json) -> str:
    brief = brief_of(summary)
    blocks = [f"### {_prose(brief.title)}: {_prose(brief.verdict)}", _prose(", ".join(brief.parts))]
    blocks += (f"> **{alarm.id}:** {_prose(alarm.text)}" for alarm in brief.alarms)
    blocks += [_prose(brief.lines_heading), _lines(brief.lines)] if brief.lines else []
    blocks += (block for loader in brief.loaders for block in _loader(loader))
    blocks.append("\n".join(f"- **{_prose(name)}** {_prose(text)}" for name, text in brief.others))
    blocks += (f"**Note:** {_prose(note)}" for note in brief.notes)
    return "\n\n".join(filter(None, blocks)) + "\n"


def _lines(lines: list[Line]) -> str:
    return "\n".join(f"- {_code(line.place)} {_code(line.code)}: {_prose(line.summary)}" for line in lines)


def _loader(loader: LoaderBrief) -> Iterator[str]:
    yield from (f"#### {_prose(loader.title)}: {_prose(loader.figures)}", f"**{_prose(loader.headline)}**")
    if rows := [f"| {' | '.join(map(_prose, stage))} |" for stage in loader.stages]:
        yield "\n".join(["| Stage | | |", "|---|--:|---|", *rows])
    yield _lines(loader.lines)
    labelled = [*[("Why", loader.why or "")] * bool(loader.why), *(("Fix", fix) for fix in loader.fixes)]
    items = [f"- **{label}:** {_prose(text)}" for label, text in labelled]
    for each in loader.tries:
        items += [
            f"- **Try:** {_code(each.label)}: {_prose(each.outcome)}",
            *(f"  - {_prose(c)}" for c in each.caveats),
        ]
    also = [*[("Warning", loader.warning or "")] * bool(loader.warning), *loader.also]
    yield "\n".join([*items, *(f"- **{_prose(label)}:** {_prose(text)}" for label, text in also)])

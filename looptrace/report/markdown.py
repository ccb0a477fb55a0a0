"""The verdict, to paste into a pull request or a chat."""

import re
from collections.abc import Iterator

from looptrace.report.brief import Json, LoaderBrief, Part, brief_of
from looptrace.words import printable, when

# Besides Markdown's own marks, what GitHub would make into a mention, a reference or a link.
_MARKS = re.compile(r"[\\`*\[\]<>|~&$!#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//|\w+:)|(?<=www)\.")


def prose(text: str) -> str:
    escaped = _MARKS.sub(r"\\\g<0>", printable(text))
    return re.sub(r"\\[@#](?=\\?\w)", "\\g<0>\N{ZERO WIDTH SPACE}", escaped)


def code(text: str) -> str:
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {printable(text)} {fence}" if "`" in text else f"`{printable(text)}`"


def render_markdown(summary: Json) -> str:
    brief = brief_of(summary)
    blocks = [f"### {prose(brief.verdict)}", *(f"> **{alarm.label}:** {prose(alarm.text)}" for alarm in brief.alarms)]
    blocks += [prose(brief.lines_title), _breakdown(brief.lines)] if brief.lines else []
    blocks += [*(block for loader in brief.loaders for block in _loader(loader)), prose(brief.others or "")]
    items = []
    for number, change in enumerate(brief.changes, 1):
        items.append(f"{number}. {prose(change.text)}" + when(change.outcome, f" **{prose(change.outcome)}**"))
        items += (f"   - {prose(caveat)}" for caveat in change.caveats)
    blocks += ["#### What to change, best first", "\n".join(items)] if items else []
    blocks += (prose(sentences) for loader in brief.loaders[:1] for sentences in loader.background)
    blocks += (f"**Note:** {prose(note)}" for note in brief.notes)
    return "\n\n".join(filter(None, blocks)) + "\n"


def _breakdown(parts: list[Part]) -> str:
    def row(part: Part) -> str:
        what = f"{code(part.place)} {code(part.what)}" if part.place else prose(part.what)
        return f"- {prose(part.share)} {what}{when(part.detail, f', {prose(part.detail)}')}"

    return "\n".join(map(row, parts))


def _loader(loader: LoaderBrief) -> Iterator[str]:
    yield f"#### {prose(loader.title)}: {prose(', '.join(loader.figures))}"
    yield " ".join(
        [f"**{prose(loader.headline)}**", *map(prose, filter(None, [loader.explanation, loader.breakdown_title]))]
    )
    yield from (_breakdown(loader.breakdown), *map(prose, loader.also))

"""Lines of the user's source, as they are and as they may be quoted in a report."""

import ast
import functools
import io
import linecache
import os
import re
import tokenize
import warnings
from collections.abc import Iterator

from looptrace.read import Capture
from looptrace.redaction import HIDDEN, is_plain_name

_LONGEST = 200
_QUOTED = re.compile(r"""(?s)([A-Za-z]*(?:'''|\"\"\"|'|"))(.*?)('''|\"\"\"|'|")""")
# Such as a file's mode, a colour space, a separator or an extension.
_SAFE_TEXT = re.compile(r"[A-Za-z+/_., -]{0,3}|RGBA|\.[a-z0-9]{1,7}|utf-?8")
_LONG_NUMBER = re.compile(r"\d{10}|0[xX]\w{9}")

Position = tuple[int, int]


def source_line(capture: Capture, file: str, line: int) -> str | None:
    """None if the file has changed since the job began, when its lines may have moved."""
    if (kept := _kept_lines(capture)) is not None:
        return kept.get(f"{file}:{line}")
    began = capture.job.watching.job_began if capture.job.watching else capture.unix_origin
    if not os.path.isfile(file) or os.stat(file).st_mtime_ns > began:
        return None
    linecache.checkcache(file)
    return linecache.getline(file, line).strip() or None


def quotable_line(capture: Capture, file: str, line: int) -> str | None:
    text = source_line(capture, file, line)
    return quotable("".join(linecache.getlines(file)), line) if text and _kept_lines(capture) is None else text


def _kept_lines(capture: Capture) -> dict[str, str] | None:
    """A job that was watched in a container has files that are not ours, whatever lies at their paths here."""
    return capture.job.watching.sources if capture.job.watching else None


def quotable(source: str, line: int) -> str | None:
    """A line without its comment, and with no string that could be a credential. None if the source is not Python."""
    if (replacements := _replacements(source)) is None:
        return None
    text = source.split("\n")[line - 1]
    for (first, start), (last, end), replacement in reversed(replacements):
        if first <= line <= last:
            text = text[: start * (first == line)] + replacement + (text[end:] if last == line else "")
    return text.strip()[:_LONGEST] or None


@functools.lru_cache(maxsize=32)
def _replacements(source: str) -> list[tuple[Position, Position, str]] | None:
    """The whole file is read, since a line may lie inside a string that began on an earlier one."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            ast.parse(source)  # the job's Python may be newer, and its nested strings would then be read as names
        return list(_unsafe_parts(list(tokenize.generate_tokens(io.StringIO(source).readline))))
    except (tokenize.TokenError, SyntaxError, ValueError, RecursionError):
        return None


def _unsafe_parts(tokens: list[tokenize.TokenInfo]) -> Iterator[tuple[Position, Position, str]]:
    templates: list[tokenize.TokenInfo] = []  # from Python 3.12, an f-string is many tokens, and they may nest
    for place, token in enumerate(tokens):
        kind = tokenize.tok_name[token.type]
        if kind.endswith("STRING_START"):
            templates.append(token)
        elif kind.endswith("STRING_END"):
            opening = templates.pop()
            if not templates:
                yield opening.start, token.end, opening.string + HIDDEN + token.string
        elif templates:
            continue
        elif kind == "COMMENT":
            yield token.start, token.end, ""
        elif kind == "NUMBER" and _LONG_NUMBER.search(token.string):
            yield token.start, token.end, HIDDEN
        elif kind == "STRING" and (parts := _QUOTED.fullmatch(token.string)):
            opening_quote, text, closing_quote = parts.groups()
            if not (_SAFE_TEXT.fullmatch(text) or (is_plain_name(text) and _is_a_subscript(tokens, place))):
                yield token.start, token.end, opening_quote + HIDDEN + closing_quote


def _is_a_subscript(tokens: list[tokenize.TokenInfo], place: int) -> bool:
    """Whether a string names a field, as in row["image"]. Unlike a list, a subscript touches what it indexes."""
    if place < 2 or (tokens[place - 1].string, tokens[place + 1].string) != ("[", "]"):
        return False
    indexed = tokens[place - 2]
    return indexed.end == tokens[place - 1].start and (indexed.type == tokenize.NAME or indexed.string in ("]", ")"))

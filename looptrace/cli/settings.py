"""NAME=VALUE words: the settings that can be imposed or predicted, and what each accepts."""

import difflib
import functools
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import click

from looptrace import plugins
from looptrace.cli.values import seconds
from looptrace.errors import LooptraceError

Parser = Callable[[str], Any]

_TRUTH = {
    **dict.fromkeys(("true", "t", "yes", "y", "on", "1"), True),
    **dict.fromkeys(("false", "f", "no", "n", "off", "0"), False),
}


def _flag(text: str) -> bool:
    if text.lower() not in _TRUTH:
        raise ValueError("true or false")
    return _TRUTH[text.lower()]


def _count(least: int, most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.isascii() and text.isdecimal() and len(text) < 9 and least <= int(text) <= most):
            raise ValueError(f"a whole number from {least} to {most}")
        return int(text)

    return parse


def _amount(least: float, most: float, signs: str = "") -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            amount = float(text.lower().strip(signs))
        except ValueError:
            amount = math.nan
        if not least <= amount <= most:
            raise ValueError(f"a number from {least:g} to {most:g}")
        return int(amount) if amount.is_integer() else amount

    return parse


def _milliseconds(text: str) -> float:
    time = seconds(text, bare_unit="ms")
    if time is None or time > 3600:
        raise ValueError("a number of milliseconds, or a time such as 0.2s, of up to an hour")
    amount = round(1000 * time, 6)
    return int(amount) if amount.is_integer() else amount


class _Parsers(Mapping[str, Parser]):
    """Each setting's parser, by name. Plug-ins are searched for only when it is first read, since that is slow."""

    def __init__(self, **extra: Parser) -> None:
        self._extra = extra

    @functools.cached_property
    def _by_name(self) -> dict[str, Parser]:
        """The names that most libraries share come first, and the first is the example in messages."""
        uses = Counter(setting.name for library in plugins.installed() for setting in library.settings)
        known = sorted(plugins.known_settings().values(), key=lambda setting: -uses[setting.name])
        return {each.name: _flag if each.is_flag else _count(each.least, each.most) for each in known} | self._extra

    def __getitem__(self, name: str) -> Parser:
        return self._by_name[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._by_name)

    def __len__(self) -> int:
        return len(self._by_name)


IMPOSABLE = _Parsers()
PREDICTABLE = _Parsers(cores=_amount(0.1, 4096), step_ms=_milliseconds)


def choices(words: Iterable[str], known: Mapping[str, Parser]) -> dict[str, list[Any]]:
    """Each name with its comma-separated values."""
    found: dict[str, list[Any]] = {}
    for word in words:
        spelled, values = _split(word, f"{next(iter(known))}=4")
        if "=" in spelled:
            raise LooptraceError(f"{word!r} holds several settings. Give each its own --set.")
        name = spelled.lower().replace("-", "_")
        if name not in known:
            raise LooptraceError(_unknown(name, known))
        if name in found:
            raise LooptraceError(f"{name} is set twice.")
        texts = values.strip("[]()").removesuffix(",").split(",")
        found[name] = list(dict.fromkeys(_parse(name, text.strip(), known[name]) for text in texts))
    return found


def single(words: Iterable[str], known: Mapping[str, Parser]) -> dict[str, Any]:
    found = choices(words, known)
    for name, values in found.items():
        if len(values) > 1:
            raise LooptraceError(f"{name} takes one value here. To try several, use `looptrace sweep`.")
    return {name: values[0] for name, values in found.items()}


def speed_ups(words: Iterable[str]) -> dict[str, float]:
    pairs = (_split(word, "sample=2") for word in words)
    return {
        stage: _parse(f"--faster {stage}", factor, _amount(0.01, 1_000_000, "x\N{MULTIPLICATION SIGN}"))
        for stage, factor in pairs
    }


def without_effect(imposed: dict[str, Any], only: str | None, loaders: list[dict[str, Any]]) -> list[str]:
    """A warning for each setting that no loader ran with."""
    named = [loader for loader in loaders if (only or "").lower() in loader["name"].lower()]
    why = f"no loader's name contains {only!r}" if only and not named else "no loader ran with it"
    reported = [name for loader in named for name in loader["settings"]]
    return [
        f"--set {name}={value} had no effect: {why}.{plugins.hint_at_counterpart(name, reported)}"
        for name, value in imposed.items()
        if not any(_had_effect(name, value, loader["kind"], loader["settings"]) for loader in named)
    ]


def _had_effect(name: str, value: object, kind: str, reported: plugins.Settings) -> bool:
    return plugins.is_in_force(name, value, kind, reported) and not plugins.is_moot(name, kind, reported)


def _split(word: str, example: str) -> tuple[str, str]:
    name, _, value = word.rpartition("=")
    if not (name.strip() and value.strip()):
        raise LooptraceError(f"{word!r} is not a name and a value, such as {example}.")
    return name.strip(), value.strip()


def _parse(name: str, text: str, parse: Parser) -> Any:
    try:
        return parse(text)
    except ValueError as wanted:
        raise LooptraceError(f"{name} must be {wanted}, not {text!r}.") from None


def _unknown(name: str, known: Mapping[str, Parser]) -> str:
    if name in PREDICTABLE:
        return f"{name} cannot be imposed on a job. `looptrace predict --set {name}=...` can estimate it."
    close = difflib.get_close_matches(name, known, 1, 0.5)
    hint = f"Did you mean {close[0]}? " if close else ""
    return f"there is no setting named {name!r}. {hint}The settings are: {', '.join(known)}."


def _watched_name(text: str) -> str:
    if not re.fullmatch(r"[\w.-]+(:[\w.]+)?", name := text.strip().removesuffix("()")):
        raise LooptraceError(f"--watch takes a name such as get_batch or package.data:Reader, not {text!r}.")
    return name


watch_option = click.option(
    "--watch",
    multiple=True,
    type=_watched_name,
    metavar="NAME",
    help="Trace this function or class as a loader, such as get_batch or package.data:Reader.",
)
loader_option = click.option(
    "--loader", metavar="TEXT", help="Apply changes only to loaders whose name in the report contains this text."
)

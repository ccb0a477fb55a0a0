"""The programs and their edits. A program is a function that builds its loader, as it is or with one edit made."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

ORIGINAL = "original"

Build = Callable[[str], Iterable[Any]]
Prepare = Callable[[Path], Build]


class Edit(NamedTuple):
    name: str
    is_harmful: bool
    remedy: str | None = None
    """The entry of `REMEDIES` that it follows."""


class Program(NamedTuple):
    name: str
    prepare: Prepare
    """Imports its libraries and writes its data into a folder."""
    edits: list[Edit]


PROGRAMS: dict[str, Program] = {}


def program(harmless: dict[str, str | None], harmful: Iterable[str] = ()) -> Callable[[Prepare], None]:
    """`harmless` gives the remedy that each edit follows, if any."""

    def add(prepare: Prepare) -> None:
        edits = [Edit(name, False, remedy) for name, remedy in harmless.items()]
        PROGRAMS[prepare.__name__] = Program(prepare.__name__, prepare, edits + [Edit(name, True) for name in harmful])

    return add

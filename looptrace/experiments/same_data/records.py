"""Reads and unseals what `--check-data` left in a run's capture files."""

import contextlib
import json
import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from looptrace import words
from looptrace.errors import LooptraceError
from looptrace.format import Stream, layout, loader_name
from looptrace.format.segments import find_segments, note_texts
from looptrace.record.sealing import KEY_VARIABLE, key_file, read_key, unseal

Record = dict[str, Any]

_TOPICS = (b'{"topic": "data-check"', b'{"topic": "loader"')


@dataclass
class Check:
    """One loader's, as `probes/data_check/passes.py` wrote it."""

    passes: dict[str, list[Record]] = field(default_factory=lambda: defaultdict(list))

    def records(self, *names: str, having: str) -> list[Record]:
        return [record for name in names for record in self.passes.get(name, ()) if having in record]

    def fact(self, name: str, key: str) -> Any:
        return next((record[key] for record in self.records(name, having=key)), None)

    def loaded(self) -> list[Record]:
        return self.records("samples", "again", "epochs", "opening", having="fields")

    def fault(self, *names: str) -> str | None:
        """Why one of these passes, or any, was cut short or loaded nothing."""
        found = (each.get("fault") or each.get("raised") for name in names or self.passes for each in self.passes[name])
        return next(filter(None, found), None)

    @property
    def is_of_a_stream(self) -> bool:
        return "epochs" in self.passes


def read_checks(run: Path) -> dict[str, Check]:
    """By the loaders' keys. Empty for a run that was made without the option."""
    return _unsealed(run, [note for note in _notes(run) if note["topic"] == "data-check"])


def _unsealed(run: Path, notes: list[Record]) -> dict[str, Check]:
    checks, key = defaultdict[str, Check](Check), read_key(key_file()) if notes else b""
    for note in notes:
        if (content := unseal(key, str(note.get("sealed")))) is None:
            where = KEY_VARIABLE if os.environ.get(KEY_VARIABLE) else key_file()
            raise LooptraceError(
                f"the fingerprints in {run} do not open with the key in {where}. The run was made by another user or "
                f"on another machine, or it is damaged. To compare such runs, give both the same {KEY_VARIABLE}."
            )
        for record in map(json.loads, content.splitlines()):
            if "pass" in record:
                records = checks[str(note.get("loader"))].passes[record["pass"]]
            else:
                records.append(record)
    return dict(checks)


def _notes(run: Path) -> Iterator[Record]:
    """Damage is passed over here, since reading the run for its rates reports it."""
    for path in (path for folder in layout.launcher_folders(run) for path in layout.capture_files(folder)):
        with contextlib.suppress(OSError), path.open("rb") as file:
            for stream, start, end in find_segments(file.fileno()).segments:
                body = os.pread(file.fileno(), end - start, start) if stream == Stream.NOTES else b""
                for text in (text for text in note_texts(body) if text.startswith(_TOPICS)):
                    with contextlib.suppress(ValueError):
                        yield json.loads(text)


def what_was_checked(run: Path) -> list[str]:
    """For the end of `looptrace run`, so that nobody learns only after a second run that the first had no check."""
    notes = list(_notes(run))
    try:
        checks = _unsealed(run, [note for note in notes if note["topic"] == "data-check"])
    except LooptraceError as error:
        return [str(error)]
    names = {note["key"]: loader_name(note) for note in notes if note["topic"] == "loader"}
    failed = {
        names.get(key, "a loader"): check.fault() or "it yielded nothing"
        for key, check in checks.items()
        if not check.loaded()
    }
    said = [f"the data of {name} could not be checked: {why}." for name, why in failed.items()]
    if checked := list(dict.fromkeys(names.get(key, "a loader") for key, check in checks.items() if check.loaded())):
        said.append(
            f"fingerprinted the data of {words.listing(checked)}. To check an edit, run again with --check-data, and "
            "give both runs to `looptrace compare --same-data`."
        )
    return said or ["no data was checked, since no loader that can be checked was used."]

"""What the capture's budget did to a run: where its records stop, and the totals that were kept after that."""

import numpy as np

from looptrace.format import Kind, Outcome
from looptrace.profile.evidence import Totals
from looptrace.read.files import CaptureFile, Records
from looptrace.read.notes import Note
from looptrace.read.tables import BudgetUse

_CALLS_FROM_THE_LOOP = (Kind.WAIT, Kind.PREPARE, Kind.RESET)
_OUTLAST_THE_BUDGET = ("budget", "tally", "left-behind")


def read_budget(files: list[CaptureFile], shifts: dict[str, int]) -> BudgetUse:
    notes = [(note, shifts[file.host]) for file in files for note in file.about("budget")]

    def earliest(name: str) -> int | None:
        return min((note[name] + shift for note, shift in notes if note[name]), default=None)

    return BudgetUse(
        min((note["size"] for note, _ in notes), default=0),
        earliest("thinned_at"),
        earliest("spent_at"),
        {note["key"]: Totals(note["name"], *note["totals"]) for file in files for note in file.about("tally")},
        [note for file in files for note in file.about("digest")],
        [note for file in files for note in file.about("left-behind")],
    )


def where_records_stop(files: list[CaptureFile]) -> int | None:
    """When a launch's budget was spent or its disk was full, on its own clock.

    Each process fills the space that it already has before it notices, so what lies after this may be incomplete.
    """
    stops = [note["spent_at"] for file in files for note in file.about("budget") if note["spent_at"]]
    return min([*stops, *(note["at"] for file in files for note in file.about("write-failed"))], default=None)


def cut_short(file: CaptureFile, stop: int) -> None:
    file.readings = file.readings[file.readings["time"] <= stop]
    file.notes = [note for note in file.notes if note["topic"] in _OUTLAST_THE_BUDGET or note.get("time", 0) <= stop]


def events_before(stop: int, events: Records, tallies: list[Note]) -> Records:
    is_kept = events["start"] <= stop
    is_call = np.isin(events["kind"], _CALLS_FROM_THE_LOOP)
    for tally in tallies:  # Every call is counted once: as an event, or in its loader's totals.
        is_its_call = is_call & (events["subject"] == tally["subject"])
        is_kept[is_its_call] = events["start"][is_its_call] < tally["since"]
    events = events if is_kept.all() else events[is_kept]
    is_life = np.isin(events["kind"], (Kind.WORKER, Kind.THREAD))
    lives_on = is_life & ((events["end"] > stop) | (events["outcome"] == Outcome.OPEN))
    events["end"][lives_on], events["outcome"][lives_on] = stop, Outcome.DONE
    return events

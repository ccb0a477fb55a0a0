"""What the capture's budget did to a run: where its records stop, and the totals that were kept after that."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from looptrace.format import Kind, Outcome, Tally
from looptrace.model.reader import CaptureFile
from looptrace.model.topics import Note

_CALLS_FROM_THE_LOOP = (Kind.WAIT, Kind.PREPARE, Kind.RESET)


class Totals(NamedTuple):
    """What a loader did after the budget was spent. Times are nanoseconds."""

    name: str = ""
    batches: int = 0
    samples: int = 0
    waiting: int = 0
    elapsed: int = 0


@dataclass
class BudgetUse:
    """Of several launchers' budgets, the earliest times count. They are None if that point was not reached."""

    size: int = 0
    thinned_at: int | None = None
    spent_at: int | None = None
    totals: dict[str, Totals] = field(default_factory=dict)
    """By the loader's key."""
    digests: list[Note] = field(default_factory=list)
    """The launcher's samples of the batches that came after it was spent."""


def read_budget(files: list[CaptureFile], shifts: dict[str, int]) -> BudgetUse:
    notes = [(note, shifts[file.host]) for file in files for note in file.about("budget")]

    def earliest(name: str) -> int | None:
        return min((note[name] + shift for note, shift in notes if note[name]), default=None)

    totals = {
        note["key"]: Totals(note["name"], *words)
        for file in files
        for note in file.about("tally")
        if len(words := file.words[note["at"] // 8 :][: len(Tally)].tolist()) == len(Tally) and min(words) >= 0
    }
    digests = [note for file in files for note in file.about("digest")]
    return BudgetUse(
        min((note["size"] for note, _ in notes), default=0),
        earliest("thinned_at"),
        earliest("spent_at"),
        totals,
        digests,
    )


def stop_where_spent(files: list[CaptureFile]) -> dict[int, int]:
    """Each process fills the space that it has before it notices, so drop what the others may lack.

    A full disk stops them in the same way. Returns when the records of each such launch stop, on its own clock.
    """
    stops = [(note["spent_at"], file.launch) for file in files for note in file.about("budget") if note["spent_at"]]
    stops += [(note["at"], file.launch) for file in files for note in file.about("write-failed")]
    spent_at = {launch: time for time, launch in sorted(stops, reverse=True)}
    tallies: dict[str, list[Note]] = defaultdict(list)
    for note in (note for file in files for note in file.about("tally")):
        tallies[note["key"].rpartition("/")[0]].append(note)
    for file in files:
        if file.launch in spent_at:
            _stop_at(file, spent_at[file.launch], tallies[file.name])
    return spent_at


def _stop_at(file: CaptureFile, time: int, tallies: list[Note]) -> None:
    events = file.events
    is_call = np.isin(events["kind"], _CALLS_FROM_THE_LOOP)
    is_kept = events["start"] <= time
    for tally in tallies:  # every call is counted once: here, or in the tally
        is_its_call = is_call & (events["subject"] == tally["subject"])
        is_kept[is_its_call] = events["start"][is_its_call] < tally["since"]
    file.events = events = events[is_kept]
    is_life = np.isin(events["kind"], (Kind.WORKER, Kind.THREAD))
    lives_on = is_life & ((events["end"] > time) | (events["outcome"] == Outcome.OPEN))
    events["end"][lives_on], events["outcome"][lives_on] = time, Outcome.DONE
    file.readings = file.readings[file.readings["time"] <= time]
    file.stacks = file.stacks[file.stacks["time"] <= time]
    file.notes = [note for note in file.notes if note["topic"] in ("budget", "tally") or note.get("time", 0) <= time]

"""Whether a stream's workers together still yield every sample, and none more often than before."""

from collections import Counter
from typing import NamedTuple

from looptrace import words
from looptrace.experiments.same_data.outcome import IDENTICAL, Outcome
from looptrace.experiments.same_data.records import Check, Record

Row = tuple[str, ...]

_IN_ONE_ORDER = 64
_TOO_LONG = "Let both runs finish an epoch, or give the check the time to with --check-for"


class Rows(NamedTuple):
    """For each field, a hash of its value in each sample."""

    hashes: dict[str, list[str]]
    size: int

    def column(self, names: list[str]) -> list[Row]:
        """Empty unless every sample has all of these fields."""
        columns = [self.hashes.get(name, []) for name in names]
        return list(zip(*columns, strict=True)) if all(len(each) == self.size for each in columns) else []

    @property
    def names(self) -> list[str]:
        return [name for name, hashes in self.hashes.items() if len(hashes) == self.size]

    @property
    def repeats(self) -> int:
        return self.size - len(set(self.column(self.names))) if self.names else 0


def rows_of(records: list[Record]) -> Rows:
    hashes: dict[str, list[str]] = {}
    for record in records:
        for name, each in record["rows"].items():
            hashes.setdefault(name, []).extend(each)
    return Rows(hashes, sum(max(map(len, record["rows"].values()), default=1) for record in records))


class _Yield:
    """What one run's workers yielded in the check, beside what a lone worker did."""

    def __init__(self, check: Check) -> None:
        names = [name for name in check.passes if name.startswith("worker")]
        self.alone = rows_of([x for x in check.records("epochs", having="rows") if not x["at"][1]])
        self.workers = [rows_of(check.records(name, having="rows")) for name in names] or [self.alone]
        self.rows = rows_of(check.records(*names, having="rows")) if names else self.alone
        self.has_ended = all(check.records(name, having="ended") for name in names or ["epochs"])
        self.fault = check.fault(*names) if names else None
        self.length = check.fact("epochs", "length")
        self.received = check.records("loop", having="received")

    def is_fixed(self, name: str) -> bool:
        """Whether a field's values came out the same under other seeds, so that they are not random."""
        alone, together = (set(rows.column([name])) for rows in (self.alone, self.rows))
        if self.rows is self.alone:  # Both runs had the same seeds, so it is as good as fixed.
            return True
        return bool(alone) and (alone <= together or together <= alone)

    def repeats_between_workers(self) -> float:
        """The share of the workers' distinct samples that another worker has too."""
        sets = [set(each.column(self.rows.names)) for each in self.workers]
        return 1 - len(set().union(*sets)) / max(1, sum(map(len, sets))) if any(sets) else 0.0


def judge_shards(
    before: Check, after: Check, same: list[str], loops: tuple[Record, Record], are_stopped: bool
) -> Outcome:
    """`same` are the fields that are identical in both runs when one worker yields them."""
    old, new = _Yield(before), _Yield(after)
    if fault := old.fault or new.fault:
        return Outcome("unknown", f"its workers could not be checked: {fault}")
    same = [name for name in same if name in old.rows.names and name in new.rows.names]
    has_other_size = old.has_ended and new.has_ended and old.rows.size != new.rows.size  # which says more
    if not has_other_size and (place := _first_change(old.alone.column(same), new.alone.column(same))):
        return Outcome("different", f"it begins as it did, and yields something else from sample {place:,} on")
    if old.length and new.length and old.length != new.length:
        return Outcome("different", f"an epoch had {old.length:,} samples and now has {new.length:,}")
    if old.has_ended and new.has_ended:
        return _judge_whole(old, new, same)
    ended, other = (old, new) if old.has_ended else (new, old)
    if ended.has_ended and other.rows.size > ended.rows.size:
        counts = [f"{'' if each.has_ended else 'over '}{each.rows.size:,}" for each in (old, new)]
        return Outcome("different", f"an epoch had {counts[0]} samples and now has {counts[1]}")
    # Few distinct samples, such as bare labels, recur in any case. Each worker alone shows how often.
    if new.repeats_between_workers() > old.repeats_between_workers() + 0.05 and not max(x.repeats for x in new.workers):
        return Outcome("different", "its workers now yield some of the same samples")
    return _judge_received(old, new, same, loops, are_stopped)


def _first_change(old: list[Row], new: list[Row]) -> int | None:
    """Hashes were kept of many more samples than were measured. None also if the two have other orders altogether."""
    place = next((place for place, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), None)
    return place if place and Counter(old) != Counter(new) and place >= _IN_ONE_ORDER else None


def _judge_whole(old: _Yield, new: _Yield, same: list[str]) -> Outcome:
    a, b = old.rows, new.rows
    if a.size != b.size:
        change = "lost" if b.size < a.size else "repeated or new"
        return Outcome("different", f"an epoch had {a.size:,} samples and now has {b.size:,}, so some are {change}")
    if same == a.names and Counter(a.column(same)) == Counter(b.column(same)):
        return IDENTICAL
    if b.repeats > 1.25 * a.repeats and (len(same) == len(a.names) or not a.repeats):
        return Outcome("different", f"{words.count(b.repeats - a.repeats, 'sample')} of an epoch are now repeats")
    fixed = [name for name in same if old.is_fixed(name)]
    if lost := sum((Counter(a.column(fixed)) - Counter(b.column(fixed))).values()):
        return Outcome(
            "different", f"{lost:,} of an epoch's {a.size:,} samples are lost or changed, and others yielded"
        )
    # The rest is random or only close. A repeat would still have shown, if a sample can be known again at all.
    is_known_again = (
        2 * len(set(a.column(fixed))) > a.size
        or 4 * len(set(a.column(a.names)) & set(b.column(a.names))) > a.size
        or 4 * len(set(new.alone.column(b.names)) & set(b.column(b.names))) > b.size
    )
    if is_known_again or len(old.workers) == len(new.workers) == 1:
        return IDENTICAL
    return Outcome("unknown", "it has as many samples, but they are too random to tell whether workers repeat any")


def _judge_received(
    old: _Yield, new: _Yield, same: list[str], loops: tuple[Record, Record], are_stopped: bool
) -> Outcome:
    """For a stream that is too long to read in the check, the loop's own epochs must show that nothing is lost."""
    epochs = [next((x["samples"] for x in loop["epochs"] if x["exhausted"]), None) for loop in loops]
    if None in epochs and old.length and new.length:
        return Outcome("close", "its reader counts as many samples, and the first of them are the same")
    is_endless = epochs == [None, None] and not are_stopped
    if None in epochs and not is_endless:
        return Outcome("unknown", f"only its start was seen, so samples may be lost further on. {_TOO_LONG}")
    if is_endless and loops[0]["samples"] != loops[1]["samples"]:
        return Outcome("unknown", f"no epoch ended, and the loop took another number of samples. {_TOO_LONG}")
    if epochs[0] != epochs[1]:
        return Outcome("different", f"an epoch had {epochs[0]:,} samples and now has {epochs[1]:,}")
    theirs = {(x["received"], x["has_ended"]): x["tallies"] for x in new.received}
    both = [(x, theirs[key]) for x in old.received if (key := (x["received"], x["has_ended"])) in theirs]
    first, tallies = both[-1] if both else ({"tallies": {}, "received": 0, "has_ended": False}, {})
    has_same_workers, rows = len(old.workers) == len(new.workers), first["received"]
    for name in first["tallies"].keys() & tallies.keys() & set(old.rows.names):
        a, b = first["tallies"][name], tallies[name]
        if a["distinct"] == rows and b["distinct"] < 0.98 * rows:
            return Outcome(
                "different", f"{rows - b['distinct']:,} of the {rows:,} samples that the loop got are repeats"
            )
        if name in same and a["sum"] == b["sum"] and 2 * a["distinct"] > rows:
            return IDENTICAL
    if first["has_ended"]:
        changed = (x for x in same if x in tallies and first["tallies"].get(x, tallies[x])["sum"] != tallies[x]["sum"])
        if name := next(filter(old.is_fixed, changed), None):
            return Outcome("unknown", f"over a whole epoch, the loop got other values of {name}")
    if has_same_workers or not is_endless or _is_divided_soundly(new):
        return Outcome("close", "the loop got as many samples, and none of those that were checked is repeated")
    return Outcome("unknown", f"no epoch ended, so nothing shows that the new workers leave no sample out. {_TOO_LONG}")


def _is_divided_soundly(new: _Yield) -> bool:
    """Whether the workers' first samples take in those that a lone worker begins with."""
    names = [name for name in new.rows.names if len(set(new.rows.column([name]))) == new.rows.size]
    reach = min(each.size for each in new.workers)
    return reach > 0 and any(set(new.alone.column([x])[:reach] or [()]) <= set(new.rows.column([x])) for x in names)

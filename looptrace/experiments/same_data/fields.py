"""Judges each field of the batches, from pairs of loads that had the same sample and the same seed."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

from looptrace.experiments.same_data import closeness, variation
from looptrace.experiments.same_data.closeness import Fingerprint, differ_by_rounding, is_identical
from looptrace.experiments.same_data.outcome import IDENTICAL, Outcome
from looptrace.experiments.same_data.records import Record

Pair = tuple[Record, Record]

_MOST_REDRAWN = 0.05  # A crop that does not fit is drawn again, and whether it fits can turn on one pixel.
_IN_STEP = 0.8  # of the loads. A change to a rare augmentation puts the rest out of step.
_SMALLER_SOURCE, _GREATEST_SLIP = 1.3, 1 / 40
_UNPAIRED = (
    "is random, and the two runs use their random numbers differently, so it cannot be compared sample by sample. Its "
    "types agree, and its statistics show no clear change"
)


def place_of(record: Record) -> str:
    return repr((record["at"], "is_repeat" in record))


def paired(before: list[Record], after: list[Record]) -> list[Pair]:
    theirs = {place_of(record): record for record in after}
    return [(record, theirs[place_of(record)]) for record in before if place_of(record) in theirs]


def identity(record: Record, names: list[str] | None = None) -> tuple[tuple[str, str | None], ...]:
    return tuple((name, each.get("hash")) for name, each in record["fields"].items() if names is None or name in names)


@dataclass
class Loads:
    """What both runs loaded of one loader."""

    pairs: list[Pair]
    before: list[Record]
    """All of the first run's, which show whether it agrees with itself."""
    is_a_stream: bool = False
    are_draws_known: bool = True
    are_draws_per_sample: bool = False
    """Neither run can have drawn once for a whole batch."""

    @cached_property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for pair in self.pairs for record in pair for name in record["fields"]))

    @cached_property
    def by_sample(self) -> list[list[Pair]]:
        """Each sample's draws. A stream's position is not one sample in both epochs, so it has none."""
        groups: dict[object, list[Pair]] = defaultdict(list)
        for pair in self.pairs if not self.is_a_stream else ():
            if type(sample := pair[0]["at"][0]) is not list and "is_repeat" not in pair[0]:
                groups[sample].append(pair)
        return list(groups.values())

    @cached_property
    def unrepeatable(self) -> set[str]:
        """The fields in which the first run does not agree with itself."""
        firsts = {repr(record["at"]): record for record in self.before if "is_repeat" not in record}
        repeats = [(firsts[repr(x["at"])], x) for x in self.before if "is_repeat" in x and repr(x["at"]) in firsts]
        return {name for name in self.names if not all(differ_by_rounding(*_of(pair, name)) for pair in repeats)}

    @cached_property
    def redrawn(self) -> float:
        """The share of the loads for which the runs drew more or fewer random numbers."""
        return sum(a.get("draws") != b.get("draws") for a, b in self.pairs) / len(self.pairs)

    @cached_property
    def slip(self) -> float:
        """Zero, unless crops are taken from images of another size. Then the share of a crop that one pixel is."""
        narrow, wide = sorted(max(pair[side].get("widest", 0) for pair in self.pairs) for side in (0, 1))
        return min(1 / narrow, _GREATEST_SLIP) if wide > _SMALLER_SOURCE * narrow > 0 else 0.0

    def draws(self, name: str) -> variation.Draws:
        groups = self.by_sample or [[pair for pair in self.pairs if type(pair[0]["at"][0]) is int]]
        return [
            ([a["fields"].get(name, {}) for a, _ in group], [b["fields"].get(name, {}) for _, b in group])
            for group in groups
        ]

    def variety(self, name: str) -> tuple[int, int]:
        """For each run: how many more values its samples took than they would have without randomness."""
        old, new = (
            sum(len({each.get("hash") for each in pair[side]}) - 1 for pair in self.draws(name) if self.by_sample)
            for side in (0, 1)
        )
        return old, new


def _of(pair: Pair, name: str) -> tuple[Fingerprint | None, Fingerprint | None]:
    return pair[0]["fields"].get(name), pair[1]["fields"].get(name)


def judge_fields(loads: Loads) -> dict[str, Outcome]:
    found = {name: _judge(loads, name) for name in loads.names}
    unpaired = [name for name, outcome in found.items() if outcome.reason == _UNPAIRED]
    if unpaired and (reason := _why_equivalent(loads, unpaired)):
        found |= dict.fromkeys(unpaired, Outcome("close", reason))
    return found


def _judge(loads: Loads, name: str) -> Outcome:
    values = [_of(pair, name) for pair in loads.pairs]
    if all(is_identical(*each) for each in values):
        return IDENTICAL
    index = _first_index([pair for pair in loads.pairs if not differ_by_rounding(*_of(pair, name))])
    old, new = ({each["type"] for each in side if each} for side in zip(*values, strict=True))
    is_repeatable = not loads.unrepeatable
    if not (old and new) and (is_repeatable or all(any(each) for each in values)):
        return Outcome("different", f"is only in the {'first' if old else 'second'} run", index)
    if old and new and old.isdisjoint(new):
        return Outcome("different", f"was {min(old)} and is now {min(new)}", index)
    if unread := next((each["type"] for pair in values for each in pair if each and "hash" not in each), None):
        return Outcome("unknown", f"is a {unread}, which looptrace cannot read")
    both = [(a, b) for a, b in values if a and b]
    if all(differ_by_rounding(*each) for each in values):
        return Outcome("close", "differs only by rounding", distance=closeness.distance(both))
    comparable = _comparable_pictures(loads, name)
    flaw = closeness.beyond_decoding(comparable, loads.slip) if comparable else None
    if comparable and not flaw:
        return Outcome("close", "shows the same pictures, decoded another way", distance=closeness.distance(comparable))
    old_shapes, new_shapes = ({tuple(each["shape"]) for each in side if each} for side in zip(*values, strict=True))
    if name in loads.unrepeatable or (not is_repeatable and (loads.is_a_stream or any(loads.variety(name)))):
        checked = "types and shapes" if old_shapes == new_shapes else "types"
        return Outcome(
            "unknown",
            "cannot be compared, because the first run does not agree with itself: the same sample and seed gave it "
            f"other values. Its {checked} are the same in both runs",
            index,
        )
    if flaw and not flaw.is_clear:
        doubt = "Another resampling filter does that, as does decoding too small, so look at a few"
        return Outcome("unknown", f"shows much the same pictures, but {flaw.words}. {doubt}", index)
    change = _change_in_words(values, flaw and flaw.words)
    return Outcome("different", change, index) if flaw and loads.slip else _judge_a_mismatch(loads, name, index, change)


def _first_index(pairs: list[Pair]) -> int | None:
    """The lowest of a single sample or, if only whole batches differ, of a batch's first sample."""
    places = [record["at"][0] for record, _ in pairs]
    singles = [place for place in places if type(place) is int]
    return min(singles or (place[0] for place in places if type(place) is list), default=None)


def _comparable_pictures(loads: Loads, name: str) -> closeness.Pairs:
    """None at all if the runs drew other random numbers, as when a mild augmentation has been dropped."""
    pairs = [_of(pair, name) for pair in loads.pairs if pair[0].get("draws") == pair[1].get("draws")]
    whole = [(a, b) for a, b in pairs if a and b]
    is_paired = loads.redrawn <= (_MOST_REDRAWN + 1 / len(loads.pairs) if loads.slip else 0)
    return whole if is_paired and all(bool(a) == bool(b) for a, b in pairs) and closeness.are_pictures(whole) else []


def _change_in_words(values: list[tuple[Fingerprint | None, Fingerprint | None]], flaw: str | None) -> str:
    changed = [(a, b) for a, b in values if not differ_by_rounding(a, b)]
    a, b = changed[0]
    if not (a and b):
        return f"is missing from some batches of the {'second' if a else 'first'} run"
    if a["type"] != b["type"]:
        return f"was {a['type']} and is now {b['type']}"
    if a["shape"] != b["shape"]:
        return f"had the shape {tuple(a['shape'])} and now has {tuple(b['shape'])}"
    if a.get("not_finite") != b.get("not_finite"):
        return "has NaNs or infinities in other places"
    measured = [(a, b) for a, b in changed if a and b and closeness.have_one_form(a, b)]
    how = (closeness.change_of_scale(measured) if len(measured) > 3 else None) or flaw or "has other values"
    return how if len(changed) > 0.9 * len(values) else f"{how} in {len(changed):,} of {len(values):,} loads"


def _judge_a_mismatch(loads: Loads, name: str, index: int | None, change: str) -> Outcome:
    """It is a difference, unless other random numbers can explain it."""
    old, new = loads.variety(name)
    if old >= 3 and not new:
        return Outcome(
            "different",
            "no longer varies from one load to the next: a random step is gone, or its result is cached",
            index,
        )
    if new >= 3 and not old:
        return Outcome("different", "now varies from one load to the next, and did not before", index)
    is_fixed = bool(loads.by_sample) and not (old or new)
    # Masks and boxes move by a pixel with a crop from a smaller image, and no rule says whether that matters.
    is_in_step = loads.are_draws_known and loads.redrawn < 1 - _IN_STEP and not loads.slip
    if is_fixed or is_in_step:
        return Outcome("different", change, index)
    if _is_random_only_at_first(loads, name):
        return Outcome(
            "different", "agrees only on each sample's first load, as when a cache keeps its random choices", index
        )
    old_shapes, new_shapes = (
        {tuple(each["shape"]) for pair in loads.draws(name) for each in pair[side] if each} for side in (0, 1)
    )
    if len(old_shapes) == len(new_shapes) == 1 and old_shapes != new_shapes:
        return Outcome("different", change, index)
    if old - new >= 12 and new < 0.6 * old:
        return Outcome("different", "varies less from one load to the next", index)
    if difference := variation.clear_difference(loads.draws(name)):
        return Outcome("different", difference, index)
    if _used(loads, 1) <= _used(loads, 0) and loads.redrawn > 0.9:
        hint = "It draws more or fewer of them than before, as when an augmentation is added or dropped"
        return Outcome("unknown", f"{_UNPAIRED.partition('. ')[0]}. {hint}", index)
    return Outcome("unknown", _UNPAIRED, index)


def _is_random_only_at_first(loads: Loads, name: str) -> bool:
    """Whether the runs agree on a sample's first load, and on hardly any later one."""
    groups = [[is_identical(*_of(pair, name)) for pair in group] for group in loads.by_sample if len(group) > 1]
    later = [is_same for group in groups for is_same in group[1:]]
    return len(groups) >= 8 and 3 * sum(group[0] for group in groups) > 2 * len(groups) and 4 * sum(later) < len(later)


def _used(loads: Loads, side: int) -> set[str]:
    return {kind for pair in loads.pairs for kind in pair[side].get("generators", ())}


def _why_equivalent(loads: Loads, names: list[str]) -> str | None:
    """Only an edit that moves to another generator is excused. With the same ones, a mismatch means a change."""
    if not loads.are_draws_per_sample or _used(loads, 1) <= _used(loads, 0):
        return None
    outcomes = [([identity(a, names) for a, _ in x], [identity(b, names) for _, b in x]) for x in loads.by_sample]
    if variation.have_the_same_outcomes(outcomes):
        return "is drawn with another generator, and takes the same few forms about as often"
    # Two fields may each keep their statistics and yet fall out of step, as an image and its mask can.
    is_one_float = len(names) == 1 and "float" in loads.pairs[0][0]["fields"].get(names[0], {}).get("type", "")
    if is_one_float and variation.is_the_same_noise(loads.draws(names[0])):
        return "is drawn with another generator, and has as much noise around the same values"
    return None

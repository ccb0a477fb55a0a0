"""Judges a stream: its elements as one worker yields them, their order, and what the job's workers yield together."""

import itertools
import statistics
from collections import Counter

from looptrace import words
from looptrace.experiments.same_data.fields import Loads, Pair, identity, judge_fields, paired
from looptrace.experiments.same_data.outcome import IDENTICAL, Judgement, Outcome, worst
from looptrace.experiments.same_data.records import Check, Record
from looptrace.experiments.same_data.shards import Rows, judge_shards, rows_of

_FEWEST = 4


def judge_stream(before: Check, after: Check, loops: tuple[Record, Record], are_stopped: bool) -> Judgement:
    """`loops` are the loader's entries in the two summaries."""
    old, new = before.loaded(), after.loaded()
    are_draws_known = not any(check.fact("epochs", "works_ahead") for check in (before, after))
    pairs = [pair for pair in paired(old, new) if pair[0]["at"][0] != "chosen"]
    compared = sum(type(a["at"][0]) is int and not a["at"][1] and "is_repeat" not in a for a, _ in pairs)
    if not compared or (compared < _FEWEST and not all(_has_ended(check, 0) for check in (before, after))):
        why = before.fault() or after.fault() or "it yielded too little in the process that checked it"
        return Judgement({}, {"loading": Outcome("unknown", why)})
    fields, checks = judge_fields(Loads(pairs, old, True, are_draws_known)), dict[str, Outcome]()
    if not worst(fields.values()).passes:
        fields, checks = _in_any_order(before, after, pairs) or _if_reordered(before, after, fields)
    for name in (name for name, outcome in fields.items() if not outcome.passes):
        if [_is_fixed(check, name) for check in (before, after)] == [False, True]:
            reason = "no longer varies from one epoch to the next: a random step is gone, or its result is cached"
            fields[name] = Outcome("different", reason, fields[name].index)
        elif fields[name].result == "unknown" and _has_other_values(before, after, name):
            fields[name] = Outcome("different", "has other values", fields[name].index)
    if lone := next(
        (x for x in paired(*(c.records("opening", having="at") for c in (before, after))) if _one_raised(x)), None
    ):
        checks["loading"] = Outcome("unknown", f"in only one of the runs, {lone[0].get('raised') or lone[1]['raised']}")
    elif fault := next(filter(None, (check.fact("opening", "fault") for check in (before, after))), None):
        checks["loading"] = Outcome("unknown", fault)
    same = [name for name, outcome in fields.items() if outcome.result == "identical"]
    checks["shards"] = judge_shards(before, after, same, loops, are_stopped)
    holds_batches = any(len(row) > 1 for x in before.records("epochs", having="rows")[:1] for row in x["rows"].values())
    return Judgement(fields, checks, compared, "batch" if holds_batches else "sample")


def _one_raised(pair: Pair) -> bool:
    return ("raised" in pair[0]) != ("raised" in pair[1])


def _has_ended(check: Check, epoch: int) -> bool:
    return any(record["ended"] == epoch for record in check.records("epochs", having="ended"))


def _epoch(check: Check, epoch: int) -> Rows:
    return rows_of([record for record in check.records("epochs", having="rows") if record["at"][1] == epoch])


def _is_fixed(check: Check, name: str) -> bool | None:
    """Whether a field has the same values in both epochs. None if that is not known."""
    first, second = (_epoch(check, epoch).column([name]) for epoch in (0, 1))
    if not (_has_ended(check, 0) and _has_ended(check, 1) and first and len(first) == len(second)):
        return None
    return Counter(first) == Counter(second)


def _has_other_values(before: Check, after: Check, name: str) -> bool:
    """In a whole epoch, in whatever order, and not by chance."""
    old, new = (Counter(_epoch(check, 0).column([name])) for check in (before, after))
    return all(_is_fixed(check, name) for check in (before, after)) and old != new


def _if_reordered(
    before: Check, after: Check, fields: dict[str, Outcome]
) -> tuple[dict[str, Outcome], dict[str, Outcome]]:
    """Elements that cannot be told apart may still show that their order has changed, as their labels do."""
    old, new = _epoch(before, 0), _epoch(after, 0)
    is_any_in_place = any(x.passes and len(set(old.column([name]))) > 1 for name, x in fields.items())
    moved = [
        name
        for name in old.names
        if old.column([name]) != new.column([name]) and Counter(old.column([name])) == Counter(new.column([name]))
    ]
    if is_any_in_place or not moved or not _has_ended(before, 0):
        return fields, {}
    order = _judge_order(before, after, moved)
    unpaired = Outcome("unknown", "cannot be compared sample by sample, because the order has changed")
    is_certain = "no longer" in (order.reason or "")
    return {name: x if x.passes else unpaired for name, x in fields.items()}, {"order": order} if is_certain else {}


def _in_any_order(
    before: Check, after: Check, by_position: list[Pair]
) -> tuple[dict[str, Outcome], dict[str, Outcome]] | None:
    """The fields and the order, if the runs yield the same elements at other positions."""
    old, new = ([x for x in c.records("epochs", having="fields") if type(x["at"][0]) is int] for c in (before, after))
    names = list(old[0]["fields"])
    old_rows, new_rows = _epoch(before, 0), _epoch(after, 0)
    chosen = [pair for pair in paired(before.loaded(), after.loaded()) if pair[0]["at"][0] == "chosen"]
    has_same_form = all(
        {(name, each["type"]) for name, each in a["fields"].items()} == {(n, e["type"]) for n, e in b["fields"].items()}
        for a, b in by_position[:1]
    )
    is_whole = _has_ended(before, 0) and _has_ended(after, 0) and has_same_form
    ours, theirs = old_rows.column(names), new_rows.column(names)
    if is_whole and ours and ours != theirs and Counter(ours) == Counter(theirs) and all(map(all, ours)):
        fields = dict.fromkeys(names, IDENTICAL) | (judge_fields(Loads(chosen, [], True)) if chosen else {})
        return fields, {"order": _judge_order(before, after, names)}
    key, pairs = max(
        ((key, _matched(old, new, key)) for key in (names, *([x] for x in names))), key=lambda x: len(x[1])
    )
    if 2 * len(pairs) < min(len(old), len(new)) or all(a["at"] == b["at"] for a, b in pairs):
        return None
    # Elements at other positions had other seeds, so only what is not random can be compared.
    fields = judge_fields(Loads(pairs, before.loaded(), True, not any("draws" in x for pair in pairs for x in pair)))
    order = _judge_order(before, after, key)
    if order.passes and chosen:
        order = Outcome("unknown", "its elements come in another order, so whole batches cannot be compared")
    return fields, {"order": order}


def _matched(old: list[Record], new: list[Record], key: list[str]) -> list[Pair]:
    """Those that these fields tell from all the others of their epoch."""

    def distinct(records: list[Record]) -> dict[object, Record]:
        keyed = [((record["at"][1], identity(record, key)), record) for record in records]
        counts = Counter(name for name, _ in keyed)
        return {name: record for name, record in keyed if counts[name] == 1}

    theirs = distinct(new)
    return [(record, theirs[name]) for name, record in distinct(old).items() if name in theirs]


def _judge_order(before: Check, after: Check, key: list[str]) -> Outcome:
    old, new = (_mixing(check, key) for check in (before, after))
    if old is None or new is None:
        return Outcome("unknown", "its elements come in another order. If the script shuffles them first, seed that")
    if not (old or new):
        reason = "its elements come in another order, which is the same in every epoch"
        return Outcome("different", f"{reason}. If the script shuffles them first with no seed, seed that")
    if not (old and new):
        return Outcome("different", f"it is {'no longer' if old else 'now'} shuffled anew for each epoch")
    if max(old, new) > 1.3 * min(old, new):
        moves = f"moved {words.percent(old)} of its length apart, and now move {words.percent(new)}"
        return Outcome("different", f"it is shuffled more or less thoroughly: between epochs neighbours {moves}")
    return Outcome("close", "it is shuffled as thoroughly, with other random numbers")


def _mixing(check: Check, key: list[str]) -> float | None:
    """How far neighbours in the first epoch lie apart in the second, beyond one place, as a share of its length."""
    first, second = (_epoch(check, epoch).column(key) for epoch in (0, 1))
    if not (_has_ended(check, 1) and len(first) == len(second) > 1 and set(first) == set(second)):
        return None
    places = {row: place for place, row in enumerate(second)}
    gaps = (abs(places[b] - places[a]) - 1 for a, b in itertools.pairwise(first))
    return 0.0 if first == second else max(1e-9, statistics.fmean(gaps) / len(first))

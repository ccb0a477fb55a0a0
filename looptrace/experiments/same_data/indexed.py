"""Judges a dataset that is indexed, or a function that is called: its samples, and what its sampler draws."""

import math
from collections import Counter

from looptrace import words
from looptrace.experiments.same_data.fields import Loads, identity, judge_fields, paired
from looptrace.experiments.same_data.outcome import IDENTICAL, Judgement, Outcome, worst
from looptrace.experiments.same_data.records import Check, Record

_FEWEST = 4


def judge_indexed(before: Check, after: Check) -> Judgement:
    source, checks = "samples", dict[str, Outcome]()
    if (split := _judge_split(before, after)) is not None:
        source, checks["split"] = "beneath", split
    old, new = (check.records(source, "again", having="at") for check in (before, after))
    attempts = paired(old, new)
    loads = Loads(
        [(a, b) for a, b in attempts if "fields" in a and "fields" in b],
        [record for record in old if "fields" in record],
        are_draws_per_sample=all(check.fact(source, "loads_one_at_a_time") for check in (before, after)),
    )
    lengths = [check.fact(source, "length") for check in (before, after)]
    is_called = "again" in before.passes
    compared = sum(map(len, loads.by_sample)) if is_called else len(loads.by_sample)
    if "order" in before.passes and "order" in after.passes:
        checks["order"] = _judge_orders(before, after)
    old_seeds, new_seeds = (set(check.fact("seeds", "fixed_by_workers") or ()) for check in (before, after))
    if fixed := (new_seeds - old_seeds) & {kind for record in new for kind in record.get("generators", ())}:
        reason = f"worker_init_fn now gives {min(fixed)} the same seed in every epoch, so the augmentations repeat"
        checks["seeds"] = Outcome("different", reason)
    if None not in lengths and lengths[0] != lengths[1]:
        reason = f"the dataset had {words.count(lengths[0], 'sample')} and now has {lengths[1]:,}"
        return Judgement({}, {"length": Outcome("different", reason)})
    if lone := next((a.get("raised") or b["raised"] for a, b in attempts if ("raised" in a) != ("raised" in b)), None):
        checks["loading"] = Outcome("unknown", f"in only one of the runs, {lone}")
    elif compared < min(_FEWEST, lengths[0] or _FEWEST) or _lacks_a_batch(before, after, loads, source):
        why = before.fault(source) or after.fault(source)
        usual = "the two runs called it with other arguments" if is_called else "too few samples were loaded in time"
        checks["loading"] = Outcome("unknown", why or usual)
    fields = judge_fields(loads) if loads.pairs else {}
    if not worst(fields.values()).passes and compared == lengths[0] and _is_rearranged(loads):
        fields = dict.fromkeys(fields, IDENTICAL)
        checks["indices"] = _judge_rearranged(before, after)
    return Judgement(fields, checks, compared, "call" if is_called else "sample")


def _lacks_a_batch(before: Check, after: Check, loads: Loads, source: str) -> bool:
    """Whether a child failed before it could show what collation does to several samples."""
    has_failed = any(check.records(source, having="fault") for check in (before, after))
    return has_failed and not any(type(record["at"][0]) is list for record, _ in loads.pairs)


def _judge_split(before: Check, after: Check) -> Outcome | None:
    """None unless both are subsets, of one size but with other members."""
    old, new = (next(iter(check.records("beneath", having="split")), None) for check in (before, after))
    if not (old and new) or old["split"] == new["split"] or old["size"] != new["size"]:
        return None
    if old["members"] == new["members"]:
        return _judge_rearranged(before, after)
    if old["seed"] and new["seed"] and old["seed"] != new["seed"]:
        return Outcome("close", "each run splits the same dataset at random, with a seed of its own")
    if old["seed"] and new["seed"]:
        return Outcome("different", "the split has the same seed, yet other samples")
    return Outcome("unknown", "it is another subset of the dataset. If the script draws it at random, seed that")


def _is_rearranged(loads: Loads) -> bool:
    """As when the dataset shuffles its list of files, with no seed, as it is built."""
    old, new = (Counter(identity(pair[side]) for group in loads.by_sample for pair in group[:2]) for side in (0, 1))
    is_readable = all(digest for sample in old for _, digest in sample)
    return old == new and is_readable and any(identity(x[0][0]) != identity(x[0][1]) for x in loads.by_sample)


def _judge_rearranged(before: Check, after: Check) -> Outcome:
    orders = [check.records("order", having="epoch") for check in (before, after)]
    if all(len(each) == 2 and _reshuffles(each) and each[0]["count"] == each[0]["distinct"] for each in orders):
        return Outcome("close", "the same samples have other indices, and the sampler shuffles them anyway")
    return Outcome("unknown", "the same samples come in another order. If the dataset shuffles itself, seed that")


def _reshuffles(epochs: list[Record]) -> bool:
    return bool(epochs[0]["order"] != epochs[1]["order"])


def _judge_orders(before: Check, after: Check) -> Outcome:
    old, new = (check.records("order", having="epoch") for check in (before, after))
    if min(len(old), len(new)) < 2:
        why = before.fault("order") or after.fault("order") or "it was too slow"
        return Outcome("unknown", f"the sampler could not be checked: {why}")
    a, b = old[0], new[0]
    sizes = [max((size for size, _ in each["batch_sizes"]), default=0) for each in (a, b)]
    if sizes[0] != sizes[1] and len(a["batch_sizes"]) <= 2:  # Some samplers vary it.
        return Outcome("different", f"the batch size was {sizes[0]:,} and is now {sizes[1]:,}")
    if (a["has_ended"] or b["has_ended"]) and a["count"] != b["count"]:
        return Outcome("different", f"the sampler drew {a['count']:,} samples an epoch and now draws {b['count']:,}")
    if (lengths := [check.fact("order", "batches") for check in (before, after)])[0] != lengths[1] and all(lengths):
        return Outcome("different", f"an epoch had {words.count(lengths[0], 'batch')} and now has {lengths[1]:,}")
    if all(x["order"] == y["order"] for x, y in zip(old, new, strict=True)):
        return IDENTICAL
    return _judge_other_orders(old, new)


def _judge_other_orders(old: list[Record], new: list[Record]) -> Outcome:
    """They pass only if each is a thorough shuffle of the same samples, with none repeated."""
    (a, b), count = (old[0], new[0]), old[0]["count"]
    if _reshuffles(old) != _reshuffles(new):
        change = "no longer shuffles anew" if _reshuffles(old) else "now shuffles anew"
        return Outcome("different", f"the sampler {change} for each epoch")
    if abs(a["distinct"] - b["distinct"]) > (3 * math.sqrt(count) if max(a["distinct"], b["distinct"]) < count else 0):
        reason = f"an epoch drew {a['distinct']:,} different samples and now draws {b['distinct']:,}"
        return Outcome("different", f"{reason}, so some are lost or repeated")
    if all(epochs[0]["members"] == epochs[1]["members"] for epochs in (old, new)) and a["members"] != b["members"]:
        return Outcome("different", "the sampler draws other samples. If it picks them at random, seed that")
    if not ("bins" in a and "bins" in b):
        return Outcome("unknown", "the sampler draws its keys in another order, and they are not numbers")
    if any(abs(x - y) > 5 * math.sqrt(x + y) for x, y in zip(a["bins"], b["bins"], strict=True)):
        return Outcome("different", "the sampler favours other parts of the dataset")
    chance = 5 / math.sqrt(max(1, sum(number for _, number in a["batch_sizes"])))
    for name in ("span_in_a_batch", "step_between_batches"):
        if abs(a[name] - b[name]) > min(0.6, chance + 0.02) * max(a[name], b[name]) + 0.02:
            return Outcome("different", "the sampler mixes the samples more or less thoroughly than it did")
    if abs(old[1]["reunions"] - new[1]["reunions"]) > 5 * math.sqrt(old[1]["reunions"] + new[1]["reunions"]):
        return Outcome("different", "the sampler groups the samples into batches in another way")
    is_scattered = all(each["span_in_a_batch"] > 0.25 or each["step_between_batches"] > 0.2 for each in (a, b))
    is_each_once = count == a["distinct"] == b["distinct"] and a["has_ended"] and b["has_ended"]
    # With drop_last, each shuffle leaves out a few other samples.
    has_same_members = a["members"] == b["members"] or all(x[0]["members"] != x[1]["members"] for x in (old, new))
    if is_scattered and is_each_once and has_same_members and sorted(a["batch_sizes"]) == sorted(b["batch_sizes"]):
        return Outcome("close", "the sampler shuffles the same samples as thoroughly, with other random numbers")
    return Outcome("unknown", "the sampler draws in another order, and nothing shows that it is as good")

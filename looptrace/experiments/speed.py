"""How much faster one run is than another, and what besides the edit could explain that."""

import math
from collections.abc import Iterator

from looptrace import words
from looptrace.summary.schema import Json

Pairs = list[tuple[Json, Json]]

_FEW_PARTS = 1.3  # A run's spread is two standard errors from only six parts, and Student's t asks for this much more.
_BETWEEN_RUNS = 0.02  # Two runs of one job differ by more than the parts of either show.
# A core's own speed drifts, with its clock and its neighbours, and a short run sees only one moment of that.
_OF_THE_CORES, _DRIFT_SECONDS = 0.15, 10.0
_OF_THE_WARM_UP = 0.25
_FEWEST_BATCHES, _UNKNOWN_NOISE = 6, 0.5
_LEAST_DISK_BYTES, _SLOWEST_DISK = 1e6, 2e6  # the second in bytes a second, as for small files on a hard disk
_NOTABLE_LOAD, _MUCH_OF_A_SAMPLE = 0.1, 0.3


def speed_of(pairs: Pairs) -> Json | None:
    """The first run's work at the second's rates. Ranks run side by side, so the slowest stands for all."""
    pairs = [(a, b) for a, b in pairs if a["samples_per_second"] and b["samples_per_second"]]
    if not pairs:
        return None
    rank = max(pairs, key=lambda pair: pair[0]["seconds"])[0]["rank"]
    pairs = [pair for pair in pairs if pair[0]["rank"] == rank]
    old, new = [a["seconds"] for a, _ in pairs], [a["samples"] / b["samples_per_second"] for a, b in pairs]
    noises = (
        math.hypot(*(seconds * _noise(pair[side]) for seconds, pair in zip(times, pairs, strict=True))) / sum(times)
        for side, times in enumerate((old, new))
    )
    ratio, margin = sum(old) / sum(new), math.exp(math.hypot(*noises))
    low, high = ratio / margin, ratio * margin
    result = "faster" if low > 1 else "slower" if high < 1 else "same"
    return {
        "result": result,
        "ratio": ratio,
        "low": low,
        "high": high,
        "other_causes": [] if result == "same" else list(_other_causes(pairs, ratio, margin)),
    }


def _noise(loader: Json) -> float:
    """As a share of its rate, at about 95%. Its spread is of the steady state, and a warm-up varies too."""
    if loader["batches"] < _FEWEST_BATCHES:
        return _UNKNOWN_NOISE
    warm_up = loader["epochs"][0]["warm_up_seconds"] / loader["seconds"] if loader["epochs"] else 0.0
    drift = _OF_THE_CORES * min(1.0, loader["cores_used"]) * min(1.0, math.sqrt(_DRIFT_SECONDS / loader["seconds"]))
    return math.hypot(_FEW_PARTS * loader["rate_spread"], _BETWEEN_RUNS, drift, _OF_THE_WARM_UP * warm_up)


def _other_causes(pairs: Pairs, ratio: float, margin: float) -> Iterator[Json]:
    slow, fast = max(pairs, key=lambda pair: pair[0]["seconds"])[:: 1 if ratio > 1 else -1]
    slower, faster = ("the first run", "the second run")[:: 1 if ratio > 1 else -1]
    gain = max(ratio, 1 / ratio)
    if sign := _sign_of_a_cache(slow, fast, gain, margin, faster):
        advice = f"Repeat {slower}, and compare with that."
        yield {"id": "warm-cache", "message": f"A cache may explain this: {slower} {sign}. {advice}"}
    more, less = slow["other_programs_share"], fast["other_programs_share"]
    # The cores that were left bound what the load can have cost. It must reach a good part of the difference.
    if more - less >= _NOTABLE_LOAD and (1 - less) / max(1 - more, 0.01) >= math.sqrt(gain):
        shares = f"{words.percent(more)} of the cores during {slower}, and {words.percent(less)} during {faster}"
        yield {
            "id": "other-programs",
            "message": f"Other programs may explain this: they used {shares}. Repeat both on a quiet machine.",
        }


def _sign_of_a_cache(slow: Json, fast: Json, gain: float, margin: float, faster: str) -> str | None:
    """A clause about the slower run. `faster` is what to call the other."""
    at_the_same_work = fast["disk_bytes"] * slow["samples"] / fast["samples"]
    extra, saved = slow["disk_bytes"] - at_the_same_work, slow["seconds"] * (1 - 1 / gain)
    if extra > max(_LEAST_DISK_BYTES, slow["disk_bytes"] / 2) and extra / _SLOWEST_DISK > saved / 2:
        return (
            f"read {words.size(slow['disk_bytes'])} from the disk, where {faster} read {words.size(fast['disk_bytes'])}"
        )
    later = [epoch for epoch in slow["epochs"][1:] if epoch["samples"]]
    later_rate = sum(epoch["samples"] for epoch in later) / max(sum(epoch["seconds"] for epoch in later), 1e-9)
    if later and later_rate > max(1.15, margin, gain**0.75) * slow["samples_per_second"]:
        return f"was nearly as fast as {faster} once its first epoch was over"
    for line in slow["hotspots"] if slow["settings"] == fast["settings"] else ():
        is_storage = line["state"] == "blocked" and (line["blocked_on"] or "").startswith("/")
        if is_storage and line["share"] > _MUCH_OF_A_SAMPLE and _waits_no_more(line, fast):
            return f"waited for its files at {line['place']}, and {faster} ran the same line without waiting"
    return None


def _waits_no_more(line: Json, loader: Json) -> bool:
    return any(x["source"] == line["source"] and x["state"] != "blocked" for x in loader["hotspots"] if x["source"])

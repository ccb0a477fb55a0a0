"""What changed between two runs."""

import re
from collections.abc import Callable, Hashable

from looptrace import words
from looptrace.experiments.speed import speed_of
from looptrace.profile.job import CHECKING
from looptrace.summary.schema import SCHEMA_VERSION, Json

# From strict to loose. Editing a script moves its lines, and a trial may rename the file or the dataset.
_LIKENESSES: tuple[Callable[[Json], Hashable], ...] = (
    lambda loader: (loader["rank"], loader["name"]),
    lambda loader: (loader["rank"], re.sub(r":\d+\)( #\d+)?$", "", loader["name"])),
    lambda loader: (loader["rank"], loader["name"].rpartition(" (")[0]),
    lambda loader: loader["rank"],
)
_OTHER_CAUSES = {"warm-cache": "a warm cache", "other-programs": "other programs' load"}
_COSTLY = 1.05
_RATES = ("samples_per_second", "steady_samples_per_second")
_SIDE = ("name", "settings", "samples", "seconds", *_RATES, "wait_fraction", "cause", "verdict", "stages")
_NEARLY_AS_MUCH, _FAR_LESS = 0.9, 0.5


def compare_runs(before: Json, after: Json, data: Json | None = None) -> Json:
    """From two summaries, and any judgement of their data. A loader that one run lacks has null for that side."""
    pairs = pair_loaders(before, after)
    job = {
        side: {
            "seconds": run["seconds"] - run["job"]["parts"].get(CHECKING, 0.0),
            "parts": {name: seconds for name, seconds in run["job"]["parts"].items() if name != CHECKING},
            "stopped": run["stopped"],
            "flaws": run["flaws"],
        }
        for side, run in (("before", before), ("after", after))
    }
    loaders = [_compared(a, b) for a, b in pairs]
    comparison = {
        "schema_version": SCHEMA_VERSION,
        "speed": speed_of([(a, b) for a, b in pairs if a and b]),
        "data": data,
        "doubts": _doubts(job, loaders),
        "job": job,
        "loaders": loaders,
    }
    return {"headline": headline(comparison), **comparison}


def headline(comparison: Json) -> str:
    """One line for a pull request, such as "2.4x faster (2.2 to 2.6), the same data"."""
    speed, data = comparison["speed"], comparison["data"]
    said = speed_in_words(speed) if speed else "No speed to compare"
    if comparison["doubts"]:
        said += " in runs that may not be comparable"
    elif speed and speed["other_causes"]:
        said += f", which {' or '.join(_OTHER_CAUSES[each['id']] for each in speed['other_causes'])} may explain"
    is_good_news = bool(speed) and speed["result"] == "faster"
    return (
        f"{said}, {words.when(data and not data['is_same'], 'but ' if is_good_news else 'and ')}{data_in_words(data)}"
    )


def speed_in_words(speed: Json) -> str:
    ratio, low, high = speed["ratio"], speed["low"], speed["high"]
    if speed["result"] == "same":
        return f"No change in speed beyond noise ({low:.2f}x to {high:.2f}x)"
    if speed["result"] == "slower":
        ratio, low, high = 1 / ratio, 1 / high, 1 / low
    return words.ratio_with_range(ratio, low, high, speed["result"])


def data_in_words(data: Json | None) -> str:
    if data is None:
        return "data not checked"
    if not data["is_same"]:
        return "the data is different" if data["result"] == "different" else "the data may not be the same"
    distance = max((field["distance"] or 0 for loader in data["loaders"] for field in loader["fields"]), default=0)
    said = "the same data" + words.when(distance >= 0.005, f" (pixels within {words.percent(distance)})")
    return said + words.when(data["ignored"], f" apart from {words.listing(data['ignored'])}")


def _doubts(job: Json, loaders: list[Json]) -> list[str]:
    """Why the two runs' rates may not be comparable."""
    runs = {"before": "the first run", "after": "the second run"}
    found = [f"in {run}, {flaw}" for side, run in runs.items() for flaw in job[side]["flaws"]]
    seconds = {side: sum(pair[side]["seconds"] for pair in loaders if pair[side]) for side in runs}
    for pair in (pair for pair in loaders if pair["before"] and pair["after"]):
        # A dataset may have grown since the first run, so that one may fall further short.
        for side, other, least in (("after", "before", _NEARLY_AS_MUCH), ("before", "after", _FAR_LESS)):
            has_run_as_long = job[side]["stopped"] and seconds[side] >= least * seconds[other]
            if pair[side]["samples"] < least * pair[other]["samples"] and not has_run_as_long:
                counts = f"{pair[side]['samples']:,} samples in {runs[side]}, against {pair[other]['samples']:,}"
                found.append(f"{pair['name']} delivered only {counts}")
        if "duplicate-samples" in set(pair["after"]["findings"]) - set(pair["before"]["findings"]):
            found.append(f"in the second run, the workers of {pair['name']} yield the same samples")
    return found


def pair_loaders(*summaries: Json) -> list[tuple[Json | None, Json | None]]:
    before, after = (sorted(run["loaders"], key=lambda loader: loader["id"]) for run in summaries)
    pairs: list[tuple[Json | None, Json | None]] = []
    for likeness in _LIKENESSES:
        for key in dict.fromkeys(map(likeness, before)):
            ours, theirs = ([loader for loader in side if likeness(loader) == key] for side in (before, after))
            if len(ours) == len(theirs):
                pairs += zip(ours, theirs, strict=True)
                before, after = ([x for x in side if likeness(x) != key] for side in (before, after))
    return [*pairs, *((loader, None) for loader in before), *((None, loader) for loader in after)]


def _compared(before: Json | None, after: Json | None) -> Json:
    def side(loader: Json | None) -> Json | None:
        return loader and {**{key: loader[key] for key in _SIDE}, "findings": [f["id"] for f in loader["findings"][1:]]}

    known = {each["id"] for each in before["findings"]} if before else set()
    either = after or before or {}
    old, new = ((loader or {}).get("samples_per_second") for loader in (before, after))
    change = (new or 0) / old - 1 if old and after else None
    return {
        "name": either["name"],
        "rank": either["rank"],
        "change": change,
        "before": side(before),
        "after": side(after),
        "new_findings": [each["message"] for each in after["findings"][1:] if each["id"] not in known]
        if before and after
        else [],
        "hotspots": {"went": _only_in(before, after), "came": _only_in(after, before)},
    }


def _only_in(loader: Json | None, other: Json | None) -> list[Json]:
    """Lines that cost time in one run, and have less than half that share in the other. Editing moves lines, so they
    are matched by their text; where a run's file has changed since, by their function."""
    if not (loader and other and loader["hotspots"] and other["hotspots"]):
        return []

    def share_there(hotspot: Json) -> float:
        alike = (each for each in other["hotspots"] if each["stage"] == hotspot["stage"])
        by = (
            ("source",)
            if hotspot["source"] and any(x["source"] for x in other["hotspots"])
            else ("function", "inside", "state")
        )
        return float(sum(each["share"] for each in alike if all(each[name] == hotspot[name] for name in by)))

    costly = (hotspot for hotspot in loader["hotspots"] if (hotspot["gain"] or _COSTLY) >= _COSTLY)
    return [hotspot for hotspot in costly if share_there(hotspot) < hotspot["share"] / 2 - hotspot["error"]]


def regressions(comparison: Json, tolerance: float) -> list[str]:
    """A check that compared nothing, or runs that it cannot trust, must not pass."""
    found: list[str] = comparison["doubts"] + [
        f"{pair['name']} is missing from the second run"
        if pair["after"] is None
        else f"{pair['name']} is {-pair['change']:.1%} slower"
        for pair in comparison["loaders"]
        if pair["after"] is None or (pair["change"] or 0) < -tolerance
    ]
    if not found and all(pair["change"] is None for pair in comparison["loaders"]):
        return ["no loader has a rate in both runs"]
    return found

"""What changed between two runs."""

import re
from collections.abc import Callable, Hashable

from looptrace.summary.schema import SCHEMA_VERSION, Json

# From strict to loose. Editing a script moves its lines, and a trial may rename the file or the dataset.
_LIKENESSES: tuple[Callable[[Json], Hashable], ...] = (
    lambda loader: (loader["rank"], loader["name"]),
    lambda loader: (loader["rank"], re.sub(r":\d+\)( #\d+)?$", "", loader["name"])),
    lambda loader: (loader["rank"], loader["name"].rpartition(" (")[0]),
    lambda loader: loader["rank"],
)
_COSTLY = 1.05
_RATES = ("samples_per_second", "steady_samples_per_second")
_SIDE = ("name", "settings", "samples", "seconds", *_RATES, "wait_fraction", "cause", "stages")
_NEARLY_AS_MUCH, _FAR_LESS = 0.9, 0.5


def compare_runs(before: Json, after: Json) -> Json:
    """From two summaries. A loader that only one run has comes with null for the other."""
    pairs = _pair_up(*(sorted(run["loaders"], key=lambda loader: loader["id"]) for run in (before, after)))
    job = {
        side: {
            "seconds": run["seconds"],
            "parts": run["job"]["parts"],
            "stopped": run["stopped"],
            "flaws": run["flaws"],
        }
        for side, run in (("before", before), ("after", after))
    }
    loaders = [_compared(a, b) for a, b in pairs]
    return {"schema_version": SCHEMA_VERSION, "job": job, "loaders": loaders, "doubts": _doubts(job, loaders)}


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


def _pair_up(before: list[Json], after: list[Json]) -> list[tuple[Json | None, Json | None]]:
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

    either = after or before or {}
    old, new = ((loader or {}).get("samples_per_second") for loader in (before, after))
    change = (new or 0) / old - 1 if old and after else None
    return {
        "name": either["name"],
        "rank": either["rank"],
        "change": change,
        "before": side(before),
        "after": side(after),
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

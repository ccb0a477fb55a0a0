"""The verdict as one piece of content, which the terminal, the page and Markdown all render."""

import os
from dataclasses import dataclass
from typing import Any, NamedTuple

from looptrace import words
from looptrace.findings.hotspots import stands_out

Json = dict[str, Any]

_MOST_IN_FULL, _MOST_IN_SHORT, _MOST_LINES, _MOST_TRIES = 3, 8, 3, 3
_WORTH_NAMING = 1.05
_MATTERS = 0.03  # of the job, lost to waiting
_ALARMING = ("failure", "hazard")
_CAUSES_ELSEWHERE = ("consumer-bound", "waiting-for-peer")


class Alarm(NamedTuple):
    id: str
    text: str
    is_failure: bool


class Line(NamedTuple):
    place: str
    code: str
    summary: str


class Try(NamedTuple):
    label: str
    outcome: str
    caveats: list[str]


@dataclass(frozen=True)
class LoaderBrief:
    title: str
    figures: str
    headline: str
    is_fine: bool
    stages: list[tuple[str, str, str]]
    """A name, how busy it was, and the detail."""
    lines: list[Line]
    why: str | None
    fixes: list[str]
    tries: list[Try]
    warning: str | None
    also: list[tuple[str, str]]
    """Other findings, and what bears on the verdict of how the loader works, each under a label."""


@dataclass(frozen=True)
class Brief:
    title: str
    verdict: str
    parts: list[str]
    alarms: list[Alarm]
    """Failures and hazards, which come before any advice on speed."""
    lines_heading: str
    lines: list[Line]
    loaders: list[LoaderBrief]
    others: list[tuple[str, str]]
    notes: list[str]


def brief_of(summary: Json) -> Brief:
    job, loaders = summary["job"], summary["loaders"]
    ranks = len({loader["rank"] for loader in loaders})
    firsts = {(loader["name"], *loader["alike_ranks"][:2]): loader["id"] for loader in reversed(loaders)}
    groups = [loader for loader in loaders if firsts[(loader["name"], *loader["alike_ranks"][:2])] == loader["id"]]
    in_full = [loader for loader in groups if loader is groups[0] or _matters(loader, job)][:_MOST_IN_FULL]
    rest = [loader for loader in groups if all(loader is not other for other in in_full)]
    others = [(title(loader, ranks > 1), f"{figures(loader)}: {loader['cause']}") for loader in rest[:_MOST_IN_SHORT]]
    scripts = (os.path.basename(word) for word in summary["command"] or () if word.endswith(".py"))
    names = [next(scripts, "The job"), words.when(ranks > 1, f"{ranks} ranks"), words.duration(job["seconds"])]
    starts_slowly = any(finding["id"] == "slow-start" for loader in loaders for finding in loader["findings"])
    return Brief(
        ", ".join(filter(None, names)),
        job["verdict"],
        [f"{name} {words.duration(seconds)}" for name, seconds in job["parts"].items() if loaders],
        _alarms(summary, groups, ranks > 1),
        "Outside its epochs, the main thread's time went to:" if loaders else "Its time went to:",
        [*map(_line, summary["hotspots"][: _MOST_LINES * starts_slowly if loaders else 2 * _MOST_LINES])],
        [loader_brief(loader, ranks > 1) for loader in in_full],
        others + [(f"and {len(rest) - len(others)} more", "in the report")] * (len(rest) > len(others)),
        summary["notes"],
    )


def _matters(loader: Json, job: Json) -> bool:
    has_more_to_say = any(finding["kind"] not in _ALARMING for finding in loader["findings"][1:])
    is_costly = (loader["wait_fraction"] or 0) * loader["seconds"] > _MATTERS * job["seconds"]
    return has_more_to_say or (is_costly and loader["cause"] not in _CAUSES_ELSEWHERE)


def _alarms(summary: Json, loaders: list[Json], has_ranks: bool) -> list[Alarm]:
    found = []
    if (status := summary["exit_status"]) and not summary["stopped"] and loaders:
        text = f"The job {words.ending(status)}. This report covers it up to that moment."
        found.append(Alarm("job-failed", text, True))
    alarming = ((x, finding) for x in loaders for finding in x["findings"] if finding["kind"] in _ALARMING)
    for loader, finding in sorted(
        alarming, key=lambda pair: (pair[1]["kind"] != "failure", not pair[1]["changes_data"])
    ):
        whose = words.when(len(loaders) > 1, f"In {title(loader, has_ranks)}: ")
        text = f"{whose}{finding['message']} {finding['advice']}"
        found.append(Alarm(finding["id"], text, finding["kind"] == "failure"))
    return found


def title(loader: Json, has_ranks: bool) -> str:
    alike = loader.get("alike_ranks") or [loader["rank"]]
    shown = words.when(len(alike) > 1, f" (shown: {loader['rank']})")
    return str(loader["name"]) + words.when(has_ranks, f", {words.ranks(alike)}{shown}")


def figures(loader: Json) -> str:
    if not (rate := loader["samples_per_second"]):
        return "no batch was recorded"
    idle, steady = loader["device_wait_fraction"], loader["steady_samples_per_second"]
    running = words.when(steady and abs(steady / rate - 1) > 0.05, f" ({words.number(steady or 0)} once running)")
    who, share = ("the loop waited", loader["wait_fraction"]) if idle is None else ("the GPU sat idle for data", idle)
    return f"{words.number(rate)} samples/s{running}, {who} {words.percent(share)} of the time"


def loader_brief(loader: Json, has_ranks: bool) -> LoaderBrief:
    cause, *others = loader["findings"]
    has_failed = cause["kind"] == "failure"  # An alarm has told of it already.
    is_fine, hotspots = loader["cause"] in _CAUSES_ELSEWHERE, _hotspots_that_matter(loader["hotspots"])
    is_unpriced = any(each["gain"] is None for each in loader["suggestions"])
    remedies = [
        f"{each['place']}: {each['advice']}" for each in hotspots if each["advice"] and (each["gain"] or is_unpriced)
    ]
    # A line's own price says more than that of a stage made faster by means unknown.
    suggestions = [each for each in loader["suggestions"] if not (each["faster"] and hotspots)][:_MOST_TRIES]
    return LoaderBrief(
        title(loader, has_ranks),
        figures(loader),
        "There is no advice on speed until the failure above is mended." if has_failed else loader["verdict"],
        is_fine,
        [
            (s["name"], "" if s["busy"] is None else f"{words.percent(s['busy'])} busy", s["detail"])
            for s in loader["stages"]
        ],
        [*map(_line, hotspots)],
        None if cause["message"] in loader["verdict"] else cause["message"],
        [] if has_failed else [*remedies[:1], cause["advice"]],
        tries(suggestions),
        None if is_fine or has_failed else (loader["self_check"] or {}).get("warning"),
        [(each["id"], f"{each['message']} {each['advice']}") for each in others if each["kind"] not in _ALARMING]
        + [(part["topic"], part["text"]) for part in loader["how_it_works"] if part["bears_on_verdict"]],
    )


def _hotspots_that_matter(hotspots: list[Json]) -> list[Json]:
    """Beside slow loading, the model's own lines are no advice."""
    found = [each for each in hotspots if (each["gain"] or _WORTH_NAMING) >= _WORTH_NAMING]
    found = [each for each in found if stands_out(each)]
    return [each for each in found if each["stage"] != "step" or found[0]["stage"] == "step"][:_MOST_LINES]


def _line(hotspot: Json) -> Line:
    return Line(hotspot["place"], hotspot["source"] or f"in {hotspot['function']}", hotspot["summary"])


def tries(suggestions: list[Json]) -> list[Try]:
    """A caveat that several share is given once."""
    found: list[Try] = []
    for each in suggestions:
        parts = [_outcome(each), each["note"]]
        caveats = [f"Risk: {each['risk']}"] * bool(each["risk"]) + [f"Assumes: {text}" for text in each["assumptions"]]
        said = {caveat for earlier in found for caveat in earlier.caveats}
        found.append(Try(each["label"], "; ".join(filter(None, parts)), [c for c in caveats if c not in said]))
    return found


def _outcome(suggestion: Json) -> str:
    if (gain := suggestion["gain"]) is None:
        faster = suggestion["loading_gain"]
        return words.when(
            faster >= 1.05, f"batches would come up to x{faster:.1f} as fast, if the device can take them"
        )
    return words.when(
        abs(gain - 1) >= 0.05, f"about {words.number(suggestion['samples_per_second'])} samples/s (x{gain:.1f})"
    )

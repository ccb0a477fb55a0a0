"""The verdict as one piece of content, which the terminal, the page and Markdown all render.

It answers four questions in turn: what loading cost, why, what to change, and what that will give.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

from looptrace import words
from looptrace.findings.hotspots import stands_out

Json = dict[str, Any]

_MOST_IN_FULL, _MOST_ALARMS, _MOST_CHANGES, _MOST_NOTES, _MOST_LINES = 3, 6, 4, 6, 6
_MATTERS = 0.03  # of the job, lost to waiting
_WORTH_READING = 1.03
_ALARMING = ("failure", "hazard")
_CAUSES_ELSEWHERE = ("consumer-bound", "waiting-for-peer")


class Alarm(NamedTuple):
    id: str
    label: str
    text: str
    is_failure: bool


class Part(NamedTuple):
    """A row of a breakdown. All but its share and `what` may be empty."""

    share: str
    place: str
    what: str
    detail: str


class Change(NamedTuple):
    text: str
    outcome: str
    caveats: list[str]


@dataclass(frozen=True)
class LoaderBrief:
    title: str
    figures: list[str]
    headline: str
    is_fine: bool
    explanation: str | None
    breakdown_title: str | None
    breakdown: list[Part]
    also: list[str]
    """Its other findings."""
    background: list[str]
    """Whatever bears on the verdict of how the loader works."""


@dataclass(frozen=True)
class Brief:
    verdict: str
    alarms: list[Alarm]
    """Failures and hazards, which come before any advice on speed."""
    lines_title: str
    lines: list[Part]
    """Of the main thread outside its loaders, where those matter."""
    loaders: list[LoaderBrief]
    others: str | None
    """On the loaders that are not told in full."""
    changes: list[Change]
    notes: list[str]


def brief_of(summary: Json) -> Brief:
    job, loaders = summary["job"], summary["loaders"]
    has_ranks = len({loader["rank"] for loader in loaders}) > 1
    firsts = {_group(loader): loader["id"] for loader in reversed(loaders)}
    groups = [loader for loader in loaders if firsts[_group(loader)] == loader["id"]]
    in_full = [loader for loader in groups if loader is groups[0] or _matters(loader, job)][:_MOST_IN_FULL]
    starts = [finding for loader in loaders for finding in loader["findings"] if finding["id"] == "slow-start"]
    shows_lines = not loaders or any(not finding["place"] for finding in starts)
    return Brief(
        job["verdict"],
        _alarms(summary, groups, has_ranks),
        "Outside its epochs, the main process's time went to:" if loaders else "Its time went to:",
        [_line(each) for each in summary["hotspots"] if shows_lines and stands_out(each)][
            : 3 if loaders else _MOST_LINES
        ],
        [loader_brief(loader, has_ranks, shows_wait=len(groups) > 1) for loader in in_full],
        _others([loader for loader in groups if all(loader is not other for other in in_full)], job, has_ranks),
        changes_in_words(_worth_reading(summary["changes"])),
        _notes(summary["notes"], {loader["name"] for loader in loaders}),
    )


def _worth_reading(changes: list[Json]) -> list[Json]:
    """The first few, without those that gain next to nothing, and with at most two ways to set each loader."""
    found: list[Json] = []
    for change in changes:
        gain = change["gain_once_filled"] or change["gain"]
        is_slight = gain and gain < _WORTH_READING and change["saved_seconds"] != 0
        settings = [
            each for each in (*found, change) if each["kind"] == "setting" and each["loader"] == change["loader"]
        ]
        if not found or not (is_slight or len(settings) > 2):
            found.append(change)
    return found[:_MOST_CHANGES]


def _group(loader: Json) -> tuple[object, ...]:
    return loader["name"], *loader["alike_ranks"][:2]


def _seconds_waited(loader: Json) -> float:
    return float((loader["wait_fraction"] or 0) * loader["seconds"])


def _matters(loader: Json, job: Json) -> bool:
    is_costly = _seconds_waited(loader) > _MATTERS * job["seconds"] and loader["cause"] not in _CAUSES_ELSEWHERE
    return is_costly or any(finding["kind"] not in _ALARMING for finding in loader["findings"][1:])


def _others(loaders: list[Json], job: Json, has_ranks: bool) -> str | None:
    if not loaders:
        return None
    names = words.listing([title(loader, has_ranks) for loader in loaders], 3)
    if all(loader["cause"] == "waiting-for-peer" for loader in loaders):
        return f"{names} {'only waits' if len(loaders) == 1 else 'only wait'} for the slower rank."
    share = words.percent(min(1.0, sum(map(_seconds_waited, loaders)) / max(job["seconds"], 1e-9)))
    return f"The loop also waited for {names}, for {share} of the job's time. The report has each loader in full."


def _alarms(summary: Json, loaders: list[Json], has_ranks: bool) -> list[Alarm]:
    """A finding that several loaders have is told once."""
    found = []
    if (status := summary["exit_status"]) and not summary["stopped"] and loaders:
        text = f"The job {words.ending(status)}. This report covers it up to that moment."
        found += [Alarm("job-failed", "Failed", text, True)] * (words.ending(status) not in summary["job"]["verdict"])
    alarming = ((x, finding) for x in loaders for finding in x["findings"] if finding["kind"] in _ALARMING)
    by_id: dict[str, list[tuple[Json, Json]]] = {}
    for pair in sorted(alarming, key=lambda pair: (pair[1]["kind"] != "failure", not pair[1]["changes_data"])):
        by_id.setdefault(pair[1]["id"], []).append(pair)
    for (loader, finding), *others in list(by_id.values())[:_MOST_ALARMS]:
        whose = words.when(len(loaders) > 1, f"In {title(loader, has_ranks)}: ")
        where = words.when(finding["place"] and finding["place"] not in finding["message"], f" See {finding['place']}.")
        too = words.when(others, f" The same goes for {words.listing([title(x, has_ranks) for x, _ in others], 3)}.")
        is_failure = finding["kind"] == "failure"
        label = "Failed" if is_failure else "Wrong data" if finding["changes_data"] else "Warning"
        label = label if finding["is_certain"] else f"Possibly {label.lower()}"
        found.append(
            Alarm(finding["id"], label, f"{whose}{finding['message']} {finding['advice']}{where}{too}", is_failure)
        )
    return found


def _notes(notes: list[str], loaders: set[str]) -> list[str]:
    """A note that several loaders have is told once."""
    names_by_text: dict[str, list[str]] = {}
    for note in notes:
        name = max((name for name in loaders if note.startswith(f"{name}: ")), key=len, default="")
        names_by_text.setdefault(note.removeprefix(f"{name}: ") if name else note, []).extend(filter(None, [name]))
    told = [f"{words.listing(names, 3)}: {text}" if names else text for text, names in names_by_text.items()]
    if len(told) <= _MOST_NOTES:
        return told
    return [*told[: _MOST_NOTES - 1], f"The report has {len(told) - _MOST_NOTES + 1:,} more notes."]


def title(loader: Json, has_ranks: bool) -> str:
    alike = loader["alike_ranks"]
    ranks = words.ranks(alike)
    return str(loader["name"]) + words.when(has_ranks, f" in {ranks if len(ranks) < 30 else f'{len(alike):,} ranks'}")


def _figures(loader: Json, shows_wait: bool) -> list[str]:
    if not (rate := loader["samples_per_second"]):
        return ["no batch was recorded"]
    idle = loader["device_wait_fraction"]
    who, share = ("the loop waited", loader["wait_fraction"]) if idle is None else ("the GPU sat idle", idle)
    each = words.when(len(loader["alike_ranks"]) > 1, " each")
    waited = words.when(shows_wait or idle is not None, f"{who} {words.percent(share)} of the time")
    return list(filter(None, [f"{words.number(rate)} samples/s{each}", loader["resources"], waited]))


def loader_brief(loader: Json, has_ranks: bool = False, shows_wait: bool = False) -> LoaderBrief:
    cause, *others = loader["findings"]
    breakdown, listed = loader["breakdown"] or {}, {change["text"] for change in loader["changes"]}
    parts = breakdown.get("parts", [])
    also = [
        each["message"] + words.when(each["advice"] not in listed, f" {each['advice']}")
        for each in others
        if each["kind"] not in _ALARMING and each["message"] not in loader["verdict"] and cause["kind"] != "failure"
    ]
    return LoaderBrief(
        title(loader, has_ranks),
        _figures(loader, shows_wait),
        # An alarm has told of a failure already.
        "There is no advice on speed until the failure above is fixed."
        if cause["kind"] == "failure"
        else loader["verdict"],
        loader["cause"] in _CAUSES_ELSEWHERE,
        loader["explanation"],
        f"{breakdown['title']}:" if breakdown else None,
        [
            Part(share, part["place"] or "", part["what"], part["detail"] or "")
            for share, part in zip(_adding_up([part["share"] for part in parts]), parts, strict=True)
        ],
        also,
        [f"{part['topic']}: {part['text']}" for part in loader["how_it_works"] if part["bears_on_verdict"]],
    )


def _adding_up(shares: list[float]) -> list[str]:
    """Whole percentages, of which the largest takes up what rounding leaves over."""
    rounded = [max(1, round(100 * share)) for share in shares]
    if rounded:
        rounded[rounded.index(max(rounded))] += 100 - sum(rounded)
    return [f"{percentage}%" for percentage in rounded]


def _line(hotspot: Json) -> Part:
    what = hotspot["source"] or f"in {hotspot['function']}"
    return Part(words.percent(hotspot["share"]), hotspot["place"], what, hotspot["detail"] or "")


def changes_in_words(changes: list[Json]) -> list[Change]:
    """A caveat that several share is given once."""
    found: list[Change] = []
    for change in changes:
        said = {caveat for earlier in found for caveat in earlier.caveats}
        where = words.when(change["place"] and change["place"] not in change["text"], f"At {change['place']}: ")
        outcome = words.when(change["outcome"], f"{change['outcome'][:1].upper()}{change['outcome'][1:]}.")
        found.append(Change(where + change["text"], outcome, [x for x in change["caveats"] if x not in said]))
    return found

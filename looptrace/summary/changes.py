"""The one ranked list of changes. Settings, code and libraries' options are priced alike, by what they save."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import Literal

from looptrace import words
from looptrace.findings.finding import Finding
from looptrace.findings.hotspots import stands_out
from looptrace.findings.verdict import Verdict
from looptrace.packages import short_place
from looptrace.plugins import Settings
from looptrace.profile.loader import LoaderProfile
from looptrace.simulate.speedups import named_parts, speed_up
from looptrace.simulate.suggestions import Suggestion
from looptrace.summary.breakdown import is_in_stage
from looptrace.summary.schema import Json

_WORTH_LISTING, _WORTH_GUESSING = 1.05, 1.15  # The second is for advice that names no particular remedy.
_AS_GOOD = 0.9  # A setting is surer and quicker to try, so it goes before an edit unless that gains clearly more.
_HALF = "if that halves its time"
_MOST = 10


@dataclass(frozen=True)
class Advice:
    text: str
    place: str | None = None
    kind: Literal["setting", "code", "option"] = "code"
    gain: float | None = None
    """Of the loader's own rate."""
    is_upper_bound: bool = False
    once: float | None = None
    """For a cost that is paid once: its seconds, in place of a gain."""
    condition: str | None = None
    """What the gain rests on, as the end of a sentence about it."""
    note: str | None = None
    settings: Settings = field(default_factory=dict)
    caveats: tuple[str, ...] = ()
    saves_only_memory: bool = False


def changes_of(loader: LoaderProfile, verdict: Verdict, entry: Json, loop_seconds: float) -> list[Json]:
    """Best first. `entry` is the loader's in summary.json, and `loop_seconds` the job's, from first batch to last."""
    cause, *others = verdict.findings
    if cause.is_fatal or loader.gap or loader.fault:
        return []
    settings = [_from_a_setting(loader, each) for each in verdict.suggestions if not (each.faster or each.is_a_rewrite)]
    lines = [] if cause.advice_is == "no change" else list(_from_lines(loader, verdict, entry))
    fixes = [
        _from_a_finding(loader, each)
        for each in others
        if each.kind in ("cost", "cause") and each.advice_is != "no change" and each.cost_seconds
    ]
    found = [*settings, *fixes, *_from_the_cause(loader, verdict, entry, settings, lines), *lines]
    return ranked([_as_json(loader, each, loop_seconds) for each in found])


def ranked(changes: list[Json]) -> list[Json]:
    """Of those that say the same, as for several ranks or lines, the best is kept. Unpriced ones keep their order."""

    def worth(change: Json) -> tuple[bool, float]:
        gain = change["gain"] or change["loading_gain"]
        saves_only_memory = change["kind"] == "setting" and change["saved_seconds"] == 0
        return not saves_only_memory, (gain * (1 if change["kind"] == "setting" else _AS_GOOD) if gain else 0)

    best: dict[str, Json] = {}
    for change in sorted(changes, key=worth, reverse=True):
        best.setdefault(change["text"], change)
    return list(best.values())[:_MOST]


def _from_a_setting(loader: LoaderProfile, suggestion: Suggestion) -> Advice:
    arguments, where = loader.model.as_the_user_writes(suggestion.changes)
    place = short_place(loader.file, loader.line)
    text = f"Set {words.settings(arguments)} {where[0].lower()}{where[1:]} at {place}."
    if (override := loader.phrases["overridden"]) and loader.model.worker_setting in suggestion.changes:
        how = f"{override} {loader.phrases['raise']} The gain is for {words.settings(arguments)}."
        advice = _simulated(suggestion, how)
        return replace(advice, place=place, caveats=tuple(x for x in advice.caveats if override[1:] not in x))
    if suggestion.is_setting:
        return replace(_simulated(suggestion, text), place=place, kind="setting")
    if loader.model.may_repeat_data:  # The edit that must come first takes the place of the risk.
        return replace(
            _simulated(replace(suggestion, risk=None), f"{loader.phrases['shard']} Only then s{text[1:]}"), place=place
        )
    how = loader.phrases["raise"].format(setting=loader.model.spelled_workers, count=loader.model.worker_count)
    return replace(_simulated(suggestion, f"{how} The gain is for {words.settings(arguments)}."), place=place)


def _simulated(suggestion: Suggestion, text: str) -> Advice:
    assumed = (f"This assumes that {each[0].lower()}{each[1:]}" for each in suggestion.prediction.assumptions)
    return Advice(
        text,
        gain=suggestion.prediction.gain,
        note=suggestion.note,
        settings=suggestion.changes,
        saves_only_memory=suggestion.saves_only_memory,
        caveats=(*filter(None, [suggestion.risk]), *assumed),
    )


def _from_a_finding(loader: LoaderProfile, finding: Finding) -> Advice:
    advice = Advice(finding.advice, _place_of(finding), is_upper_bound=True)
    if finding.is_paid_once:
        return replace(advice, once=finding.cost_seconds)
    # Nothing can be promised from cores that other programs hold.
    if not finding.cost_seconds or loader.cores.are_held_by_other_programs:
        return advice
    cost = min(finding.cost_seconds, loader.waited) if finding.kind == "cost" else finding.cost_seconds
    gain = loader.seconds / max(loader.seconds - cost, 0.01 * loader.seconds)
    return replace(advice, gain=min(gain, loader.greatest_gain))


def _place_of(finding: Finding) -> str | None:
    return finding.place and short_place(*finding.place)


def _from_the_cause(
    loader: LoaderProfile, verdict: Verdict, entry: Json, settings: list[Advice], lines: list[Advice]
) -> Iterator[Advice]:
    cause, in_code = verdict.findings[0], [each for each in verdict.suggestions if not each.is_setting]
    rewrite, halved = (next(filter(kind, in_code), None) for kind in (attrgetter("is_a_rewrite"), attrgetter("faster")))
    place = _place_of(cause) or _costliest_in_the_sampler(cause, entry)
    if cause.advice_is == "no change" or cause.id == "unknown":
        return
    if rewrite:
        arguments = words.settings(loader.model.spelled(rewrite.changes))
        text = cause.advice + words.when(arguments, f" The gain is for {arguments}.")
        yield replace(_simulated(rewrite, text), place=place, is_upper_bound=True)
    elif cause.advice_is == "a setting":
        if not any((each.gain or 1) >= _WORTH_LISTING for each in settings):
            yield Advice(cause.advice, short_place(loader.file, loader.line), "setting")
    elif cause.advice_is == "a fix":
        priced = _from_a_finding(loader, cause if verdict.advisor else replace(cause, cost_seconds=None))
        yield replace(priced, place=place)
    elif not lines or cause.slow_part not in (None, "sample"):
        yield replace(_simulated(halved, cause.advice), condition=_HALF) if halved else Advice(cause.advice, place)


def _costliest_in_the_sampler(cause: Finding, entry: Json) -> str | None:
    lines = (x for x in entry["hotspots"] if x["stage"] == "sampler" == cause.slow_part and _is_costly(x))
    return next((line["edit_at"] for line in lines), None)


def _is_costly(hotspot: Json) -> bool:
    return stands_out(hotspot) and (hotspot["gain"] or _WORTH_LISTING) >= _WORTH_LISTING


def _from_lines(loader: LoaderProfile, verdict: Verdict, entry: Json) -> Iterator[Advice]:
    lines = [x for x in entry["hotspots"] if x["stage"] in ("sample", "collate") and _is_costly(x)]
    stages = [x for x in entry["stream_stages"] if x["advice"] and (x["gain"] or _WORTH_LISTING) >= _WORTH_LISTING]
    for stage in stages:
        # The remedy for the call inside a library's own stage says more than advice for any stage of its kind.
        remedied = (x for x in lines if x["advice"] and x["edit_at"] == stage["place"] and not stage["function"])
        if not any(line["share"] > stage["share"] / 2 for line in remedied):
            yield Advice(stage["advice"], stage["place"], gain=stage["gain"], is_upper_bound=True)
    for line in (x for x in lines if x["advice"] or not any(is_in_stage(x, stage) for stage in stages)):
        place, is_theirs = line["edit_at"], line["edit_at"] == line["place"]
        if line["advice"]:
            gain = line["advice_gain"]
            if (gain or _WORTH_LISTING) >= _WORTH_LISTING:
                yield Advice(line["advice"], place, "code" if is_theirs else "option", gain, is_upper_bound=True)
            continue
        where = f"at {line['place']}"
        if line["state"] == "blocked":
            text = f"Cut the time that each sample spends waiting {where}."
        elif is_theirs:
            text = f"Make {line['place']} cheaper, or do its work once, before training."
        else:
            text = f"Ask less of the library, which spends its time {where}, or do that work once, before training."
        # Python of the user's own can often be made many times faster. A wait, or a library's work, seldom can.
        if (is_theirs and line["state"] != "blocked") or not (line["gain"] and verdict.advisor):
            yield Advice(text, place, gain=line["gain"], is_upper_bound=True)
        elif line["stage"] in named_parts(loader):
            halved = speed_up(loader, {line["stage"]: 1 / (1 - line["share"] / 2)})
            if (
                gain := verdict.advisor.gain(verdict.advisor.stand_in(loader), {loader.name: halved})
            ) >= _WORTH_GUESSING:
                yield Advice(text, place, gain=gain, condition=_HALF)


def _as_json(loader: LoaderProfile, advice: Advice, loop_seconds: float) -> Json:
    saved = advice.once or (advice.gain and max(0.0, loader.seconds * (1 - 1 / advice.gain)))
    saved = 0 if advice.saves_only_memory else saved
    is_inside_the_loop = not advice.once or advice.once <= loader.waited
    whole = max(loop_seconds, loader.seconds) + (0 if is_inside_the_loop else advice.once or 0)
    gain = None if saved is None else whole / max(whole - saved, 1e-3 * whole)
    is_unseen = bool(loader.unseen_device) and not advice.once
    return {
        "text": advice.text,
        "place": advice.place,
        "loader": loader.name,
        "rank": loader.rank,
        "kind": advice.kind,
        "settings": advice.settings,
        "gain": None if is_unseen else gain,
        "loading_gain": advice.gain,
        "is_upper_bound": advice.is_upper_bound and gain is not None,
        "saved_seconds": None if is_unseen and saved else saved,
        "outcome": _outcome(advice, gain, loader.unseen_device if is_unseen else None),
        "caveats": advice.caveats,
    }


def _outcome(advice: Advice, gain: float | None, unseen_device: str | None) -> str:
    bound, speed = words.when(advice.is_upper_bound, "up to "), ""
    if advice.once:
        speed = f"saves {bound}{words.duration(advice.once)}, once"
    elif advice.gain and unseen_device:
        loading = f"loading up to {words.times(advice.gain)}, if {unseen_device} can keep up"
        speed = words.when(advice.gain >= _WORTH_LISTING, loading)
    elif gain and gain >= 1.01 and not advice.saves_only_memory:
        speed = bound + words.times(gain)
        if advice.gain and advice.gain > 1.15 * gain:  # The job has other loaders, or other work between its epochs.
            speed += f" over the job, and {words.times(advice.gain)} for this loader"
        speed += words.when(advice.condition, f" {advice.condition}")
    return "; ".join(filter(None, [speed, advice.note]))

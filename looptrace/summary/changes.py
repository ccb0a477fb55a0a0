"""The one ranked list of changes. Settings, code and libraries' options are priced alike, by what they save."""

from collections.abc import Iterator
from dataclasses import replace
from operator import attrgetter

from looptrace import words
from looptrace.findings.finding import Finding
from looptrace.findings.hotspots import stands_out
from looptrace.findings.verdict import Verdict
from looptrace.packages import short_place
from looptrace.profile.loader import LoaderProfile
from looptrace.profile.model import Edit
from looptrace.simulate.simulator import Simulator
from looptrace.simulate.speedups import named_parts, speed_up
from looptrace.simulate.suggestions import Suggestion
from looptrace.summary.breakdown import is_in_stage
from looptrace.summary.prices import WORTH_LISTING, Advice, change_json
from looptrace.summary.schema import Json

_WORTH_GUESSING = 1.15  # for advice that names no particular remedy.
_AS_GOOD = 0.9  # An edit that may not achieve its price goes before a setting only if it would gain clearly more.
_MUCH_WASTE = 1.25
_HALF = "if that halves its time"
_ALL_OF = "if it removes all of {}"
_MOST = 10


def changes_of(loader: LoaderProfile, verdict: Verdict, entry: Json, loop_seconds: float) -> list[Json]:
    """Best first. `entry` is the loader's in summary.json, and `loop_seconds` the job's, from first batch to last."""
    cause, *others = verdict.findings
    if cause.is_fatal or loader.gap or loader.fault:
        return []
    settings = [_from_a_setting(loader, each) for each in verdict.suggestions if not (each.faster or each.is_a_rewrite)]
    lines = [] if cause.advice_is == "no change" else list(_from_lines(loader, verdict, entry))
    fixes = [
        _from_a_finding(loader, each, verdict.advisor)
        for each in others
        if each.kind in ("cost", "cause") and each.advice_is != "no change" and each.cost_seconds
    ]
    found = [*settings, *fixes, *_from_the_cause(loader, verdict, entry, settings, lines), *lines]
    return ranked([change_json(loader, each, loop_seconds) for each in found])


def ranked(changes: list[Json]) -> list[Json]:
    """Of those that say the same, as for several ranks or lines, the best is kept. Unpriced ones keep their order.

    A cache goes by its gain once filled, since a traced run usually has far fewer epochs than the real one. Much
    waste goes first, since the other changes owe part of their gains to speeding up work that should not be done.
    """

    def worth(change: Json) -> tuple[bool, bool, float]:
        gain = change["gain_once_filled"] or change["gain"] or change["loading_gain"] or 0
        saves_only_memory = change["kind"] == "setting" and change["saved_seconds"] == 0
        weight = _AS_GOOD if change["is_upper_bound"] or change["confidence"] == "guess" else 1
        return not saves_only_memory, change["confidence"] == "sure" and gain >= _MUCH_WASTE, gain * weight

    best: dict[str, Json] = {}
    for change in sorted(changes, key=worth, reverse=True):
        best.setdefault(change["text"], change)
    return list(best.values())[:_MOST]


def _from_a_setting(loader: LoaderProfile, suggestion: Suggestion) -> Advice:
    edits = loader.model.edits(suggestion.changes)
    arguments, place = edits[0].arguments, short_place(*edits[0].place or (loader.file, loader.line))
    text = f"Set {', and '.join(_edit_in_words(loader, edit) for edit in edits)}."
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


def _edit_in_words(loader: LoaderProfile, edit: Edit) -> str:
    arguments, where, place = edit
    at = "that feeds the loop at" if loader.is_named_by_its_loop and not place else "at"
    place_in_words = short_place(*place or (loader.file, loader.line))
    return f"{words.settings(arguments)} {where[0].lower()}{where[1:]} {at} {place_in_words}"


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


def _from_a_finding(loader: LoaderProfile, finding: Finding, advisor: Simulator | None) -> Advice:
    advice = Advice(finding.advice, _place_of(finding), is_upper_bound=True, condition=_ALL_OF.format("this cost"))
    advice = replace(advice, confidence="sure") if finding.is_waste else advice
    if finding.is_paid_once:
        return replace(advice, once=finding.cost_seconds)
    # Nothing can be promised from cores that other programs hold.
    if not finding.cost_seconds or loader.cores.are_held_by_other_programs:
        return advice
    if (effect := finding.effect) and advisor:
        advice = replace(advice, is_upper_bound=False, is_lower_bound=effect.is_the_least)
        return replace(advice, gain=advisor.gain(loader, {loader.name: effect.change}), condition=effect.condition)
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
    if rewrite and any(_says_the_same(each, cause.advice, rewrite.prediction.gain) for each in settings):
        return
    if rewrite and cause.rewrite:
        arguments = words.settings(loader.model.spelled(rewrite.changes))
        text = cause.advice + words.when(arguments, f" The gain is for {arguments}.")
        yield replace(_simulated(rewrite, text), place=place, is_upper_bound=True, condition=f"with {cause.rewrite[0]}")
    elif cause.advice_is == "a setting":
        if not any((each.gain or 1) >= WORTH_LISTING for each in settings):
            yield Advice(cause.advice, short_place(loader.file, loader.line), "setting")
    elif cause.advice_is == "a fix":
        priced = _from_a_finding(
            loader, cause if verdict.advisor else replace(cause, cost_seconds=None), verdict.advisor
        )
        yield replace(priced, place=place)
    elif not lines or cause.slow_part not in (None, "sample"):
        advice = replace(_simulated(halved, cause.advice), condition=_HALF) if halved else Advice(cause.advice, place)
        yield replace(advice, confidence="guess")


def _says_the_same(setting: Advice, advice: str, gain: float) -> bool:
    """Whether the advice is to raise that very setting, for no clearly greater gain."""
    is_named = any(f"{name}=" in advice for name in setting.settings or ())
    return setting.kind == "setting" and is_named and (setting.gain or 1) >= _AS_GOOD * gain


def _costliest_in_the_sampler(cause: Finding, entry: Json) -> str | None:
    lines = (x for x in entry["hotspots"] if x["stage"] == "sampler" == cause.slow_part and _is_costly(x))
    return next((line["edit_at"] for line in lines), None)


def _is_costly(hotspot: Json) -> bool:
    return stands_out(hotspot) and (hotspot["gain"] or WORTH_LISTING) >= WORTH_LISTING


def _has_a_remedy(part: Json) -> bool:
    """Whether a line or a stream's stage has one that is worth listing."""
    return bool(part["advice"]) and (part["advice_gain"] or WORTH_LISTING) >= WORTH_LISTING


def _from_a_remedy(line: Json, hotspots: list[Json]) -> Advice:
    """Its price is for every line that has the same advice."""
    place, filling = line["edit_at"], line["cache_fill_seconds"]
    lines = list(dict.fromkeys(each["place"] for each in hotspots if each["advice"] == line["advice"]))
    time = "that line's time" if lines == [place] else f"the time at {words.listing(lines, 3)}"
    return Advice(
        line["advice"],
        place,
        "code" if place == line["place"] else "option",
        gain=line["advice_gain"],
        is_upper_bound=True,
        filling=filling,
        condition=None if filling else _ALL_OF.format(time),
    )


def _has_a_way_round_the_gil(verdict: Verdict) -> bool:
    """Then it is the threads that are at fault, and nothing suggests that their Python is needlessly slow."""
    return verdict.findings[0].id == "gil-bound" and verdict.findings[0].advice_is == "a setting"


def _from_lines(loader: LoaderProfile, verdict: Verdict, entry: Json) -> Iterator[Advice]:
    lines = [x for x in entry["hotspots"] if x["stage"] in ("sample", "collate") and _is_costly(x)]
    stages = [x for x in entry["stream_stages"] if _has_a_remedy(x)]
    for stage in stages:
        # The remedy for the call inside a library's own stage says more than advice for any stage of its kind.
        remedied = (x for x in lines if x["advice"] and x["edit_at"] == stage["place"] and not stage["function"])
        if not any(line["share"] > stage["share"] / 2 for line in remedied):
            is_all = stage["advice_gain"] == stage["gain"]
            advice = Advice(stage["advice"], stage["place"], gain=stage["advice_gain"], is_upper_bound=is_all)
            yield replace(advice, condition=_ALL_OF.format("that stage's time") if is_all else None)
    for line in (x for x in lines if x["advice"] or not any(is_in_stage(x, stage) for stage in stages)):
        place, is_theirs = line["edit_at"], line["edit_at"] == line["place"]
        if line["advice"]:
            if _has_a_remedy(line):
                yield _from_a_remedy(line, entry["hotspots"])
            continue
        where = f"at {line['place']}"
        if line["state"] == "blocked":
            text = f"Cut the time that each sample spends waiting {where}."
        elif is_theirs:
            text = f"Make {line['place']} cheaper, or do its work once, before training."
        else:
            text = f"Ask less of the library, which spends its time {where}, or do that work once, before training."
        # Python of the user's own can often be made many times faster. A wait, or a library's work, seldom can.
        is_python = line["state"] != "blocked" and loader.model.holds_the_gil is not False
        if (is_theirs and is_python and not _has_a_way_round_the_gil(verdict)) or not (
            line["gain"] and verdict.advisor
        ):
            condition = _ALL_OF.format("that line's time")
            yield Advice(text, place, confidence="guess", gain=line["gain"], is_upper_bound=True, condition=condition)
        elif line["stage"] in named_parts(loader):
            halved = speed_up(loader, {line["stage"]: 1 / (1 - line["share"] / 2)})
            if (
                gain := verdict.advisor.gain(verdict.advisor.stand_in(loader), {loader.name: halved})
            ) >= _WORTH_GUESSING:
                yield Advice(text, place, confidence="guess", gain=gain, condition=_HALF)

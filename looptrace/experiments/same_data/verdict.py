"""Puts together all that two runs show of each loader's data."""

import re
from collections.abc import Collection
from dataclasses import asdict, replace
from pathlib import Path

from looptrace import words
from looptrace.errors import LooptraceError
from looptrace.experiments.comparison import pair_loaders
from looptrace.experiments.same_data.indexed import judge_indexed
from looptrace.experiments.same_data.outcome import IDENTICAL, Judgement, Outcome, worst
from looptrace.experiments.same_data.records import Check, read_checks
from looptrace.experiments.same_data.streams import judge_stream
from looptrace.summary.schema import Json

Checks = dict[str, Check]

_RUNS = ("the first run", "the second run")


def checks_of(runs: list[Path], are_required: bool) -> list[Checks] | None:
    """Of every run, or else None. If they are required, a run that has none is refused by name."""
    try:
        return _of_each(runs)
    except LooptraceError:
        if are_required:
            raise
        return None


def _of_each(runs: list[Path]) -> list[Checks]:
    found = [read_checks(run) for run in runs]
    if unchecked := list(dict.fromkeys(str(run) for run, checks in zip(runs, found, strict=True) if not checks)):
        raise LooptraceError(
            f"{words.listing(unchecked)} {'holds' if len(unchecked) == 1 else 'hold'} no fingerprints of the data, so "
            "--same-data has nothing to compare. Make both runs with `looptrace run --check-data`."
        )
    return found


def compare_data(summaries: list[Json], checks: list[Checks], ignored: Collection[str] = ()) -> Json:
    """`ignored` are fields that do not count, as the user names them."""
    loaders, outcomes, unused = [], [], set(ignored)
    for pair in pair_loaders(*summaries):
        if not (used := [loader for loader in pair if loader and loader["samples"]]):
            continue
        unused -= {x for x in ignored for side in checks for check in side.values() if _leave_out(check, x)}
        judgement, name = _judge_loader(pair, summaries, checks), used[-1]["name"]
        outcome = worst(
            [*judgement.checks.values(), *(_about(field, each) for field, each in judgement.fields.items())]
        )
        outcomes.append(replace(outcome, reason=outcome.reason and f"in {name}, {outcome.reason}"))
        loaders.append(
            {
                "name": name,
                "rank": used[-1]["rank"],
                "result": outcome.result,
                "compared": judgement.compared,
                "unit": judgement.unit,
                "fields": [{"name": field, **asdict(each)} for field, each in judgement.fields.items()],
                "checks": [{"name": k, "result": x.result, "reason": x.reason} for k, x in judgement.checks.items()],
            }
        )
    if unused:
        known = list(dict.fromkeys(field["name"] for loader in loaders for field in loader["fields"]))
        raise LooptraceError(f"no batch has a field {min(unused)}. There are: {words.listing(known, 12)}.")
    flaws = (f"in {run}, {flaw}" for run, summary in zip(_RUNS, summaries, strict=True) for flaw in summary["flaws"])
    outcomes += (Outcome("unknown", flaw) for flaw in flaws)
    outcome = worst(outcomes or [Outcome("unknown", "no loader delivered a batch")])
    return {
        "result": outcome.result,
        "is_same": outcome.passes,
        "reason": None if outcome.passes else outcome.reason,
        "ignored": sorted(ignored),
        "loaders": loaders,
    }


def _about(field: str, outcome: Outcome) -> Outcome:
    at = words.when(outcome.result == "different" and outcome.index is not None, f" (first at index {outcome.index})")
    return replace(outcome, reason=outcome.reason and f"{field} {outcome.reason}{at}")


def _leave_out(check: Check, typed: str) -> bool:
    """Removes a field and all that is inside it. `path`, `['path']` and `batch["path"]` all name the same."""

    def parts(name: str) -> list[str]:
        return re.findall(r"[^\[\].'\"]+", name.strip().removeprefix("batch[").removeprefix("batch."))

    wanted, has_found = parts(typed), False
    for record in (record for records in check.passes.values() for record in records):
        for table in filter(None, map(record.get, ("fields", "rows", "tallies"))):
            for name in [name for name in table if wanted and parts(name)[: len(wanted)] == wanted]:
                has_found = bool(table.pop(name)) or has_found
    return has_found


def _judge_loader(pair: tuple[Json | None, Json | None], summaries: list[Json], checks: list[Checks]) -> Judgement:
    def unknown(reason: str) -> Judgement:
        return Judgement({}, {"loading": Outcome("unknown", reason)})

    before, after = pair
    if not (before and after and before["samples"] and after["samples"]):
        return unknown(f"only {_RUNS[not (before and before['samples'])]} got batches from it")
    old, new = (side.get(loader["key"]) for side, loader in zip(checks, (before, after), strict=True))
    if old is None or new is None:
        return unknown(
            f"{_RUNS[old is not None]} has no check of it. Its kind cannot be checked, it was in use before tracing "
            "began, or the capture's budget was spent"
        )
    stopped = [bool(summary["stopped"]) for summary in summaries]
    if refusal := old.fact("refused", "fault") or new.fact("refused", "fault"):
        judgement = unknown(refusal)
    elif old.is_of_a_stream != new.is_of_a_stream:
        judgement = unknown("one run indexes its data and the other streams it, so their samples cannot be paired")
    else:
        judgement = (
            judge_stream(old, new, (before, after), any(stopped)) if old.is_of_a_stream else judge_indexed(old, new)
        )
    judgement.checks["loop"] = worst([_judge_epochs(before, after, stopped), _judge_hazards(before, after)])
    return judgement


def _judge_epochs(before: Json, after: Json, stopped: list[bool]) -> Outcome:
    """By what really reached the loop, in each epoch that both runs have."""
    for old, new in zip(before["epochs"], after["epochs"], strict=False):
        short, long = sorted((old, new), key=lambda epoch: epoch["samples"])
        if short["samples"] == long["samples"]:
            continue
        counts = f"the loop got {old['samples']:,} samples in epoch {old['epoch']}, and now gets {new['samples']:,}"
        if short["exhausted"]:
            return Outcome("different", counts)
        if long["exhausted"] and not stopped[short is new]:
            return Outcome("unknown", f"{counts}, because it left the epoch early in one run")
    return IDENTICAL


def _judge_hazards(before: Json, after: Json) -> Outcome:
    """Some faults show only in the job's real workers, or in a later epoch."""
    old, new = (
        {
            each["id"]: each["message"]
            for each in loader["findings"]
            if each["changes_data"] or each["id"] == "repeated-order"
        }
        for loader in (before, after)
    )
    if fresh := next((message for name, message in new.items() if name not in old), None):
        return Outcome("different", f"the second run has a fault that the first did not: {fresh.removesuffix('.')}")
    return IDENTICAL

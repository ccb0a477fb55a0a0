"""summary.json: the diagnosis for programs. Every other output is worded from it."""

import math
from typing import Any

import numpy as np
import polars as pl

from looptrace.analysis import gaps, words
from looptrace.analysis.budget import budget_notes
from looptrace.analysis.evidence import LENGTH
from looptrace.analysis.findings import Case, Finding, diagnose
from looptrace.analysis.findings.causes import FEWEST_BATCHES
from looptrace.analysis.intervals import Intervals
from looptrace.analysis.measurements import Measurements, measure
from looptrace.analysis.notes import dali_threads, run_notes
from looptrace.analysis.replay.advice import WORTHWHILE, Advisor, Suggestion
from looptrace.analysis.replay.predictor import Prediction
from looptrace.analysis.stages import describe_stages
from looptrace.analysis.workings import how_it_works
from looptrace.model import Capture
from looptrace.model.budget import Totals

SCHEMA_VERSION = 1
_MOST_ADVISED = 6  # curves and suggestions take dozens of replays, so only the costliest loaders get them
_MOST_EPOCHS_SPLIT = 50
_CACHE_LOST = " Epochs do not get faster because the dataset's cache dies with the workers."

Json = dict[str, Any]

_UNDIAGNOSED: Json = {
    "cause": "unknown",
    "verdict": "No cause can be named.",
    "findings": [
        {"id": "unknown", "message": "No cause can be named.", "evidence": {}, "advice": "See the notes."}
        | dict.fromkeys(("cost_seconds", "window"))
    ],
    "self_check": None,
    "wait_seconds": {},
    **{part: [] for part in ("stages", "suggestions", "curves", "threads", "epochs", "how_it_works")},
}


def summarize(capture: Capture) -> Json:
    runs = sorted(measure(capture), key=lambda run: -run.waiting.seconds)
    loaders = [run.loader for run in runs]
    notes = run_notes(capture, loaders) + budget_notes(capture, loaders)
    budget = capture.budget
    try:
        diagnoses = _diagnoses(runs)
    except Exception as error:  # the trace and the counts must not be lost to a fault in the diagnosis
        notes.append(f"This run could not be diagnosed, through a fault in looptrace: {error!r}.")
        diagnoses = [_UNDIAGNOSED] * len(runs)
    summary = {
        "schema_version": SCHEMA_VERSION,
        "command": capture.job.get("command"),
        "exit_status": capture.job.get("status"),
        "stopped": bool(capture.job.get("stopped")),
        "seconds": capture.duration / 1e9,
        "machine": capture.job.get("machine"),
        "notes": notes,
        "thinned_after": None if budget.thinned_at is None else budget.thinned_at / 1e9,
        "totals_only_after": None if budget.spent_at is None else budget.spent_at / 1e9,
        "loaders": [{**_counts(run), **diagnosis} for run, diagnosis in zip(runs, diagnoses, strict=True)],
    }
    return dict(plain(summary))


def _counts(run: Measurements) -> Json:
    later = run.capture.budget.totals.get(run.loader.key, Totals())
    samples, seconds = run.samples + later.samples, run.seconds + later.elapsed / 1e9
    return {
        "id": run.loader.id,
        "name": run.loader.name,
        "kind": run.loader.kind,
        "rank": run.loader.rank,
        "settings": run.settings,
        "samples": samples,
        "batches": run.delivered.height + later.batches,
        "seconds": seconds,
        "samples_per_second": samples / seconds if seconds else None,
        "steady_samples_per_second": run.steady_rate,
        "wait_fraction": (run.waiting.seconds + later.waiting / 1e9) / seconds if seconds else None,
        "before_the_loop": _before_the_loop(run),
        "disk_bytes": sum(run.growth("disk_read", p.id, run.in_epochs) or 0 for p in run.workers or [run.main]),
        **({"dali_threads": dali_threads(run.capture, run.loader)} if run.is_dali else {}),
    }


def _diagnoses(runs: list[Measurements]) -> list[Json]:
    cases = [Case(run) for run in runs]
    return [
        _diagnosis(case, findings, is_advised=place < _MOST_ADVISED)
        for place, (case, findings) in enumerate(zip(cases, diagnose(cases), strict=True))
    ]


def _diagnosis(case: Case, findings: list[Finding], is_advised: bool) -> Json:
    run, cause = case.run, findings[0]
    if case.gap:
        return {**_UNDIAGNOSED, "verdict": cause.message, "findings": list(map(_finding, findings))}
    advisor = case.advisor if is_advised and cause.id != "waiting-for-peer" else None
    return {
        "cause": cause.id,
        "verdict": verdict(case, cause) + words.when(any(f.id == "cache-lost" for f in findings), _CACHE_LOST),
        "findings": [_finding(finding) for finding in findings],
        "stages": describe_stages(run),
        "suggestions": [suggestion_json(s) for s in _suggestions(advisor, cause)] if advisor else [],
        "curves": curves_json(advisor) if advisor else [],
        "self_check": self_check_json(case.advisor) if case.advisor else None,
        "wait_seconds": gaps.as_seen(run, run.wait_seconds),
        "threads": [
            {"name": life.name, "role": life.role, "seconds": gaps.as_seen(run, life.during())}
            for life in (*run.worker_lives, *run.pool_lives)
        ],
        "epochs": _epochs(run),
        "how_it_works": how_it_works(run),
    }


def verdict(case: Case, cause: Finding) -> str:
    """Whether more workers help is the replay's answer. Why, or why not, is the cause's."""
    more = f"More {case.run.worker_setting}"
    if cause.id == "unknown" or case.advisor is None:
        return cause.message
    gain = 1.0 if cause.id == "waiting-for-peer" else case.advisor.gain_from_more_workers
    if gain < WORTHWHILE:
        return f"{more}{words.when(cause.id == 'too-few-workers', ' alone')} will not help: {cause.reason}."
    if cause.id == "too-few-workers":
        proviso = words.when(case.run.loader.facts.get("stream"), ", if the stream divides its reading among them")
        return f"{more} will help{proviso}: {cause.reason}."
    return f"{more} would help (up to x{gain:.1f}), but the cause is that {cause.reason}."


def _suggestions(advisor: Advisor, cause: Finding) -> list[Suggestion]:
    if advisor.predictor.run.delivered.height < FEWEST_BATCHES:
        return []
    found = advisor.suggestions
    if cause.remedy or cause.id == "thread-oversubscription":  # the spare workers are about to be needed
        found = [suggestion for suggestion in found if suggestion.prediction.gain >= WORTHWHILE]
    in_code = [cause.stage and advisor.if_faster(cause.stage), cause.remedy and advisor.if_rewritten(*cause.remedy)]
    found = [*found, *(suggestion for suggestion in in_code if isinstance(suggestion, Suggestion))]
    # A setting beats a rewrite of equal gain.
    return sorted(found, key=lambda suggestion: -round(suggestion.prediction.gain, 1) + 0.15 * bool(suggestion.faster))


def _finding(finding: Finding) -> Json:
    window = finding.window and {"start": finding.window[0] / 1e9, "end": finding.window[1] / 1e9}
    return {
        "id": finding.id,
        "message": finding.message,
        "evidence": finding.evidence,
        "advice": finding.advice,
        "cost_seconds": finding.cost_seconds,
        "window": window,
    }


def prediction_json(prediction: Prediction) -> Json:
    return {
        "samples_per_second": prediction.samples_per_second,
        "low": prediction.low,
        "high": prediction.high,
        "gain": prediction.gain,
        "memory_bytes": round(prediction.footprint.bytes),
        "fits": prediction.footprint.obstacle is None,
        "assumptions": prediction.assumptions,
    }


def suggestion_json(suggestion: Suggestion) -> Json:
    about = {"label": suggestion.label, "settings": suggestion.changes, "faster": suggestion.faster}
    return {**about, **prediction_json(suggestion.prediction), "note": suggestion.note, "risk": suggestion.risk}


def curves_json(advisor: Advisor) -> list[Json]:
    return [
        {
            "setting": setting,
            "current": advisor.predictor.run.settings[setting],
            "points": [{"value": value, **prediction_json(point)} for value, point in advisor.curve(setting).items()],
        }
        for setting in advisor.scalable
    ]


def self_check_json(advisor: Advisor) -> Json:
    predictor = advisor.predictor
    return {"replayed_samples_per_second": predictor.replayed, "error": predictor.miss, "warning": predictor.warning}


def _epochs(run: Measurements) -> list[Json]:
    deliveries = run.delivered.group_by("epoch").agg(samples=pl.col("size").sum(), first=pl.col("wait_end").min())
    epochs = run.epochs.join(deliveries, on="epoch", how="left").sort("epoch").filter(LENGTH > 0)
    waited = run.waiting.covering(epochs["start"].to_numpy(), epochs["end"].to_numpy())
    return [
        {
            "epoch": epoch["epoch"],
            "start": epoch["start"] / 1e9,
            "seconds": (length := epoch["end"] - epoch["start"]) / 1e9,
            "samples": epoch["samples"] or 0,
            "samples_per_second": (epoch["samples"] or 0) / length * 1e9,
            "wait_fraction": wait / length,
            "warm_up_seconds": ((epoch["first"] or epoch["end"]) - epoch["start"]) / 1e9,
            "wait_seconds": (
                gaps.as_seen(run, run.account.during(Intervals.between([(epoch["start"], epoch["end"])])))
                if place < _MOST_EPOCHS_SPLIT
                else None
            ),
        }
        for place, (epoch, wait) in enumerate(zip(epochs.iter_rows(named=True), waited, strict=True))
    ]


def _before_the_loop(run: Measurements) -> dict[str, float]:
    """Seconds in DALI's build(), which includes starting its workers, and in an iterator's constructor."""
    builds = run.of_kind("build").group_by(pl.col("name").fill_null("build")).agg(LENGTH.sum() / 1e9)
    return dict(builds.sort("name").iter_rows())


def plain(value: Any) -> Any:
    """Nothing but JSON's own types: no NumPy scalars, and no NaN."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and not math.isfinite(value) else value

"""One loader's diagnosis, as summary.json has it."""

from dataclasses import replace

import numpy as np
import polars as pl

from looptrace import words
from looptrace.analysis import failures, gaps, hazards, utilisation, waste
from looptrace.analysis.accounting import wait_seconds, waits_between
from looptrace.analysis.device import unseen_device, why_untimed
from looptrace.analysis.finding import FEWEST_BATCHES, Finding, unknown
from looptrace.analysis.hotspots import hotspots_of
from looptrace.analysis.job import slow_start
from looptrace.analysis.schema import Json, curves_json, prediction_json, self_check_json
from looptrace.analysis.simulate import Replay
from looptrace.analysis.stages import describe_stages
from looptrace.analysis.suggestions import Suggestion, best_settings, fewer_workers, if_faster, if_rewritten, suggest
from looptrace.analysis.verdict import as_its_phases_show, find_cause, headline, lesser_causes
from looptrace.analysis.verdict.ranks import slow_rank
from looptrace.analysis.verdict.stretches import phase_causes, slow_phase
from looptrace.model.trace import LENGTH, LoaderTrace

_MOST_EPOCHS_SPLIT = 50
_CACHE_LOST = " Epochs do not get faster because the dataset's cache dies with the workers."
_LISTS = ("stages", "suggestions", "curves", "threads", "epochs", "how_it_works", "phases", "hotspots")


def undiagnosed(*findings: Finding) -> Json:
    told = {"cause": "unknown", "verdict": findings[0].message, "findings": list(map(_finding, findings))}
    return {**told, "self_check": None, "wait_seconds": {}, **{part: [] for part in _LISTS}}


def diagnose(loader: LoaderTrace, replay: Replay | None, is_advised: bool) -> Json:
    """To add a finding, write a function from a loader to a Finding, and list it in its module's RULES."""
    faults = () if gaps.in_records(loader) else (*failures.RULES, *hazards.RULES)
    if gap := gaps.in_timing(loader):  # a job that was only paused has whole records, which show what went wrong
        return undiagnosed(unknown(*gap), *filter(None, (rule(loader) for rule in faults)))
    trusted = replay if replay and not replay.why_untrusted(loader) else None
    cause = find_cause(loader, replay)
    phases = [] if cause.id == "waiting-for-peer" else phase_causes(loader, trusted)
    cause = as_its_phases_show(loader, trusted, cause, {why for _, why in phases})
    others = [slow_rank(loader, replay), *(rule(loader) for rule in (*faults, *waste.RULES, slow_start))]
    if fatal := failures.fatal_among(loader, others):  # more speed, or more workers, would only bring it on sooner
        cause, others, phases = fatal, [each for each in others if each is not fatal], []
    advisor = trusted if is_advised and not fatal and cause.id != "waiting-for-peer" else None
    suggestions = _suggestions(advisor, loader, cause) if advisor else []
    workers = [each.changes.get(loader.worker_setting, loader.worker_count) for each in suggestions]
    verdict = headline(loader, replay, cause, max(workers, default=0) > loader.worker_count)
    if loader.worker_count and workers[:1] == [0]:  # the advice must not lead elsewhere than the first suggestion
        quickest = f"The quickest cure for a run like this one is {loader.worker_setting}=0."
        cause = replace(cause, advice=f"{quickest} To keep the workers: {cause.advice}")
    if phase := slow_phase(loader, phases, cause.id):
        others.append(phase)
        if cause.id == "consumer-bound":
            verdict = f"The loader keeps up for part of the job only. {phase.message}"
            cause = replace(cause, advice=phase.advice)
    findings = [cause, *filter(None, others), *(() if fatal else lesser_causes(loader, trusted, cause))]
    verdict += words.when(any(finding.id == "cache-lost" for finding in findings), _CACHE_LOST)
    return {
        "cause": cause.id,
        "verdict": " ".join(
            filter(None, [verdict, None if fatal or cause.id == "consumer-bound" else why_untimed(loader)])
        ),
        "findings": [_finding(finding) for finding in findings],
        "hotspots": hotspots_of(loader, trusted if is_advised and not (fatal or unseen_device(loader)) else None),
        "phases": [
            {"start": each.start / 1e9, "end": each.end / 1e9, "cause": why, "wait_fraction": each.wait_fraction}
            for each, why in phases
        ],
        "stages": describe_stages(loader),
        "suggestions": [_suggestion(each) for each in suggestions],
        "curves": curves_json(advisor, loader) if advisor else [],
        "self_check": self_check_json(replay, loader) if replay else None,
        "wait_seconds": gaps.as_seen(loader, wait_seconds(loader, loader.passes)),
        "threads": [
            {"name": thread.name, "role": thread.role, "seconds": gaps.as_seen(loader, thread.during())}
            for thread in (*utilisation.of_workers(loader), *utilisation.of_operator_threads(loader))
        ],
        "epochs": _epochs(loader),
        "how_it_works": [
            {"topic": topic, "text": text, "bears_on_verdict": topic in loader.topics_for(cause.id)}
            for topic, text in loader.explain()
        ],
    }


def _suggestions(replay: Replay, loader: LoaderTrace, cause: Finding) -> list[Suggestion]:
    if loader.delivered.height < FEWEST_BATCHES:
        return []
    best = [] if cause.id == "consumer-bound" else best_settings(replay, loader)
    found = [suggest(replay, loader, settings) for settings in best]
    in_code = (
        if_faster(replay, loader, cause.slow_part) if cause.slow_part else None,
        if_rewritten(replay, loader, cause.rewrite) if cause.rewrite else None,
    )
    for rewrite in filter(None, in_code):  # a setting beats a rewrite of equal gain
        is_better = not found or rewrite.prediction.gain > found[0].prediction.gain + 0.15
        found.insert(0 if is_better else len(found), rewrite)
    needs_the_spare_workers = cause.rewrite or cause.id == "thread-oversubscription"
    saving = None if needs_the_spare_workers else fewer_workers(replay, loader, best[0] if best else {})
    return [*found, saving] if saving else found


def _finding(finding: Finding) -> Json:
    window = finding.window and {"start": finding.window[0] / 1e9, "end": finding.window[1] / 1e9}
    told = {name: getattr(finding, name) for name in ("id", "message", "evidence", "advice", "cost_seconds")}
    return {**told, "window": window}


def _suggestion(suggestion: Suggestion) -> Json:
    about = {name: getattr(suggestion, name) for name in ("label", "faster", "together", "note", "risk", "is_setting")}
    return {**about, "settings": suggestion.changes, **prediction_json(suggestion.prediction)}


def _epochs(loader: LoaderTrace) -> list[Json]:
    deliveries = loader.delivered.group_by("epoch").agg(samples=pl.col("size").sum(), first=pl.col("wait_end").min())
    epochs = loader.epochs.join(deliveries, on="epoch", how="left").sort("start").filter(LENGTH > 0)
    edges = np.append(epochs["start"].to_numpy(), loader.passes.end.max(initial=0))
    lengths, waits = loader.passes.covering(edges[:-1], edges[1:]) / 1e9, waits_between(loader, edges, loader.passes)
    found = []
    for place, (epoch, seconds) in enumerate(zip(epochs.iter_rows(named=True), lengths, strict=True)):
        own = dict(sorted(((cause, each[place]) for cause, each in waits.items() if each[place]), key=lambda x: -x[1]))
        found.append(
            {
                "epoch": epoch["epoch"],
                "start": epoch["start"] / 1e9,
                "seconds": seconds,
                "samples": epoch["samples"] or 0,
                "exhausted": epoch["exhausted"],
                "samples_per_second": (epoch["samples"] or 0) / max(seconds, 1e-9),
                "wait_fraction": sum(own.values()) / max(seconds, 1e-9),
                "warm_up_seconds": ((epoch["first"] or epoch["end"]) - epoch["start"]) / 1e9,
                "wait_seconds": gaps.as_seen(loader, own) if place < _MOST_EPOCHS_SPLIT else None,
            }
        )
    return found

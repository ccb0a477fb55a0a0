"""One loader's entry in summary.json."""

import msgspec

from looptrace import words
from looptrace.findings.finding import Case, Finding
from looptrace.findings.hotspots import hotspots_of
from looptrace.findings.streams import stream_stages_of
from looptrace.findings.verdict import Verdict
from looptrace.packages import short_place
from looptrace.profile.evidence import Epoch
from looptrace.profile.loader import LoaderProfile
from looptrace.simulate.suggestions import Suggestion
from looptrace.summary.breakdown import breakdown_of
from looptrace.summary.changes import changes_of
from looptrace.summary.places import with_files
from looptrace.summary.schema import Json, curves_json, prediction_json, self_check_json

_MEASURED_LISTS = ("stages", "suggestions", "curves", "threads", "epochs", "how_it_works", "phases", "hotspots")


def counts_json(loader: LoaderProfile) -> Json:
    """These take in a last wait that never ended, and whatever came after the capture's budget was spent."""
    later, hung = loader.later, loader.hang.beyond if loader.hang else 0.0
    samples, seconds = loader.samples + later.samples, loader.seconds + later.elapsed / 1e9 + hung
    is_timed = loader.is_timed_on_the_device and loader.seconds
    return {
        "id": loader.id,
        "key": loader.key,
        "name": loader.name,
        "kind": loader.kind,
        "rank": loader.rank,
        "settings": loader.settings,
        "resources": _resources(loader),
        "may_repeat_data": loader.model.may_repeat_data,
        "samples": samples,
        "batches": loader.batches + later.batches,
        "seconds": seconds,
        "samples_per_second": samples / seconds if seconds else None,
        "steady_samples_per_second": loader.steady_rate,
        "wait_fraction": (loader.waited + later.waiting / 1e9 + hung) / seconds if seconds else None,
        "device_wait_fraction": loader.lost_seconds / loader.seconds if is_timed else None,
        "unseen_device": loader.unseen_device,
        "before_the_loop": loader.before_the_loop,
        "disk_bytes": loader.disk_bytes,
        "rate_spread": loader.rate_spread,
        "cores_used": loader.cores.own,
        "other_programs_share": min(1.0, (loader.cores.programs + loader.cores.stolen) / loader.cores.given),
        **loader.details,
    }


def _resources(loader: LoaderProfile) -> str:
    """As in "8 workers on 8 cores"."""
    count, threads = loader.model.worker_count, loader.model.setting("threads")
    parts = [words.count(count, loader.phrases["worker"])] if count else []
    if threads and loader.model.has_role("operators"):
        parts.append(words.count(loader.settings[threads.name], "operator thread"))
    cores = words.when(loader.stages, f" on {words.count(loader.cores.allowed, 'core')}")
    shared = words.when(cores and loader.cores.ranks > 1, f" that {loader.cores.ranks} ranks share")
    return f"{words.listing(parts) or 'no workers'}{cores}{shared}"


def verdict_json(case: Case, verdict: Verdict, loop_seconds: float) -> Json:
    entry, cause = _diagnosis(case, verdict), verdict.findings[0]
    breakdown = breakdown_of(case.loader, cause, entry)
    is_said = cause.message in verdict.sentence or cause.is_fatal or (breakdown and cause.restates_a_sample)
    has_no_remedy = cause.advice_is == "no change" or cause.id == "unknown"
    return entry | {
        "explanation": cause.advice if has_no_remedy else None if is_said else cause.message,
        "breakdown": breakdown,
        "changes": with_files(changes_of(case.loader, verdict, entry, loop_seconds), case.loader, verdict),
    }


def _diagnosis(case: Case, verdict: Verdict) -> Json:
    loader, cause, advisor = case.loader, verdict.findings[0].id, verdict.advisor
    findings = [_finding(finding, loader.shift) for finding in verdict.findings]
    told = {"cause": cause, "verdict": verdict.sentence, "findings": findings}
    told["stream_stages"] = stream_stages_of(loader, None if loader.unseen_device else advisor)
    if loader.gap or loader.fault:
        return {**told, "self_check": None, "wait_seconds": {}, **{name: [] for name in _MEASURED_LISTS}}
    topics = loader.model.topics_for(cause)
    return {
        **told,
        "hotspots": hotspots_of(loader, None if loader.unseen_device else advisor),
        "phases": [
            {**_window(phase.start, phase.end, loader.shift), "cause": why, "wait_fraction": phase.wait_fraction}
            for phase, why, _ in verdict.phases
        ],
        "stages": msgspec.to_builtins(loader.stages),
        "suggestions": [_suggestion(each) for each in verdict.suggestions],
        "curves": curves_json(advisor, loader, verdict.suggestions) if advisor else [],
        "self_check": case.simulator and self_check_json(case.simulator, loader),
        "wait_seconds": loader.waits,
        "threads": msgspec.to_builtins(loader.threads),
        "epochs": [_epoch(epoch, loader.shift) for epoch in loader.epochs],
        "how_it_works": [
            {"topic": topic, "text": text, "bears_on_verdict": topic in topics} for topic, text in loader.how_it_works
        ],
    }


def _window(start: int, end: int, shift: int) -> Json:
    return {"start": (start + shift) / 1e9, "end": (end + shift) / 1e9}


def _finding(finding: Finding, shift: int) -> Json:
    fields = ("id", "kind", "message", "evidence", "advice", "cost_seconds", "changes_data", "is_certain")
    return {name: getattr(finding, name) for name in fields} | {
        "place": finding.place and short_place(*finding.place),
        "window": finding.window and _window(*finding.window, shift),
    }


def _suggestion(suggestion: Suggestion) -> Json:
    about = {name: getattr(suggestion, name) for name in ("label", "faster", "together", "note", "risk", "is_setting")}
    return {**about, "settings": suggestion.changes, **prediction_json(suggestion.prediction)}


def _epoch(epoch: Epoch, shift: int) -> Json:
    return {
        "epoch": epoch.number,
        "start": (epoch.start + shift) / 1e9,
        "seconds": epoch.seconds,
        "samples": epoch.samples,
        "exhausted": epoch.exhausted,
        "samples_per_second": epoch.samples / max(epoch.seconds, 1e-9),
        "wait_fraction": epoch.waited / max(epoch.seconds, 1e-9),
        "warm_up_seconds": ((epoch.first_batch or epoch.end) - epoch.start) / 1e9,
        "wait_seconds": epoch.waits,
    }

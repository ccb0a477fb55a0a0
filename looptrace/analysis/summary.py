"""summary.json: the diagnosis for programs. Every other output is worded from it."""

import polars as pl

from looptrace import words
from looptrace.analysis.alike import mark_alike_ranks
from looptrace.analysis.changes import Change, Cut
from looptrace.analysis.device import device_wait_fraction, unseen_device
from looptrace.analysis.diagnosis import diagnose, undiagnosed
from looptrace.analysis.endings import flaws, how_it_failed, seconds_hung
from looptrace.analysis.feeding import feeding_in_the_step
from looptrace.analysis.finding import Finding
from looptrace.analysis.hotspots import hotspots_outside_loaders
from looptrace.analysis.job import first_ranks, job_parts, later_totals, waited_seconds
from looptrace.analysis.levers import HARDLY_WAITS
from looptrace.analysis.notes import run_notes
from looptrace.analysis.schema import SCHEMA_VERSION, Json, plain
from looptrace.analysis.simulate import Replay, replays_of
from looptrace.model import Capture
from looptrace.model.launchers import count_ranks
from looptrace.model.libraries import loader_traces
from looptrace.model.trace import LENGTH, LoaderTrace

_FAILED = {
    "worker-died": "a worker died",
    "worker-stalled": "the job hung, waiting for a sample",
    "loop-stalled": "the job hung, waiting for a batch",
    "shm-pressure": "the job ran out of shared memory",
    "descriptor-leak": "the job ran out of file descriptors",
}
_MOST_ADVISED = 6  # curves and suggestions take dozens of replays, so only the costliest loaders get them


def summarize(capture: Capture) -> Json:
    loaders = sorted(loader_traces(capture), key=lambda loader: -loader.waiting.seconds)
    notes, replays, budget = run_notes(capture, loaders), replays_of(loaders), capture.budget
    advised = list(dict.fromkeys(loader.name for loader in loaders))[:_MOST_ADVISED]
    advised += [other.name for loader in loaders if loader.name in advised for other in loader.beside[:2]]
    entries = []
    for loader in loaders:
        try:
            diagnosis = diagnose(loader, replays.get(loader.id), loader.name in advised)
        except Exception as error:  # the trace, the counts and other loaders must not be lost to a fault in this
            notes.append(f"{loader.name} could not be diagnosed, through a fault in looptrace: {error!r}.")
            diagnosis = undiagnosed(Finding("unknown", "No cause can be named.", "See the notes."))
            replays.pop(loader.id, None)
        entries.append({**_counts(loader), **diagnosis})
    mark_alike_ranks(entries)
    phases = [{**phase, "loader": each["name"], "rank": each["rank"]} for each in entries for phase in each["phases"]]
    summary = {
        "schema_version": SCHEMA_VERSION,
        "command": capture.job.get("command"),
        "exit_status": capture.job.get("status"),
        "stopped": bool(capture.job.get("stopped")),
        "seconds": capture.duration / 1e9,
        "machine": capture.job.get("machine"),
        "flaws": flaws(capture, loaders),
        "notes": notes,
        "thinned_after": None if budget.thinned_at is None else budget.thinned_at / 1e9,
        "totals_only_after": None if budget.spent_at is None else budget.spent_at / 1e9,
        "job": _job(capture, loaders, replays, entries),
        "phases": sorted(phases, key=lambda phase: phase["start"]),
        "hotspots": hotspots_outside_loaders(capture, loaders),
        "loaders": entries,
    }
    return dict(plain(summary))


def _counts(loader: LoaderTrace) -> Json:
    later = later_totals(loader)
    hung = seconds_hung(loader)
    samples, seconds = loader.samples + later.samples, loader.seconds + later.elapsed / 1e9 + hung
    builds = loader.of_kind("build").group_by(pl.col("name").fill_null("build")).agg(LENGTH.sum() / 1e9)
    return {
        "id": loader.id,
        "name": loader.name,
        "kind": loader.record.kind,
        "rank": loader.rank,
        "settings": loader.settings,
        "may_repeat_data": loader.may_repeat_data,
        "samples": samples,
        "batches": loader.delivered.height + later.batches,
        "seconds": seconds,
        "samples_per_second": samples / seconds if seconds else None,
        "steady_samples_per_second": loader.steady_rate,
        "wait_fraction": (loader.waiting.seconds + later.waiting / 1e9 + hung) / seconds if seconds else None,
        "device_wait_fraction": device_wait_fraction(loader),
        "unseen_device": unseen_device(loader),
        "before_the_loop": dict(builds.sort("name").iter_rows()),
        "disk_bytes": loader.disk_bytes(loader.passes),
        **loader.details(),
    }


def _job(capture: Capture, loaders: list[LoaderTrace], replays: dict[int, Replay], entries: list[Json]) -> Json:
    seconds, own = capture.duration / 1e9, first_ranks(loaders)
    lost = _lost_seconds(own, replays)
    starts = {f["evidence"]["in"]: f["cost_seconds"] for e in entries for f in e["findings"] if f["id"] == "slow-start"}
    # Workers that start inside the first epoch are in its wait already.
    lost += sum(cost for cost in starts.values() if not any(x.warm_up.seconds >= cost for x in own))
    lost += max((seconds_hung(loader) for loader in loaders), default=0)  # in any rank, it holds up all
    own_time = max(seconds - max((loader.held.seconds for loader in own), default=0), 1e-9)
    share = words.percent(min(1.0, lost / own_time))
    costly = (loader for loader in own if loader.waiting.seconds >= HARDLY_WAITS * own_time)
    device = next(filter(None, map(unseen_device, costly)), None)
    verdict = f"Loading costs this job {share} of its time." if own else "No loader delivered a batch."
    if device:
        verdict = f"The loop waited for data for {share} of this job's time. What that cost {device} is not known."
    failure = next((_FAILED[entry["cause"]] for entry in entries if entry["cause"] in _FAILED), None)
    if own and (failure := failure or how_it_failed(capture)):
        verdict = f"{failure[0].upper()}{failure[1:]}. {verdict}"
    return {
        "verdict": verdict,
        "seconds": seconds,
        "lost_seconds": None if device else min(lost, seconds),
        "parts": job_parts(capture, loaders),
        "ranks": count_ranks(capture)._asdict(),
        "advice": _advice(entries, seconds),
    }


def _free_loading(loader: LoaderTrace) -> Change:
    cuts = map(Cut, ("sampler", "loading", "source", "transfer", "operators", "overhead", "setup", "startup"))
    return Change(cuts=(*cuts, *[feeding_in_the_step(loader)] * bool(loader.noted("fed-by-hand"))))


def _lost_seconds(loaders: list[LoaderTrace], replays: dict[int, Replay]) -> float:
    """What perfect loading would save: by the replay, which knows of cores and other ranks, or else the wait."""
    lost, counted = 0.0, set()
    for loader in sorted(loaders, key=lambda loader: -loader.seconds):
        replay = replays.get(loader.id)
        if loader not in counted and replay and not replay.why_untrusted(loader):
            gain = replay.gain(loader, {each.name: _free_loading(each) for each in replay.loaders})
            together = [loader, *replay.partners(loader)]
            lost += max(0.0, loader.seconds * (1 - 1 / gain)) + sum(later_totals(x).waiting for x in together) / 1e9
            counted.update(together)
    return lost + waited_seconds([loader for loader in loaders if loader not in counted])


def _advice(entries: list[Json], seconds: float) -> Json | None:
    """The best change of settings for each loader, the costliest first, and what they save together."""
    settings: dict[str, Json] = {}
    saved = 0.0
    for entry in entries:
        best = next(
            (
                s
                for s in entry["suggestions"]
                if s["is_setting"] and s["gain"] and max(s["gain"], s["steady_gain"]) > 1.03
            ),
            None,
        )
        if best and entry["name"] not in settings:
            settings = {**best["together"], **settings, entry["name"]: best["settings"]}
            saved += entry["seconds"] * (1 - 1 / best["gain"])
    return {"settings": settings, "saved_seconds": min(saved, seconds)} if settings else None

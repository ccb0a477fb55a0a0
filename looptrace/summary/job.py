"""summary.json: the diagnosis of a whole job."""

import os
from dataclasses import replace

from looptrace import words
from looptrace.findings.finding import Case, Finding
from looptrace.findings.hotspots import unpriced_hotspots
from looptrace.findings.verdict import Verdict, judge
from looptrace.profile.graph import Cut
from looptrace.profile.job import AFTER, CHECKING, START_UP, JobProfile
from looptrace.profile.loader import MUCH_PAUSED, LoaderProfile
from looptrace.profile.waits import HARDLY_WAITS, ROLES
from looptrace.simulate.changes import Change
from looptrace.simulate.groups import simulators_of
from looptrace.summary.alike import mark_alike_ranks
from looptrace.summary.changes import ranked
from looptrace.summary.loader import counts_json, verdict_json
from looptrace.summary.notes import run_notes
from looptrace.summary.schema import SCHEMA_VERSION, Json, plain

_MOST_ADVISED = 6  # Curves and suggestions take dozens of simulations, so only the costliest loaders get them.
_UNDIAGNOSED = Verdict("No cause can be named.", [Finding("unknown", "No cause can be named.", "See the notes.")])


def summarize(job: JobProfile) -> Json:
    simulators, budget = simulators_of(job), job.budget
    advised = set(list(dict.fromkeys(loader.name for loader in job.loaders))[:_MOST_ADVISED])
    advised |= {name for loader in job.loaders if loader.name in advised for name in loader.beside_names[:2]}
    cases = {loader: Case(loader, simulators.get(loader)) for loader in job.loaders}
    verdicts, entries, loop_seconds = [], [], _loop_seconds(job)
    for loader, case in cases.items():
        try:
            verdict = _UNDIAGNOSED if loader.fault else judge(case, loader.name in advised)
            entry = verdict_json(case, verdict, loop_seconds)
        except Exception as error:  # The trace, the counts and the other loaders must not be lost to a fault in this.
            loader.fault, verdict, cases[loader] = repr(error), _UNDIAGNOSED, replace(case, simulator=None)
            entry = verdict_json(case, verdict, loop_seconds)
        verdicts.append(verdict)
        entries.append(plain(counts_json(loader) | entry))
    mark_alike_ranks(entries)
    phases = [{**phase, "loader": each["name"], "rank": each["rank"]} for each in entries for phase in each["phases"]]
    summary = {
        "schema_version": SCHEMA_VERSION,
        "source": "attach" if job.job.watching else "run",
        "command": job.job.command,
        "exit_status": job.job.status,
        "stopped": job.job.stopped,
        "seconds": job.seconds,
        "machine": job.job.machine or None,
        "flaws": flaws(job),
        "notes": run_notes(job),
        "thinned_after": None if budget.thinned_at is None else budget.thinned_at / 1e9,
        "totals_only_after": None if budget.spent_at is None else budget.spent_at / 1e9,
        "job": _job(job, [cases[loader] for loader in job.main_loaders], verdicts)
        | {"advice": _advice(entries, job.seconds)},
        "changes": ranked([change for entry in entries for change in entry["changes"]]),
        "phases": sorted(phases, key=lambda phase: phase["start"]),
        "hotspots": unpriced_hotspots([rank.outside_loaders for rank in job.ranks]),
    }
    return {**plain(summary), "loaders": entries}


def flaws(job: JobProfile) -> list[str]:
    """Why this run's rates cannot be set against another's. Empty for a sound run."""
    traced, expected = job.rank_count
    signs = {
        job.failure: True,
        "its end was not recorded": not job.has_ended,
        "some of its records are damaged or missing": any(part.is_damaged for part in job.parts),
        "recording stopped early": job.job.write_failure,
        f"only {traced} of its {expected} ranks were traced": traced < expected,
        "a probe failed, so some batches may be missing": any(loader.has_lost_a_probe for loader in job.loaders),
        "the job was suspended for much of its time": any(x.paused > MUCH_PAUSED * x.seconds for x in job.loaders),
        "its loop waited for a batch that never came": any(loader.hang for loader in job.loaders),
    }
    return [flaw for flaw, is_there in signs.items() if flaw and is_there]


def _job(job: JobProfile, main: list[Case], verdicts: list[Verdict]) -> Json:
    own, findings = job.main_loaders, [finding for verdict in verdicts for finding in verdict.findings]
    starts = {each.evidence["in"]: each.cost_seconds or 0.0 for each in findings if each.is_paid_once}
    # Workers that start inside the first epoch are in its wait already.
    lost = _lost_seconds(main) + sum(cost for cost in starts.values() if all(x.warm_up_seconds < cost for x in own))
    stuck = (each.cost_seconds or 0.0 for each in findings if each.id == "uneven-ranks")
    lost += max([0.0, *stuck, *(x.hang.beyond for x in job.loaders if x.hang)])  # In any rank, a hang holds up all.
    ours = max((loader.held for loader in own), default=0) + job.time_parts.get(CHECKING, 0.0)
    own_time = max(job.seconds - ours, 1e-9)
    device = next((x.unseen_device for x in own if x.unseen_device and x.waited >= HARDLY_WAITS * own_time), None)
    sentence = _cost_in_words(job, lost, own_time, sum(starts.values())) if own else "No loader delivered a batch."
    if job.job.watching and not job.failure and not own:
        sentence = "No loader was seen to deliver a batch."
    sentence += words.when(device, f" What that cost {device} is not known.")
    fatal = (verdict.findings[0].reason for verdict in verdicts if verdict.findings[0].is_fatal)
    if (own or job.job.watching) and (failure := job.failure if job.job.watching else next(fatal, job.failure)):
        sentence = f"{failure[0].upper()}{failure[1:]}. {sentence}"
    return {
        "verdict": sentence,
        "seconds": job.seconds,
        "lost_seconds": None if device else min(lost, job.seconds),
        "parts": job.time_parts,
        "ranks": job.rank_count._asdict(),
    }


def _loop_seconds(job: JobProfile) -> float:
    """From the first epoch's start to the last one's end."""
    return sum(seconds for part, seconds in job.time_parts.items() if part not in (START_UP, AFTER, CHECKING))


def _cost_in_words(job: JobProfile, lost: float, seconds: float, at_start: float) -> str:
    scripts = (os.path.basename(word) for word in job.job.command or () if word.endswith(".py"))
    ranks, share, in_loop = job.rank_count.traced, min(1.0, lost / seconds), lost / max(_loop_seconds(job), 1e-9)
    name = next(scripts, "The job") + words.when(ranks > 1, f", in {ranks:,} ranks,")
    part = f"{words.percent(share)} of its {words.long_duration(seconds)}"
    if job.job.watching:  # Only whole steps count, so the edges of the watch are left out.
        seconds = _loop_seconds(job)
        part = f"{words.percent(share := min(1.0, in_loop))} of the {words.long_duration(seconds)} watched"
    # Loading can also slow the steps themselves, by taking their cores or by holding up another rank.
    waited = at_start + sum(
        x.waited + x.later.waiting / 1e9 + (x.hang.beyond if x.hang else 0) for x in job.main_loaders
    )
    sentence = (
        f"{name} spent {part} waiting for data"
        if lost <= waited + 0.05 * seconds
        else f"{name} lost {part} to loading data"
    )
    # A short run is mostly imports and set-up, which a real one would not be.
    is_diluted = not at_start and share + 0.1 < in_loop <= 1
    return f"{sentence}." + words.when(
        is_diluted, f" From its first batch to its last, that is {words.percent(in_loop)}."
    )


def _lost_seconds(cases: list[Case]) -> float:
    """What perfect loading would save: by simulation, which knows of cores and other ranks, or else the wait."""
    lost, counted = sum(case.loader.later.waiting for case in cases) / 1e9, set[LoaderProfile]()
    for case in sorted(cases, key=lambda case: -case.loader.seconds):
        if case.loader not in counted and case.trusted:
            gain = case.trusted.gain(case.loader, {each.name: _free_loading(each) for each in case.trusted.simulated})
            lost += max(0.0, case.loader.seconds * (1 - 1 / gain))
            counted.update([case.loader, *(partner for partner in case.loader.partners if partner.costs)])
    return lost + sum(case.loader.lost_alone for case in cases if case.loader not in counted)


def _free_loading(loader: LoaderProfile) -> Change:
    return Change(cuts=(*map(Cut, ROLES), loader.serial.feeding))


def _advice(entries: list[Json], seconds: float) -> Json | None:
    """The best change of settings for each loader, the costliest first, and what they save together."""
    settings: dict[str, Json] = {}
    saved = 0.0
    for entry in entries:
        priced = (each for each in entry["suggestions"] if each["is_setting"] and each["gain"])
        best = next((each for each in priced if max(each["gain"], each["steady_gain"]) > 1.03), None)
        if best and entry["name"] not in settings:
            settings = {**best["together"], **settings, entry["name"]: best["settings"]}
            saved += entry["seconds"] * (1 - 1 / best["gain"])
    return {"settings": settings, "saved_seconds": min(saved, seconds)} if settings else None

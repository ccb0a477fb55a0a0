"""All of a loader's findings, its verdict in a sentence, and the changes to suggest."""

from dataclasses import dataclass, field, replace

from looptrace import words
from looptrace.findings.catalogue import causes, findings_of
from looptrace.findings.causes.too_few_workers import TooFewWorkers
from looptrace.findings.choice import choose, told
from looptrace.findings.finding import Case, Finding, unknown
from looptrace.findings.phases import JudgedPhase, judged_phases
from looptrace.profile.loader import LoaderProfile
from looptrace.profile.waits import FEWEST_BATCHES
from looptrace.simulate.changes import Change
from looptrace.simulate.search import WORTHWHILE
from looptrace.simulate.simulator import Simulator, with_partners
from looptrace.simulate.suggestions import Suggestion, best_settings, fewer_workers, if_faster, if_rewritten, suggest

_MUCH = 1.25
_NO_MODEL = "looptrace cannot reproduce this run's speed, so no gain is predicted. `looptrace sweep` can measure one."


@dataclass(frozen=True)
class Verdict:
    sentence: str
    findings: list[Finding]
    """The cause, or a fatal failure in its place, comes first."""
    phases: list[JudgedPhase] = field(default_factory=list)
    suggestions: list[Suggestion] = field(default_factory=list)
    advisor: Simulator | None = None
    """The simulator, if advice on speed is in place."""


def judge(case: Case, is_advised: bool = True) -> Verdict:
    """Suggestions take dozens of simulations, so they are made only if `is_advised`."""
    loader = case.loader
    faults = [] if loader.unrecorded else list(findings_of(case, "failure", "hazard"))
    if gap := loader.gap:  # A job that was only paused has whole records, which show what went wrong.
        return Verdict(unknown(*gap).message, [unknown(*gap), *faults])
    others = [*faults, *findings_of(case, "cost")]
    if fatal := next((finding for finding in faults if finding.is_fatal), None):
        rest = (each for each in others if each is not fatal and each.id != "slow-phase")
        return Verdict(fatal.message, [fatal, *rest])
    cause = choose(case)
    is_elsewhere = cause.id == "waiting-for-peer"
    phases = [] if is_elsewhere else judged_phases(case)
    # A deeper queue carries the loop through a short slow phase, but is not why that phase is slow.
    if cause.id == "shallow-prefetch" and {each.cause for each in phases} == {"consumer-bound", "too-few-workers"}:
        cause = told(TooFewWorkers(case), cause.cost_seconds or 0.0)
    advisor = case.trusted if is_advised and not is_elsewhere else None
    suggestions = _suggestions(advisor, loader, cause) if advisor and loader.batches >= FEWEST_BATCHES else []
    setting, count = loader.model.worker_setting, loader.model.worker_count
    workers = [each.changes.get(setting, count) for each in suggestions]
    sentence = _headline(case, cause, max(workers, default=0) > count)
    if cause.id == "consumer-bound" and (slow := next((each for each in others if each.id == "slow-phase"), None)):
        sentence = f"The loader keeps up for part of the job only. {slow.message}"
        cause = replace(cause, advice=slow.advice)
    remarks = [*(each.remark for each in others), None if cause.id == "consumer-bound" else _why_untimed(loader)]
    findings = [cause, *others, *_lesser_causes(case, cause)]
    return Verdict(" ".join(filter(None, [sentence, *remarks])), findings, phases, suggestions, advisor)


def _lesser_causes(case: Case, chosen: Finding) -> list[Finding]:
    candidates = (cause(case) for cause in causes())
    found = (told(cause, seconds) for cause in candidates if (seconds := cause.seconds_beside_others()))
    return [] if chosen.id in ("unknown", "consumer-bound") else [each for each in found if each.id != chosen.id]


def _suggestions(simulator: Simulator, loader: LoaderProfile, cause: Finding) -> list[Suggestion]:
    best = [] if cause.id == "consumer-bound" else best_settings(simulator, loader)
    found = [suggest(simulator, loader, settings) for settings in best]
    in_code = (
        if_faster(simulator, loader, cause.slow_part) if cause.slow_part else None,
        if_rewritten(simulator, loader, cause.rewrite) if cause.rewrite else None,
    )
    for rewrite in filter(None, in_code):  # A setting beats a rewrite of equal gain.
        is_better = not found or rewrite.prediction.gain > found[0].prediction.gain + 0.15
        found.insert(0 if is_better else len(found), rewrite)
    if cause.rewrite or cause.needs_idle_workers:
        return found
    return [*found, *filter(None, [fewer_workers(simulator, loader, best[0] if best else {})])]


def _headline(case: Case, cause: Finding, needs_more_too: bool) -> str:
    """Whether more workers help is the simulation's answer. Why, or why not, is the cause's."""
    loader, simulator, search, reason = case.loader, case.trusted, case.search, cause.reason
    more = loader.phrases["more"].format(worker=loader.phrases["worker"])
    if cause.id == "unknown" or case.simulator is None or not reason:
        return cause.message
    if cause.id in ("consumer-bound", "waiting-for-peer"):
        return f"{more} will not help: {reason}."
    if not (simulator and search):
        return f"It appears that {reason}. {_NO_MODEL}"
    plan = with_partners(loader, Change.of(search.enough_workers))
    if (gain := simulator.gain(loader, plan, steady=True)) < WORTHWHILE:
        return f"{more}{words.when(needs_more_too, ' alone')} will not help: {reason}."
    alone = simulator.gain(loader, {loader.name: plan[loader.name]}, steady=True)
    if alone < WORTHWHILE or alone < 0.75 * gain:
        more += f", here and in {words.listing([name for name in plan if name != loader.name], 3)} together,"
    effect = "speed up loading" if loader.unseen_device else "help" if gain >= _MUCH else "help a little"
    if cause.id == "too-few-workers":
        proviso = words.when(loader.is_stream, ", if the stream divides its reading among them")
        proviso = ", but only once the stream shards itself" if loader.model.may_repeat_data else proviso
        proviso += words.when(cause.evidence.get("lacks"), ", as far as they fit in memory")
        return f"{more} will {effect}{proviso}: {reason}."
    return f"{more} would {effect}, but there is a deeper cause: {reason}."


def _why_untimed(loader: LoaderProfile) -> str | None:
    """For a job on a GPU whose verdict rests on the host's wait."""
    if loader.unseen_device:
        return f"looptrace cannot see how busy {loader.unseen_device} was, so the job itself may gain less, or nothing."
    if loader.device and not loader.device.is_timed:
        return "The GPU's idle time was not measured, so this uses the Python loop's wait, which may be longer."
    return None

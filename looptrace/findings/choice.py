"""Chooses a loader's one cause: that whose lever gains most.

A simulation prices each lever. Where it cannot be trusted, or finds that none gains, the largest part of the measured
wait prices the causes that are evident in it.
"""

from dataclasses import replace
from typing import NamedTuple

from looptrace import words
from looptrace.findings.catalogue import causes
from looptrace.findings.cause import CLEAR_GAIN, FRICTION, Cause
from looptrace.findings.causes.consumer_bound import ConsumerBound
from looptrace.findings.finding import Case, Finding, unknown
from looptrace.profile.loader import LoaderProfile, once_per_loader
from looptrace.profile.waits import FEWEST_BATCHES, HARDLY_WAITS
from looptrace.simulate.changes import NO_CHANGE, Change
from looptrace.simulate.simulator import with_partners

_MATTERS = 1.03
_DECISIVE = 1.25
_FLAT_OUT = 0.8


class Priced(NamedTuple):
    cause: Cause
    gain: float


@once_per_loader
def choose(case: Case) -> Finding:
    loader, candidates = case.loader, [cause(case) for cause in causes()]
    if certain := next((cause for cause in candidates if cause.is_certain()), None):
        return certain.describe()
    if too_few := _too_few_batches(loader):
        return too_few
    best = best_by_simulation(case, candidates)
    if behind := next((cause for cause in candidates if cause.overrules(best and best.cause)), None):
        return told(behind, sum(loader.role_waits.values()))
    if not best and loader.wait_share() < (FRICTION if case.trusted else HARDLY_WAITS):
        return ConsumerBound(case).describe()
    role = _largest_wait(loader)
    if best := best or best_by_measurement(candidates, role, loader.wait_share(next(iter(loader.role_waits)))):
        return told(best.cause, loader.recurring_seconds * (1 - 1 / best.gain))
    return _unexplained(case, role)


def told(cause: Cause, cost: float) -> Finding:
    finding, loader = cause.describe(), cause.loader
    cost = min(cost, sum(loader.role_waits.values())) if loader.wait_share() >= FRICTION else cost
    return replace(finding, role=cause.role, cost_seconds=cost, window=finding.window or loader.typical_stretch)


def _best_of(priced: list[Priced]) -> Priced | None:
    most = max((each.gain for each in priced), default=1.0)
    return next((each for each in priced if each.gain >= most**each.cause.tie), None)


def best_by_simulation(case: Case, candidates: list[Cause]) -> Priced | None:
    """None if nothing about the loader is worth changing, or if it has no simulation to go by."""
    if not case.trusted:
        return None
    levers = [(cause, lever) for cause in candidates if (lever := cause.lever()) is not None]
    singles = (Priced(cause, _gain(case, lever, cause.counts_the_warm_up())) for cause, lever in levers)
    best = _best_of([each for each in singles if each.gain >= each.cause.least_gain])
    model = case.loader.model
    may_hide_one = (case.phase or case.loader.wait_share() >= HARDLY_WAITS) and model.worker_setting in model.settings
    if (best and best.gain >= _DECISIVE) or not may_hide_one:
        return best
    # Two limits may bind at once, as when there are as many busy workers as cores. The one behind the workers is named.
    wider = Change.of({model.worker_setting: 4 * max(1, model.worker_count)})
    alone = max(_gain(case, wider), best.gain if best else 1.0)
    pairs = (
        Priced(cause, _gain(case, lever | wider, cause.counts_the_warm_up()))
        for cause, lever in levers
        if cause.may_lie_behind_workers()
    )
    return _best_of([pair for pair in pairs if pair.gain >= CLEAR_GAIN * alone]) or best


def best_by_measurement(candidates: list[Cause], role: str, share: float) -> Priced | None:
    """`share` is the part of the loader's time that was lost to this role."""
    gain = 1 / max(1 - share, 1e-9)
    return _best_of([Priced(cause, gain) for cause in candidates if cause.role == role and cause.is_evident()])


def _gain(case: Case, lever: Change, counts_the_warm_up: bool = False) -> float:
    simulator, loader, base = case.trusted, case.loader, case.phase or NO_CHANGE
    assert simulator
    plan, steady = with_partners(loader, base | lever), bool(case.phase) or not counts_the_warm_up
    gain = simulator.gain(loader, plan, steady)
    # A change that is made to its partners too may owe all its gain to them.
    if len(plan) > 1 and gain < _MATTERS * simulator.gain(loader, {**plan, loader.name: base}, steady):
        return 1.0
    return gain / simulator.gain(loader, {loader.name: base}, steady)


def _largest_wait(loader: LoaderProfile) -> str:
    role = next(iter(loader.role_waits))
    # Hand-off slows down when workers are flat out, but then it is their loading that sets the pace.
    is_flat_out = loader.workers_busy > _FLAT_OUT and loader.wait_share("loading") > loader.wait_share(role) / 2
    if role in ("transfer", "overhead") and is_flat_out:
        return "loading"
    if loader.unreached_workers:
        return "unexplained"
    is_handed_over = loader.model.worker_count and loader.model.has_role("transfer")
    return "transfer" if role == "overhead" and is_handed_over else role


def _too_few_batches(loader: LoaderProfile) -> Finding | None:
    if not loader.batches:
        return unknown("no batch reached the loop", "The dataset is empty, or the job ended first: see its own output.")
    restarts = loader.generations > 1 and next(iter(loader.role_waits)) == "startup"
    if loader.batches >= FEWEST_BATCHES or (restarts and loader.batches > 2):
        return None
    reason = f"only {words.count(loader.batches, 'batch')} reached the loop, too few to tell"
    advice = "Trace a few dozen batches or more, for example with --stop-after 200batches."
    return replace(unknown(reason, advice), advice_is="no change")


def _unexplained(case: Case, role: str) -> Finding:
    loader = case.loader
    if loader.unreached_workers:
        return unknown(
            "the loop waits for workers that were already running, and were not traced",
            "Use `looptrace run`, or enter trace() before the workers start.",
        )
    if role == "loading" and loader.cores_gap:
        return unknown(*loader.cores_gap)
    if role == "loading":
        yet = "yet more workers would gain little" if case.trusted else "though its workers are often idle"
        advice = "Make samples cheaper to load, or see whether `looptrace sweep` finds a better setting."
        return unknown(f"the loop waits for loading, {yet}", advice)
    if role == "overhead":
        advice = f"{loader.phrases['larger batches']}, or slice the data directly if it is already in memory."
        return unknown("loading takes less time than the library's own work on each batch", advice)
    advice = "See the notes for what could not be traced, and the timeline for where the gaps are."
    return unknown(f"nothing that was recorded explains a wait of {words.duration(loader.role_waits[role])}", advice)

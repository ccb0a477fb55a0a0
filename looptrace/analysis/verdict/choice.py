"""Picks a loader's one cause: the replay's best lever, or the accounting where the replay cannot be trusted."""

from dataclasses import replace

from looptrace import words
from looptrace.analysis import gaps
from looptrace.analysis.accounting import recurring_waits, wait_share
from looptrace.analysis.changes import Change
from looptrace.analysis.contention import find_shared_resource
from looptrace.analysis.device import greatest_gain, unseen_device
from looptrace.analysis.finding import FEWEST_BATCHES, Finding, typical_stretch, unknown
from looptrace.analysis.levers import HARDLY_WAITS, best_lever
from looptrace.analysis.machine import are_held_by_other_programs, cores_of
from looptrace.analysis.search import WORTHWHILE, Search
from looptrace.analysis.simulate import Replay
from looptrace.analysis.utilisation import workers_busy
from looptrace.analysis.verdict import cores, in_the_loop, ranks, workers
from looptrace.model.trace import BLOCKED, LoaderTrace, share_of

_GPU_FULL = 0.95
_NEED_CORES = ("too-few-workers", "operators", "shallow-prefetch", "transfer")  # causes whose remedies do
_FRICTION = 0.25  # beside a short step, the fixed costs of taking a batch add up, though none is worth chasing

IN_WORDS = {
    "buffer-fill": workers.buffer_fill,
    "shared-resource": workers.shared_resource,
    "gil-bound": workers.gil_bound,
    "worker-startup": workers.worker_startup,
    "idle-workers": workers.idle_workers,
    "stragglers": workers.stragglers,
    "shallow-prefetch": workers.shallow_prefetch,
    "too-few-workers": workers.too_few_workers,
    "cpu-saturated": cores.short_of_cores,
    "epoch-setup": in_the_loop.epoch_setup,
    "slow-sampler": in_the_loop.slow_sampler,
    "serial-source": in_the_loop.serial_source,
    "transfer": in_the_loop.transfer,
    "operators": in_the_loop.operators,
}
BY_ROLE = {
    "startup": "worker-startup",
    "setup": "epoch-setup",
    "sampler": "slow-sampler",
    "source": "serial-source",
    "transfer": "transfer",
    "operators": "operators",
}


def find_cause(loader: LoaderTrace, replay: Replay | None) -> Finding:
    if elsewhere := ranks.waiting_for_peer(loader, replay):
        return elsewhere
    if loader.delivered.is_empty():
        return unknown("no batch reached the loop", "The dataset is empty, or the job ended first: see its own output.")
    restarts = len(loader.generations) > 1 and next(iter(recurring_waits(loader))) == "startup"
    if loader.delivered.height < FEWEST_BATCHES and not (restarts and loader.delivered.height > 2):
        return unknown(
            f"only {words.count(loader.delivered.height, 'batch')} reached the loop, too few to tell",
            "Trace a few dozen batches or more, for example with --stop-after 200batches.",
        )
    if 1 / greatest_gain(loader) >= _GPU_FULL:
        return in_the_loop.gpu_bound(loader)
    trusted = replay if replay and not replay.why_untrusted(loader) else None
    lever = best_lever(trusted, loader) if trusted else None
    if are_held_by_other_programs(loader) and (
        lever.cause in _NEED_CORES if lever else wait_share(loader) >= _FRICTION
    ):
        return _told("cpu-saturated", loader, trusted, sum(recurring_waits(loader).values()))
    if lever:
        return _told(lever.cause, loader, trusted, loader.recurring.seconds * (1 - 1 / lever.gain))
    if wait_share(loader) < (_FRICTION if trusted else HARDLY_WAITS):
        return in_the_loop.consumer_bound(loader, replay)
    return _from_the_accounting(loader, trusted)


def _told(cause: str, loader: LoaderTrace, replay: Replay | None, cost: float) -> Finding:
    finding = IN_WORDS[cause](loader, replay)
    cost = min(cost, sum(recurring_waits(loader).values())) if wait_share(loader) >= _FRICTION else cost
    return replace(finding, cost_seconds=cost, window=finding.window or typical_stretch(loader))


def _from_the_accounting(loader: LoaderTrace, trusted: Replay | None) -> Finding:
    """The largest part of the wait names the cause, as far as it can."""
    role, seconds = next(iter(recurring_waits(loader).items()))
    if loader.record.unreached_workers:
        return unknown(
            "the loop waits for workers that were already running, and were not traced",
            "Use `looptrace run`, or enter trace() before the workers start.",
        )
    # Hand-off slows down when workers are flat out, but then it is their loading that sets the pace.
    is_flat_out = workers_busy(loader) > 0.8 and wait_share(loader, "loading") > wait_share(loader, role) / 2
    if role == "loading" or (role in ("transfer", "overhead") and is_flat_out):
        return _why_loading_waits(loader, trusted, seconds)
    if cause := BY_ROLE.get("transfer" if role == "overhead" and loader.worker_count else role):
        return _told(cause, loader, trusted, seconds)
    if role == "overhead":
        advice = f"{loader.larger_batches}, or slice the data directly if it is already in memory."
        return unknown("loading takes less time than the library's own work on each batch", advice)
    advice = "See the notes for what could not be traced, and the timeline for where the gaps are."
    return unknown(f"nothing that was recorded explains a wait of {words.duration(seconds)}", advice)


def _why_loading_waits(loader: LoaderTrace, trusted: Replay | None, seconds: float) -> Finding:
    seen, gap = cores_of(loader), gaps.in_cores(loader)
    uses_all = seen.loading + seen.helpers >= 0.75 * seen.allowed
    is_confined = uses_all and seen.allowed < seen.given
    needs_cores = uses_all or (not gap and share_of(loader.fetches, BLOCKED) < 0.5)
    signs = {
        "cpu-saturated": is_confined or (seen.are_full and needs_cores),
        "idle-workers": any((stage.shards or loader.worker_count) < loader.worker_count for stage in loader.graph),
        "gil-bound": loader.gil_waited > 0.5,
        "shared-resource": not gap and find_shared_resource(loader),
        "buffer-fill": loader.read_ahead,
        "too-few-workers": not (gap or trusted) and (workers_busy(loader) > 0.8 or not loader.worker_count),
    }
    if cause := next((cause for cause, is_seen in signs.items() if is_seen), None):
        return _told(cause, loader, trusted, seconds)
    if gap:
        return unknown(*gap)
    reason = "the loop waits for loading, " + (
        "yet the replay finds that more workers would gain little" if trusted else "though its workers are often idle"
    )
    return unknown(reason, "Make samples cheaper to load, or see whether `looptrace sweep` finds a better setting.")


def as_its_phases_show(loader: LoaderTrace, replay: Replay | None, cause: Finding, phases: set[str]) -> Finding:
    """A deeper queue carries the loop through a short slow phase, but is not why that phase is slow."""
    if cause.id == "shallow-prefetch" and phases == {"consumer-bound", "too-few-workers"}:
        return _told("too-few-workers", loader, replay, cause.cost_seconds or 0.0)
    return cause


def lesser_causes(loader: LoaderTrace, replay: Replay | None, cause: Finding) -> list[Finding]:
    """Other parts of the wait that cost enough to mention."""
    roles = [
        role for role in ("startup", "setup", "sampler", "source") if wait_share(loader, role) >= 1.5 * HARDLY_WAITS
    ]
    found = (_told(BY_ROLE[role], loader, replay, recurring_waits(loader)[role]) for role in roles)
    return [] if cause.id in ("unknown", "consumer-bound") else [each for each in found if each.id != cause.id]


def headline(loader: LoaderTrace, replay: Replay | None, cause: Finding, needs_more_too: bool) -> str:
    """Whether more workers help is the replay's answer. Why, or why not, is the cause's."""
    more, reason = loader.phrases["more"].format(setting=loader.worker_setting), cause.reason or ""
    if cause.id == "unknown" or replay is None or not reason:
        return cause.message
    if cause.id == "consumer-bound" or cause.id == "waiting-for-peer":
        return f"{more} will not help: {reason}."
    if replay.why_untrusted(loader):
        return f"Going by the wait alone, {reason}. The replay misses this run's rate, so no gain is predicted."
    plan = replay.plan(loader, Change.of(Search(replay, loader, steady=True).enough_workers))
    if (gain := replay.gain(loader, plan, steady=True)) < WORTHWHILE:
        return f"{more}{words.when(needs_more_too, ' alone')} will not help: {reason}."
    alone = replay.gain(loader, {loader.name: plan[loader.name]}, steady=True)
    if alone < WORTHWHILE or alone < 0.75 * gain:
        more += f", here and in {words.listing([other.name for other in replay.partners(loader)], 3)} together,"
    if cause.id == "too-few-workers":
        proviso = words.when(loader.facts.get("stream"), ", if the stream divides its reading among them")
        proviso = ", but only once the stream shards itself" if loader.may_repeat_data else proviso
        proviso += words.when(cause.evidence.get("lacks"), ", as far as they fit in memory")
        return f"{more} will {'speed up loading' if unseen_device(loader) else 'help'}{proviso}: {reason}."
    effect = "speed up loading" if unseen_device(loader) else f"help (up to x{gain:.1f})"
    return f"{more} would {effect}, but the cause is that {reason}."

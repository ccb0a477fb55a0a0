"""The cause is the lever that gains most: each lifts one constraint in the replay, over the time that recurs."""

from collections.abc import Iterator
from typing import NamedTuple

from looptrace.analysis.accounting import wait_share
from looptrace.analysis.changes import NO_CHANGE, Change, Cut
from looptrace.analysis.contention import find_shared_resource
from looptrace.analysis.feeding import feeding_in_the_step
from looptrace.analysis.machine import cores_of
from looptrace.analysis.search import WORTHWHILE, Search
from looptrace.analysis.simulate import Replay
from looptrace.analysis.utilisation import workers_busy
from looptrace.model.trace import LoaderTrace

HARDLY_WAITS = 0.1
_CLEAR = 1.15  # for levers that no change attains in full, and that noise alone can move
_NEEDS_CLEAR_GAIN = ("transfer", "cpu-saturated", "operators", "gil-bound")
_TIE = 0.6  # of the best gain, on a logarithmic scale
_TIES = {"shallow-prefetch": 0.5}  # more workers deepen the queue too, and so owe it part of their gain
_MATTERS = 1.03
_NEVER_IDLE = 0.9


class Lever(NamedTuple):
    cause: str
    change: Change
    gain: float


def best_lever(replay: Replay, loader: LoaderTrace, base: Change = NO_CHANGE, is_a_phase: bool = False) -> Lever | None:
    """None if nothing about this loader is worth changing. Of levers that tie, the more specific wins."""

    def pulled(cause: str, change: Change) -> Lever:
        # A start that every epoch pays is no warm-up, even in the first.
        steady = is_a_phase or cause != "worker-startup" or len(loader.generations) < 2
        plan, before = replay.plan(loader, base | change), replay.gain(loader, {loader.name: base}, steady)
        gain = replay.gain(loader, plan, steady)
        # A change that is made to its partners too may owe all its gain to them.
        matters = len(plan) == 1 or gain >= _MATTERS * replay.gain(loader, {**plan, loader.name: base}, steady)
        return Lever(cause, change, gain / before if matters else 1.0)

    changes = list(_levers(replay, loader, base))
    singles = [pulled(*lever) for lever in changes]
    best = _best_of(
        [lever for lever in singles if lever.gain >= (_CLEAR if lever.cause in _NEEDS_CLEAR_GAIN else WORTHWHILE)]
    )
    if (best and best.gain >= 1.25) or not (is_a_phase or wait_share(loader) >= HARDLY_WAITS):
        return best
    # Two limits may bind at once, as when there are as many busy workers as cores. The one behind the workers is named.
    wider = Change.of({loader.worker_setting: 4 * max(1, loader.worker_count)})
    alone = max(pulled("too-few-workers", wider).gain, best.gain if best else 1.0)
    pairs = [pulled(cause, change | wider) for cause, change in changes if _may_lie_behind_workers(loader, cause)]
    return _best_of([pair for pair in pairs if pair.gain >= _CLEAR * alone]) or best


def _may_lie_behind_workers(loader: LoaderTrace, cause: str) -> bool:
    """A run with no workers shows nothing of their hand-offs, or of the cores that they would fill."""
    if cause == "transfer":
        return loader.worker_count > 0
    if cause == "cpu-saturated":
        return loader.worker_count > 0 or cores_of(loader).are_full
    return cause != "too-few-workers"


def _best_of(levers: list[Lever]) -> Lever | None:
    most = max((lever.gain for lever in levers), default=1.0)
    return next((lever for lever in levers if lever.gain >= most ** _TIES.get(lever.cause, _TIE)), None)


def _levers(replay: Replay, loader: LoaderTrace, base: Change) -> Iterator[tuple[str, Change]]:
    """The most specific first."""
    roles = {record.role for record in replay.stand_in(loader)[1].records.values()}
    if loader.read_ahead:
        yield "buffer-fill", Change(reliefs=("read-ahead",))
    if loader.gil_waited:
        yield "gil-bound", Change(reliefs=("gil",))
    if find_shared_resource(loader):
        yield "shared-resource", Change(reliefs=("capacity",))
    for cause, role in (("worker-startup", "startup"), ("epoch-setup", "setup"), ("slow-sampler", "sampler")):
        if role in roles:
            yield cause, Change(cuts=(Cut(role),))
    if any(stage.role == "source" for stage in loader.graph):
        yield "serial-source", Change(cuts=(Cut("source"), feeding_in_the_step(loader)))
    if any(stage.shards for stage in loader.graph):
        yield "idle-workers", Change(reliefs=("shards",))
    elif (
        loader.deals_batches and (spare := 1 - loader.delivered.height / loader.epochs.height / loader.worker_count) > 0
    ):
        yield "idle-workers", Change(cuts=(Cut("loading", spare, spare),))
    yield "stragglers", Change(reliefs=("variance",))
    depths = [setting for setting in loader.tunable(loader.settings) if setting.role == "depth"]
    if workers_busy(loader) < _NEVER_IDLE:  # or a deeper queue gains only by starting earlier
        yield "shallow-prefetch", Change.of({s.name: max(*s.allowed, loader.settings[s.name]) for s in depths})
    yield "transfer", Change(reliefs=("transfer",))
    if "operators" in roles:
        yield "operators", Change(cuts=(Cut("operators"),))
    yield "too-few-workers", Change.of(Search(replay, loader, True, base).enough_workers)
    yield "cpu-saturated", Change(reliefs=("cores",))

"""The changes worth making to a loader, each priced by the replay."""

from dataclasses import dataclass, field

from looptrace import words
from looptrace.analysis.caches import find_cache, is_reshuffled
from looptrace.analysis.changes import NO_CHANGE, Change
from looptrace.analysis.estimates import Prediction, predict
from looptrace.analysis.machine import cores_of
from looptrace.analysis.search import NEAR_THE_TOP, WORTHWHILE, Search
from looptrace.analysis.simulate import Replay
from looptrace.analysis.speedups import named_parts, speed_up
from looptrace.model.graph import Settings
from looptrace.model.trace import LoaderTrace

_MEMORY_WORTH_SAVING = 100e6


@dataclass(frozen=True)
class Suggestion:
    label: str
    changes: Settings
    prediction: Prediction
    note: str | None = None
    risk: str | None = None
    faster: dict[str, float] = field(default_factory=dict)
    together: dict[str, Settings] = field(default_factory=dict)
    """What must change with it in other loaders, by their names."""
    is_setting: bool = True
    """It needs no change to any code."""


def best_settings(replay: Replay, loader: LoaderTrace) -> list[Settings]:
    """Best first: the best of all, and then single changes. A warm-up that dwarfs the run does not hide a gain."""
    search = Search(replay, loader)
    if not search.best:
        search = Search(replay, loader, steady=True)
    singles = [settings for settings in search.singles if settings != search.best]
    return [settings for settings in (search.best, *singles[:3]) if settings and _matters(replay, loader, settings)]


def _matters(replay: Replay, loader: LoaderTrace, settings: Settings) -> bool:
    plan = replay.plan(loader, Change.of(settings))
    return (
        NEAR_THE_TOP * replay.gain(loader, plan, True) > replay.gain(loader, {**plan, loader.name: NO_CHANGE}, True)
        or len(plan) == 1
    )


def suggest(
    replay: Replay,
    loader: LoaderTrace,
    changes: Settings,
    faster: dict[str, float] | None = None,
    rewrite: tuple[str, Change] = ("", NO_CHANGE),
    plan: dict[str, Change] | None = None,
) -> Suggestion:
    """Unless a `plan` says what else changes, partners change with it where that adds to the gain."""
    change = Change.of(changes) | speed_up(loader, faster or {}) | rewrite[1]
    together = {} if plan else _together(replay, loader, changes)
    plan = {**(plan or {name: Change.of(theirs) for name, theirs in together.items()}), loader.name: change}
    prediction = predict(replay, loader, plan)
    notes = [f"together with {words.settings(theirs)} for {name}" for name, theirs in together.items()]
    if prediction.steady_gain > 1.2 * prediction.gain and not prediction.is_of_loading_alone:
        notes.append(f"x{prediction.steady_gain:.1f} once past the warm-up")
    settings = [
        s for s in loader.tunable(prediction.settings) if changes.get(s.name) not in (None, loader.settings[s.name])
    ]
    raised = [
        s
        for s in settings
        if s.role != "workers" or changes[s.name] > max(1, loader.worker_count) or not loader.workers
    ]
    if any(s.role == "threads" for s in raised) and (free := cores_of(loader).free) >= 0.5:
        notes.append(f"{words.count(free, 'core')} free")
    if prediction.footprint.extra >= 1e7:
        notes.append(f"about {words.size(prediction.footprint.extra)} more memory")
    if any(s.role == "persistence" for s in raised) and find_cache(loader) and is_reshuffled(loader):
        notes.append("grows with more epochs, as each worker fills its own cache")
    if loader.worker_count and changes.get(loader.worker_setting) == 0 and find_cache(loader):
        notes.append("the cache then lasts from one epoch to the next")
    risk = " ".join(s.risk for s in raised if s.risk and (s.role == "workers" or changes[s.name] in s.allowed))
    speed_ups = [
        f"if the {part} code ran {'twice' if x == 2 else f'x{x:g}'} as fast" for part, x in (faster or {}).items()
    ]
    adds_workers = changes.get(loader.worker_setting, 0) > max(1, loader.worker_count)
    sharding = words.when(adds_workers and loader.may_repeat_data and not rewrite[0], "a stream that shards itself")
    label = ", ".join(filter(None, [rewrite[0], sharding, words.settings(loader.spelled(changes)), *speed_ups]))
    return Suggestion(
        label,
        changes,
        prediction,
        "; ".join(notes) or None,
        risk or None,
        faster or {},
        together,
        not (faster or rewrite[0] or any(s.needs_code for s in settings)),
    )


def _together(replay: Replay, loader: LoaderTrace, changes: Settings) -> dict[str, Settings]:
    plan = replay.plan(loader, Change.of(changes))
    for name in plan.keys() - {loader.name}:
        if replay.gain(loader, {**plan, name: NO_CHANGE}) >= NEAR_THE_TOP * replay.gain(loader, plan):
            del plan[name]
    return {name: dict(change.settings) for name, change in plan.items() if name != loader.name}


def fewer_workers(replay: Replay, loader: LoaderTrace, best: Settings) -> Suggestion | None:
    """Where that is no slower, and nothing better was said of them."""
    search, setting = Search(replay, loader), loader.tunable(loader.settings)[0]
    fewer = [n for n, gain in search.curve(setting, {}).items() if 0 < n < loader.worker_count and gain >= 0.98]
    # The workers that idle now are the ones that a deeper queue or a persistent cache would put to use.
    if (
        not fewer
        or setting.name in best
        or search.gain({**best, setting.name: fewer[0]}) < NEAR_THE_TOP * search.gain(best)
    ):
        return None
    changes = {setting.name: fewer[0]}
    prediction = predict(replay, loader, {loader.name: Change.of(changes)})
    saved = -prediction.footprint.extra
    if saved < _MEMORY_WORTH_SAVING and 2 * fewer[0] > loader.worker_count:
        return None
    note = f"the same speed, and {words.size(saved)} less memory" if saved >= 1e6 else "the same speed"
    return Suggestion(words.settings(changes), changes, prediction, note)


def if_rewritten(replay: Replay, loader: LoaderTrace, rewrite: tuple[str, Change]) -> Suggestion | None:
    """What lifting a limit would bring, with the present workers or else with enough of them."""
    search = Search(replay, loader, base=rewrite[1])
    changes = {} if search.gain({}) >= 1.5 else search.more_workers
    return suggest(replay, loader, changes, rewrite=rewrite) if search.gain(changes) >= WORTHWHILE else None


def if_faster(replay: Replay, loader: LoaderTrace, part: str) -> Suggestion | None:
    """What speeding up the code itself would bring, for causes that no setting touches."""
    if part not in named_parts(loader) or replay.gain(loader, {loader.name: speed_up(loader, {part: 2})}) < WORTHWHILE:
        return None
    return suggest(replay, loader, {}, {part: 2})

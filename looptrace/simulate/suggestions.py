"""The changes worth making to a loader, each priced by simulation."""

from dataclasses import dataclass, field

from looptrace import words
from looptrace.plugins import Settings
from looptrace.profile.loader import LoaderProfile
from looptrace.simulate.changes import NO_CHANGE, Change
from looptrace.simulate.estimates import Prediction, predict
from looptrace.simulate.search import NEAR_THE_TOP, WORTHWHILE, Search
from looptrace.simulate.simulator import Simulator, with_partners
from looptrace.simulate.speedups import named_parts, speed_up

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
    is_a_rewrite: bool = False
    """It is the remedy for the loader's cause, where no setting lifts that."""
    saves_only_memory: bool = False


def best_settings(simulator: Simulator, loader: LoaderProfile) -> list[Settings]:
    """Best first: the best of all, and then single changes. A warm-up that dwarfs the run does not hide a gain."""
    search = Search.of(simulator, loader)
    if not search.best:
        search = Search.of(simulator, loader, steady=True)
    singles = [settings for settings in search.singles if settings != search.best]
    return [settings for settings in (search.best, *singles[:3]) if settings and _matters(simulator, loader, settings)]


def _matters(simulator: Simulator, loader: LoaderProfile, settings: Settings) -> bool:
    plan = with_partners(loader, Change.of(settings))
    return (
        NEAR_THE_TOP * simulator.gain(loader, plan, True)
        > simulator.gain(loader, {**plan, loader.name: NO_CHANGE}, True)
        or len(plan) == 1
    )


def suggest(
    simulator: Simulator,
    loader: LoaderProfile,
    changes: Settings,
    faster: dict[str, float] | None = None,
    rewrite: tuple[str, Change] = ("", NO_CHANGE),
    plan: dict[str, Change] | None = None,
) -> Suggestion:
    """Unless a `plan` says what else changes, partners change with it where that adds to the gain."""
    change = Change.of(changes) | speed_up(loader, faster or {}) | rewrite[1]
    together = {} if plan else _together(simulator, loader, changes)
    plan = {**(plan or {name: Change.of(theirs) for name, theirs in together.items()}), loader.name: change}
    prediction = predict(simulator, loader, plan)
    partners = (each for each in loader.partners if each.name in together)
    notes = [f"together with {words.settings(x.model.spelled(together[x.name]))} for {x.name}" for x in partners]
    if prediction.steady_gain > 1.2 * prediction.gain and not prediction.is_of_loading_alone:
        notes.append(f"{words.times(prediction.steady_gain)} once past the warm-up")
    settings = [
        s
        for s in loader.model.tunable(prediction.settings)
        if changes.get(s.name) not in (None, loader.settings[s.name])
    ]
    raised = [
        s
        for s in settings
        if s.role != "workers" or changes[s.name] > max(1, loader.model.worker_count) or not loader.worker_processes
    ]
    if any(s.role == "threads" for s in raised) and (free := loader.cores.free) >= 0.5:
        notes.append(f"{words.count(free, 'core')} free")
    if prediction.footprint.extra >= 1e7:
        notes.append(f"about {words.size(prediction.footprint.extra)} more memory")
    if any(s.role == "persistence" for s in raised) and loader.cache and loader.is_reshuffled:
        notes.append("grows with more epochs, as each worker fills its own cache")
    if loader.model.worker_count and changes.get(loader.model.worker_setting) == 0 and loader.cache:
        notes.append("the cache then lasts from one epoch to the next")
    risk = " ".join(s.risk for s in raised if s.risk and (s.role == "workers" or changes[s.name] in s.candidates))
    speed_ups = [
        f"if the {part} code ran {'twice' if x == 2 else f'x{x:g}'} as fast" for part, x in (faster or {}).items()
    ]
    adds_workers = changes.get(loader.model.worker_setting, 0) > max(1, loader.model.worker_count)
    sharding = words.when(
        adds_workers and loader.model.may_repeat_data and not rewrite[0], "a stream that shards itself"
    )
    label = ", ".join(filter(None, [rewrite[0], sharding, words.settings(loader.model.spelled(changes)), *speed_ups]))
    return Suggestion(
        label,
        changes,
        prediction,
        "; ".join(notes) or None,
        risk or None,
        faster or {},
        together,
        not (faster or rewrite[0] or any(s.needs_code for s in raised)),
        bool(rewrite[0]),
    )


def _together(simulator: Simulator, loader: LoaderProfile, changes: Settings) -> dict[str, Settings]:
    plan = with_partners(loader, Change.of(changes))
    for name in plan.keys() - {loader.name}:
        if simulator.gain(loader, {**plan, name: NO_CHANGE}) >= NEAR_THE_TOP * simulator.gain(loader, plan):
            del plan[name]
    return {name: dict(change.settings) for name, change in plan.items() if name != loader.name}


def fewer_workers(simulator: Simulator, loader: LoaderProfile, best: Settings) -> Suggestion | None:
    """Where that is no slower, and nothing better was said of them."""
    if not loader.model.worker_count:
        return None
    search, setting = Search.of(simulator, loader), loader.model.tunable(loader.settings)[0]
    fewer = [n for n, gain in search.curve(setting, {}).items() if 0 < n < loader.model.worker_count and gain >= 0.98]
    # The workers that idle now are the ones that a deeper queue or a persistent cache would put to use.
    if (
        not fewer
        or setting.name in best
        or search.gain({**best, setting.name: fewer[0]}) < NEAR_THE_TOP * search.gain(best)
    ):
        return None
    changes = {setting.name: fewer[0]}
    prediction = predict(simulator, loader, {loader.name: Change.of(changes)})
    saved = -prediction.footprint.extra
    if saved < _MEMORY_WORTH_SAVING and 2 * fewer[0] > loader.model.worker_count:
        return None
    note = f"the same speed, and {words.size(saved)} less memory" if saved >= 1e6 else "the same speed"
    return Suggestion(words.settings(loader.model.spelled(changes)), changes, prediction, note, saves_only_memory=True)


def if_rewritten(simulator: Simulator, loader: LoaderProfile, rewrite: tuple[str, Change]) -> Suggestion | None:
    """What lifting a limit would bring, with the present workers or else with enough of them."""
    search = Search.of(simulator, loader, base=rewrite[1])
    changes = {} if search.gain({}) >= 1.5 else search.more_workers
    return suggest(simulator, loader, changes, rewrite=rewrite) if search.gain(changes) >= WORTHWHILE else None


def if_faster(simulator: Simulator, loader: LoaderProfile, part: str) -> Suggestion | None:
    """What speeding up the code itself would bring, for causes that no setting touches."""
    if (
        part not in named_parts(loader)
        or simulator.gain(loader, {loader.name: speed_up(loader, {part: 2})}) < WORTHWHILE
    ):
        return None
    return suggest(simulator, loader, {}, {part: 2})

"""What `looptrace predict` answers."""

from looptrace import plugins, words
from looptrace.errors import LooptraceError
from looptrace.plugins import Settings
from looptrace.profile.job import JobProfile
from looptrace.profile.loader import LoaderProfile
from looptrace.simulate.changes import Change
from looptrace.simulate.groups import simulators_of
from looptrace.simulate.simulator import Simulator
from looptrace.simulate.speedups import canonical, named_parts, speed_up
from looptrace.simulate.suggestions import best_settings, fewer_workers, suggest
from looptrace.summary.schema import SCHEMA_VERSION, Json, curves_json, plain, prediction_json, self_check_json

_FOR_ANY_LOADER = ("cores", "step_ms")


def predictions(job: JobProfile, changes: Settings, faster: dict[str, float], only: str | None = None) -> Json:
    """One entry a loader. The changes are made together, to every chosen loader that has those settings."""
    loaders, simulators = _chosen(job.loaders, only), simulators_of(job)
    if not (simulated := [loader for loader in loaders if loader in simulators]):
        raise LooptraceError(f"cannot predict from {loaders[0].name}: {loaders[0].why_unpredictable}.")
    settings = {name for loader in loaders for name in loader.settings}
    for name in changes.keys() - settings - set(_FOR_ANY_LOADER):
        others = words.listing(sorted(settings & plugins.known_settings().keys()), 9)
        raise LooptraceError(f"no loader in this run has {name}. There are: {others}.")
    known = list(dict.fromkeys(name for loader in simulated for name in named_parts(loader)))
    faster = {canonical(name, known): factor for name, factor in faster.items()}
    asked = {
        loader.name: (
            {name: value for name, value in changes.items() if name in loader.settings or name in _FOR_ANY_LOADER},
            {name: factor for name, factor in faster.items() if name in named_parts(loader)},
        )
        for loader in simulated
    }
    plan = {x.name: Change.of(asked[x.name][0]) | speed_up(x, asked[x.name][1]) for x in simulated if changes or faster}
    entries = [_entry(loader, simulators.get(loader), *asked.get(loader.name, ({}, {})), plan) for loader in loaders]
    return dict(plain({"schema_version": SCHEMA_VERSION, "predictions": entries}))


def _chosen(loaders: list[LoaderProfile], only: str | None) -> list[LoaderProfile]:
    if not loaders:
        raise LooptraceError(f"this run has no {plugins.known_loaders()} to predict from.")
    chosen = [loader for loader in loaders if (only or "").lower() in loader.name.lower()]
    if not chosen:
        names = words.listing(list(dict.fromkeys(loader.name for loader in loaders)))
        raise LooptraceError(f"no loader's name contains {only!r}. This run has {names}.")
    return chosen


def _entry(
    loader: LoaderProfile,
    simulator: Simulator | None,
    changes: Settings,
    faster: dict[str, float],
    plan: dict[str, Change],
) -> Json:
    """With no plan, the question is open, and the answer is the cheapest settings that reach the top."""
    about = {"loader": loader.name, "rank": loader.rank, "measured_samples_per_second": loader.rate}
    if simulator is None or simulator.why_untrusted(loader):
        unknown = dict.fromkeys(("samples_per_second", "low", "high"))
        why = simulator.why_untrusted(loader) if simulator else loader.why_unpredictable
        check = {"self_check": self_check_json(simulator, loader)} if simulator else {}
        return {**about, "settings": loader.settings, **unknown, "unavailable": why, **check}
    if not plan:
        saving = fewer_workers(simulator, loader, {})
        changes = next(iter(best_settings(simulator, loader)), saving.changes if saving else {})
    suggestion = suggest(
        simulator, loader, changes, {k: v for k, v in faster.items() if k in named_parts(loader)}, plan=plan
    )
    if device := loader.unseen_device:
        faster_loading = f"With {suggestion.label}, batches would come up to x{suggestion.prediction.gain:.1f} as fast."
        about["unavailable"] = (
            f"looptrace cannot see how busy {device} was. {words.when(suggestion.label, faster_loading)}".strip()
        )
    return {
        **about,
        "settings": suggestion.prediction.settings,
        "changes": changes,
        "faster": suggestion.faster,
        "together": suggestion.together,
        "label": suggestion.label,
        **prediction_json(suggestion.prediction),
        "extra_memory_bytes": round(suggestion.prediction.footprint.extra),
        "lacks": suggestion.prediction.footprint.obstacle,
        "risk": suggestion.risk,
        "self_check": self_check_json(simulator, loader),
        **({} if plan else {"curves": curves_json(simulator, loader)}),
    }

"""What `looptrace predict` answers."""

from looptrace import words
from looptrace.analysis.changes import Change
from looptrace.analysis.device import unseen_device
from looptrace.analysis.gaps import why_unpredictable
from looptrace.analysis.schema import SCHEMA_VERSION, Json, curves_json, plain, prediction_json, self_check_json
from looptrace.analysis.simulate import Replay, replays_of
from looptrace.analysis.speedups import canonical, named_parts, speed_up
from looptrace.analysis.suggestions import best_settings, fewer_workers, suggest
from looptrace.errors import LooptraceError
from looptrace.model import Capture
from looptrace.model.graph import Settings
from looptrace.model.libraries import FIXED, KNOWN, loader_traces
from looptrace.model.trace import LoaderTrace

_FOR_ANY_LOADER = ("cores", "step_ms")


def predictions(capture: Capture, changes: Settings, faster: dict[str, float], only: str | None = None) -> Json:
    """One entry a loader. The changes are made together, to every chosen loader that has those settings."""
    everyone = loader_traces(capture)
    loaders, replays = _chosen(everyone, only), replays_of(everyone)
    if not (replayed := [loader for loader in loaders if loader.id in replays]):
        raise LooptraceError(f"cannot predict from {loaders[0].name}: {why_unpredictable(loaders[0])}.")
    settings = {name for loader in loaders for name in loader.settings}
    for name in changes.keys() - settings - set(_FOR_ANY_LOADER):
        raise LooptraceError(
            f"no loader in this run has {name}. There are: {words.listing(sorted(settings - FIXED), 9)}."
        )
    known = list(dict.fromkeys(name for loader in replayed for name in named_parts(loader)))
    faster = {canonical(name, known): factor for name, factor in faster.items()}
    asked = {
        loader.name: (
            {name: value for name, value in changes.items() if name in loader.settings or name in _FOR_ANY_LOADER},
            {name: factor for name, factor in faster.items() if name in named_parts(loader)},
        )
        for loader in replayed
    }
    plan = {x.name: Change.of(asked[x.name][0]) | speed_up(x, asked[x.name][1]) for x in replayed if changes or faster}
    entries = [_entry(loader, replays.get(loader.id), *asked.get(loader.name, ({}, {})), plan) for loader in loaders]
    return dict(plain({"schema_version": SCHEMA_VERSION, "predictions": entries}))


def _chosen(loaders: list[LoaderTrace], only: str | None) -> list[LoaderTrace]:
    if not loaders:
        raise LooptraceError(f"this run has no {KNOWN} to predict from.")
    chosen = [loader for loader in loaders if (only or "").lower() in loader.name.lower()]
    if not chosen:
        names = words.listing(list(dict.fromkeys(loader.name for loader in loaders)))
        raise LooptraceError(f"no loader's name contains {only!r}. This run has {names}.")
    return sorted(chosen, key=lambda loader: -loader.waiting.seconds)


def _entry(
    loader: LoaderTrace, replay: Replay | None, changes: Settings, faster: dict[str, float], plan: dict[str, Change]
) -> Json:
    """With no plan, the question is open, and the answer is the cheapest settings that reach the top."""
    about = {"loader": loader.name, "rank": loader.rank, "measured_samples_per_second": loader.rate}
    if replay is None or replay.why_untrusted(loader):
        unknown = dict.fromkeys(("samples_per_second", "low", "high"))
        why = replay.why_untrusted(loader) if replay else why_unpredictable(loader)
        check = {"self_check": self_check_json(replay, loader)} if replay else {}
        return {**about, "settings": loader.settings, **unknown, "unavailable": why, **check}
    if not plan:
        saving = fewer_workers(replay, loader, {})
        changes = next(iter(best_settings(replay, loader)), saving.changes if saving else {})
    suggestion = suggest(
        replay, loader, changes, {k: v for k, v in faster.items() if k in named_parts(loader)}, plan=plan
    )
    if device := unseen_device(loader):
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
        "self_check": self_check_json(replay, loader),
        **({} if plan else {"curves": curves_json(replay, loader)}),
    }

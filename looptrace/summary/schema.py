"""The shapes that summary.json, predictions and sweeps share."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from looptrace import words
from looptrace.plugins import Setting, Settings
from looptrace.profile.loader import LoaderProfile
from looptrace.simulate.changes import Change
from looptrace.simulate.estimates import Prediction, predict
from looptrace.simulate.search import Search
from looptrace.simulate.simulator import Simulator, with_partners
from looptrace.simulate.suggestions import Suggestion

SCHEMA_VERSION = 1

Json = dict[str, Any]


def prediction_json(prediction: Prediction) -> Json:
    figures = ("samples_per_second", "low", "high", "gain", "steady_gain", "assumptions")
    memory = {"memory_bytes": round(prediction.footprint.bytes), "fits": prediction.footprint.obstacle is None}
    found = {name: getattr(prediction, name) for name in figures} | memory
    if prediction.is_of_loading_alone:
        return found | dict.fromkeys(figures[:-1]) | {"loading_gain": prediction.gain}
    return found


def curves_json(simulator: Simulator, loader: LoaderProfile, suggestions: Sequence[Suggestion] = ()) -> list[Json]:
    """Each passes through every value that is suggested. Loaders that feed the same steps are raised with it.

    Where the best suggestion changes other settings too, `advised` is the same curve with those changes made.
    """
    search = Search.of(simulator, loader)
    best = next((each.changes for each in suggestions if each.is_setting), {})

    def point(name: str, value: int, others: Settings) -> Json:
        plan = with_partners(loader, Change.of(search.changed({**others, name: value})))
        return {"value": value, **prediction_json(predict(simulator, loader, plan))}

    def curve(setting: Setting) -> Json:
        name = setting.name
        values = sorted({*search.curve(setting, {}), *(x.changes[name] for x in suggestions if name in x.changes)})
        found = {"setting": name, "current": loader.settings[name], "points": [point(name, n, {}) for n in values]}
        if others := {other: value for other, value in best.items() if other != name}:
            label = words.settings(loader.model.spelled(others))
            found["advised"] = {"label": label, "points": [point(name, n, others) for n in values]}
        return found

    widths = (each for each in loader.model.tunable(loader.settings) if each.role in ("workers", "threads"))
    return [] if loader.unseen_device else [*map(curve, widths)]


def self_check_json(simulator: Simulator, loader: LoaderProfile) -> Json:
    miss, why = simulator.miss(loader), simulator.why_untrusted(loader)
    warning = why and f"looptrace cannot predict from this run: {why}. `looptrace sweep` can measure other settings."
    return {"replayed_samples_per_second": (loader.rate or 0) * (1 + miss), "error": miss, "warning": warning}


def plain(value: Any) -> Any:
    """Nothing but JSON's own types: no NumPy scalars, and no NaN."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and not math.isfinite(value) else value

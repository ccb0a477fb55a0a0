"""The shapes that summary.json, predictions and sweeps share."""

import math
from typing import Any

import numpy as np

from looptrace.profile.loader import LoaderProfile
from looptrace.simulate.changes import Change
from looptrace.simulate.estimates import Prediction, predict
from looptrace.simulate.search import Search
from looptrace.simulate.simulator import Simulator, with_partners

SCHEMA_VERSION = 1

Json = dict[str, Any]


def prediction_json(prediction: Prediction) -> Json:
    figures = ("samples_per_second", "low", "high", "gain", "steady_gain", "assumptions")
    memory = {"memory_bytes": round(prediction.footprint.bytes), "fits": prediction.footprint.obstacle is None}
    found = {name: getattr(prediction, name) for name in figures} | memory
    if prediction.is_of_loading_alone:
        return found | dict.fromkeys(figures[:-1]) | {"loading_gain": prediction.gain}
    return found


def curves_json(simulator: Simulator, loader: LoaderProfile) -> list[Json]:
    """Loaders that feed the same steps are raised with it."""
    search = Search.of(simulator, loader)

    def point(name: str, value: int) -> Json:
        plan = with_partners(loader, Change.of(search.changed({name: value})))
        return {"value": value, **prediction_json(predict(simulator, loader, plan))}

    return [
        {
            "setting": setting.name,
            "current": loader.settings[setting.name],
            "points": [point(setting.name, value) for value in search.curve(setting, {})],
        }
        for setting in loader.model.tunable(loader.settings)
        if setting.role in ("workers", "threads") and not loader.unseen_device
    ]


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

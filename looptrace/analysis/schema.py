"""The shapes that summary.json, predictions and sweeps share."""

import math
from typing import Any

import numpy as np

from looptrace.analysis.changes import Change
from looptrace.analysis.device import unseen_device
from looptrace.analysis.estimates import Prediction, predict
from looptrace.analysis.search import Search
from looptrace.analysis.simulate import Replay
from looptrace.model.trace import LoaderTrace

SCHEMA_VERSION = 1

Json = dict[str, Any]


def prediction_json(prediction: Prediction) -> Json:
    figures = ("samples_per_second", "low", "high", "gain", "steady_gain", "assumptions")
    memory = {"memory_bytes": round(prediction.footprint.bytes), "fits": prediction.footprint.obstacle is None}
    found = {name: getattr(prediction, name) for name in figures} | memory
    if prediction.is_of_loading_alone:
        return found | dict.fromkeys(figures[:-1]) | {"loading_gain": prediction.gain}
    return found


def curves_json(replay: Replay, loader: LoaderTrace) -> list[Json]:
    """Loaders that feed the same steps are raised with it."""

    def point(name: str, value: int) -> Json:
        change = Change.of(Search(replay, loader).changed({name: value}))
        return {"value": value, **prediction_json(predict(replay, loader, replay.plan(loader, change)))}

    return [
        {
            "setting": setting.name,
            "current": loader.settings[setting.name],
            "points": [point(setting.name, value) for value in Search(replay, loader).curve(setting, {})],
        }
        for setting in loader.tunable(loader.settings)
        if setting.role in ("workers", "threads") and not unseen_device(loader)
    ]


def self_check_json(replay: Replay, loader: LoaderTrace) -> Json:
    miss, why = replay.miss(loader), replay.why_untrusted(loader)
    warning = why and f"The model misses something here: {why}. Measure other settings with `looptrace sweep`."
    return {"replayed_samples_per_second": (loader.rate or 0) * (1 + miss), "error": miss, "warning": warning}


def plain(value: Any) -> Any:
    """Nothing but JSON's own types: no NumPy scalars, and no NaN."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and not math.isfinite(value) else value

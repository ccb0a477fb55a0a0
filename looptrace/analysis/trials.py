"""A sweep's runs as a table: measured beside predicted."""

import statistics
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from looptrace import words
from looptrace.analysis.changes import Change
from looptrace.analysis.estimates import predict
from looptrace.analysis.schema import SCHEMA_VERSION, Json, plain, prediction_json
from looptrace.analysis.simulate import Replay, replays_of
from looptrace.model import read_run
from looptrace.model.graph import Settings
from looptrace.model.libraries import PLAINEST, loader_traces
from looptrace.model.trace import LoaderTrace

_NEAR_THE_BEST = 0.95


@dataclass(frozen=True)
class Trial:
    settings: Settings
    folder: Path
    loaders: list[Json]
    error: str | None


def tabulate(settings: list[Settings], warm_up: Trial, trials: list[Trial], only: str | None) -> Json:
    """A table for each loader that the settings reached. Ranks are added together."""
    names = reached([loader for trial in (warm_up, *trials) for loader in trial.loaders], settings[0], only)
    tables = [_table(name, settings, warm_up, trials, only) for name in names]
    tables = tables or [_table(None, settings, warm_up, trials, only)]
    return dict(plain({"schema_version": SCHEMA_VERSION, "loaders": tables}))


def reached(loaders: list[Json], swept: Iterable[str], only: str | None) -> list[str]:
    """The names of the loaders that have any of the swept settings."""
    named = (loader for loader in loaders if (only or "").lower() in loader["name"].lower())
    return list(dict.fromkeys(loader["name"] for loader in named if set(swept) & set(loader["settings"])))


def _table(name: str | None, settings: list[Settings], warm_up: Trial, trials: list[Trial], only: str | None) -> Json:
    def ranks(trial: Trial) -> list[Json]:
        return [loader for loader in trial.loaders if loader["name"] == name and loader["samples_per_second"]]

    sound = [trial for trial in trials if not trial.error and ranks(trial)]
    own: Settings = next((loader["settings"] for loader in ranks(warm_up)), {})
    # Predict from the script's own settings if they were swept, as a user with one run would.
    basis = min(reversed(sound), key=lambda trial: _distance(trial.settings, own), default=None)
    replayed = _replayed(basis, name) if basis else None
    rows = []
    for changes in settings:
        tried = [trial for trial in trials if trial.settings == changes]
        row: Json = {
            "settings": changes,
            "label": words.settings(changes),
            "runs": [str(trial.folder) for trial in tried],
        }
        row["error"] = next((trial.error for trial in tried if trial.error), None if tried else "not run")
        if measured := [ranks(trial) for trial in tried if trial in sound]:
            row |= _measured(measured)
        if replayed and basis:
            replay, loader = replayed
            swept = [each for each in replay.loaders if (only or "").lower() in each.name.lower()]
            plan = {each.name: Change.of({k: v for k, v in changes.items() if k in each.settings}) for each in swept}
            predicted = prediction_json(predict(replay, loader, plan))
            row["predicted"] = {
                key: predicted[key] * len(ranks(basis)) for key in ("samples_per_second", "low", "high")
            }
        rows.append(row)
    return {"name": name, "predicted_from": basis and words.settings(basis.settings), "best": _best(rows), "rows": rows}


def _distance(settings: Settings, own: Settings) -> float:
    return float(sum(abs(value - (own.get(name) or 0)) for name, value in settings.items()))


def _replayed(basis: Trial, name: str | None) -> tuple[Replay, LoaderTrace] | None:
    loaders = loader_traces(read_run(basis.folder))
    loader = next(loader for loader in loaders if loader.name == name and loader.rate)
    replay = replays_of(loaders).get(loader.id)
    return (replay, loader) if replay and not replay.why_untrusted(loader) else None


def _measured(repeats: list[list[Json]]) -> Json:
    def median(figure: Callable[[Json], float | None], over_ranks: Callable[[list[float]], float] = sum) -> float:
        return statistics.median(over_ranks([figure(loader) or 0 for loader in ranks]) for ranks in repeats)

    rates = [sum(loader["samples_per_second"] for loader in ranks) for ranks in repeats]
    return {
        "samples_per_second": statistics.median(rates),
        "low": min(rates),
        "high": max(rates),
        "steady_samples_per_second": median(lambda loader: loader["steady_samples_per_second"]),
        "start_up_seconds": median(_start_up, max),
        "disk_bytes": median(lambda loader: loader["disk_bytes"]),
        "cause": statistics.mode(ranks[0]["cause"] for ranks in repeats),
    }


def _start_up(loader: Json) -> float:
    """From asking for the first batch to having it, with any building before that."""
    before = sum(seconds for part, seconds in loader["before_the_loop"].items() if part != "start workers")
    return float(before + loader["epochs"][0]["warm_up_seconds"])


def _best(rows: list[Json]) -> str | None:
    """The cheapest setting that comes near the fastest, and never failed."""
    measured = [row for row in rows if row.get("samples_per_second") and not row["error"]]
    top = max((row["samples_per_second"] for row in measured), default=0)
    near = [row for row in measured if row["samples_per_second"] >= _NEAR_THE_BEST * top]
    return str(min(near, key=lambda row: _distance(row["settings"], PLAINEST))["label"]) if near else None

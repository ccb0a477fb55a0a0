"""A sweep's runs as a table: measured beside predicted."""

import statistics
from collections.abc import Callable, Iterable

from looptrace import plugins, words
from looptrace.experiments import fairness
from looptrace.experiments.trial import Trial
from looptrace.plugins import Settings
from looptrace.profile.loader import LoaderProfile
from looptrace.simulate.changes import Change
from looptrace.simulate.estimates import predict
from looptrace.simulate.groups import simulators_of
from looptrace.simulate.simulator import Simulator
from looptrace.summary.schema import SCHEMA_VERSION, Json, plain, prediction_json

_NEAR_THE_BEST = 0.95
_MAY_BE_DRIFT = "So the differences between these rates may come from the order of the runs, and not from the settings."


def tabulate(settings: list[Settings], originals: list[Trial], trials: list[Trial], only: str | None) -> Json:
    """A table for each loader that the settings reached. Ranks are added together.

    `originals` are the runs of the script's own settings: one before the trials and, if it got that far, one after.
    """
    names = reached([loader for trial in (*originals, *trials) for loader in trial.loaders], settings[0], only)
    tables = [_table(name, settings, originals, trials, only) for name in names]
    tables = tables or [_table(None, settings, originals, trials, only)]
    return dict(plain({"schema_version": SCHEMA_VERSION, "loaders": tables}))


def reached(loaders: list[Json], swept: Iterable[str], only: str | None) -> list[str]:
    """The names of the loaders that have any of the swept settings."""
    named = (loader for loader in loaders if (only or "").lower() in loader["name"].lower())
    return list(dict.fromkeys(loader["name"] for loader in named if set(swept) & set(loader["settings"])))


def _table(
    name: str | None, settings: list[Settings], originals: list[Trial], trials: list[Trial], only: str | None
) -> Json:
    def ranks(trial: Trial) -> list[Json]:
        return trial.ranks(name)

    def objection(trial: Trial) -> str | None:
        has = {key for run in (originals[0], *trials) for loader in ranks(run) for key in loader["settings"]}
        imposed = {key: value for key, value in trial.settings.items() if key in has}
        return fairness.objection(trial, originals[0], {name: imposed} if name else {})

    sound = [trial for trial in trials if not objection(trial) and ranks(trial)]
    own: Settings = next((loader["settings"] for loader in ranks(originals[0])), {})
    # Predict from the script's own settings if they were swept, as a user with one run would.
    basis = min(reversed(sound), key=lambda trial: _distance(trial.settings, own), default=None)
    simulated = _simulated(basis, name) if basis else None
    rows = []
    for changes in settings:
        tried = [trial for trial in trials if trial.settings == changes]
        row: Json = {
            "settings": changes,
            "label": words.settings(changes),
            "runs": [str(trial.folder) for trial in tried],
        }
        row["error"] = next(filter(None, map(objection, tried)), None if tried else "not run")
        if measured := [ranks(trial) for trial in tried if trial in sound]:
            row |= _measured(measured)
        if simulated and basis:
            simulator, loader = simulated
            swept = [each for each in simulator.simulated if (only or "").lower() in each.name.lower()]
            plan = {each.name: Change.of({k: v for k, v in changes.items() if k in each.settings}) for each in swept}
            predicted = prediction_json(predict(simulator, loader, plan))
            if predicted["gain"] is not None:
                figures = ("samples_per_second", "low", "high")
                row["predicted"] = {key: predicted[key] * len(ranks(basis)) for key in figures}
        rows.append(row)
    rates = [sum(loader["samples_per_second"] for loader in ranks(run)) for run in originals]
    best, doubt = _best_beyond_doubt(rows, originals, rates)
    if basis and (device := next((loader["unseen_device"] for loader in ranks(basis)), None)):
        unseen = f"These are only the rates of loading, since looptrace cannot see whether {device} kept up."
        doubt = f"{doubt or ''} {unseen}".strip()
    return {
        "name": name,
        "predicted_from": basis and words.settings(basis.settings),
        "best": best,
        "doubt": doubt,
        "own_samples_per_second": dict(zip(("before", "after"), rates, strict=False)),
        "rows": rows,
    }


def _best_beyond_doubt(rows: list[Json], originals: list[Trial], rates: list[float]) -> tuple[str | None, str | None]:
    """A setting is the best only if the order of the runs cannot explain it. Returns it, and any doubt in words."""
    best = _best(rows)
    if len(originals) < 2:
        return None, f"The script's own settings were not measured again after the trials. {_MAY_BE_DRIFT}"
    if fault := originals[0].error or fairness.objection(originals[1], originals[0], {}):
        is_only_the_scripts = originals[0].has_crashed and originals[1].has_crashed
        doubt = f"The script's own settings could not be measured both before and after the trials: {fault}."
    elif not (best and all(rates) and (doubt := fairness.drift_in_words(rates[1] / rates[0]) or "")):
        return best["label"] if best else None, None
    else:
        is_only_the_scripts = rates[1] > rates[0]  # The first run may have warmed a cache for all the rest.
    measured = [row for row in rows if row.get("samples_per_second")]
    repeats_agree = all(len(row["runs"]) > 1 and row["high"] <= fairness.DRIFT * row["low"] for row in measured)
    if best and is_only_the_scripts and repeats_agree:
        return best["label"], f"{doubt} But each setting's repeats agree, so the settings can still be compared."
    return None, f"{doubt} {_MAY_BE_DRIFT}"


def _distance(settings: Settings, own: Settings) -> float:
    return float(sum(abs(value - (own.get(name) or 0)) for name, value in settings.items()))


def _simulated(basis: Trial, name: str | None) -> tuple[Simulator, LoaderProfile] | None:
    loader = min((x for x in basis.job.loaders if x.name == name and x.rate), key=lambda x: x.rank, default=None)
    simulator = loader and simulators_of(basis.job).get(loader)
    return (simulator, loader) if loader and simulator and not simulator.why_untrusted(loader) else None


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


def _best(rows: list[Json]) -> Json | None:
    """The cheapest setting that comes near the fastest, and never failed."""
    measured = [row for row in rows if row.get("samples_per_second") and not row["error"]]
    top = max((row["samples_per_second"] for row in measured), default=0)
    near = [row for row in measured if row["samples_per_second"] >= _NEAR_THE_BEST * top]
    plainest = {name: True for name, setting in plugins.known_settings().items() if setting.role == "order"}
    return min(near, key=lambda row: _distance(row["settings"], plainest), default=None)

"""What `looptrace predict` answers."""

from looptrace.analysis import words
from looptrace.analysis.measurements import Measurements, measure
from looptrace.analysis.replay import stages
from looptrace.analysis.replay.advice import Advisor
from looptrace.analysis.replay.predictor import Predictor, Settings, why_unpredictable
from looptrace.analysis.summary import SCHEMA_VERSION, Json, curves_json, plain, prediction_json, self_check_json
from looptrace.errors import LooptraceError
from looptrace.model import Capture

_FOR_ANY_LOADER = ("cores", "step_ms")


def predictions(capture: Capture, changes: Settings, faster: dict[str, float], only: str | None = None) -> Json:
    """One entry a loader. Each takes those of the changes that apply to its library."""
    runs = _chosen(measure(capture), only)
    advisors = [None if why_unpredictable(run) else Advisor(Predictor(run)) for run in runs]
    if not any(advisors):
        raise LooptraceError(f"cannot predict from {runs[0].loader.name}: {why_unpredictable(runs[0])}.")
    for name in changes:
        if not any(name in _applicable(run, changes) for run in runs):
            has = words.listing(
                sorted({n for run in runs for n in run.settings} - {"batch_size", "drop_last", "pin_memory"}), 9
            )
            raise LooptraceError(f"no loader in this run has {name}. There are: {has}.")
    known = list(dict.fromkeys(stage for advisor in advisors if advisor for stage in advisor.predictor.stages))
    faster = {stages.canonical(name, known): factor for name, factor in faster.items()}
    entries = [_entry(run, advisor, changes, faster) for run, advisor in zip(runs, advisors, strict=True)]
    return dict(plain({"schema_version": SCHEMA_VERSION, "predictions": entries}))


def _chosen(runs: list[Measurements], only: str | None) -> list[Measurements]:
    if not runs:
        raise LooptraceError("this run has no DataLoader or DALI pipeline to predict from.")
    chosen = [run for run in runs if (only or "").lower() in run.loader.name.lower()]
    if not chosen:
        names = words.listing(list(dict.fromkeys(run.loader.name for run in runs)))
        raise LooptraceError(f"no loader's name contains {only!r}. This run has {names}.")
    return sorted(chosen, key=lambda run: -run.waiting.seconds)


def _applicable(run: Measurements, changes: Settings) -> Settings:
    return {name: value for name, value in changes.items() if name in run.settings or name in _FOR_ANY_LOADER}


def _entry(run: Measurements, advisor: Advisor | None, changes: Settings, faster: dict[str, float]) -> Json:
    about = {"loader": run.loader.name, "rank": run.loader.rank, "measured_samples_per_second": run.rate}
    if advisor is None:
        unknown = dict.fromkeys(("samples_per_second", "low", "high"))
        return {**about, "settings": run.settings, **unknown, "unavailable": why_unpredictable(run)}
    is_open_question = not (changes or faster)
    changes = advisor.recommendation if is_open_question else _applicable(run, changes)
    faster = {stage: factor for stage, factor in faster.items() if stage in advisor.predictor.stages}
    suggestion = advisor.suggest(changes, faster)
    return {
        **about,
        "settings": suggestion.prediction.settings,
        "changes": changes,
        "faster": faster,
        "label": suggestion.label,
        **prediction_json(suggestion.prediction),
        "extra_memory_bytes": round(suggestion.prediction.footprint.extra),
        "lacks": suggestion.prediction.footprint.obstacle,
        "risk": suggestion.risk,
        "self_check": self_check_json(advisor),
        **({"curves": curves_json(advisor)} if is_open_question else {}),
    }

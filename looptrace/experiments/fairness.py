"""Whether a trial can be set against a run of the script's own settings."""

from collections.abc import Collection, Iterator

from looptrace import plugins, words
from looptrace.experiments.same_data.verdict import compare_data
from looptrace.experiments.trial import Plan, Trial
from looptrace.plugins import Settings
from looptrace.summary.schema import Json

DRIFT = 1.15
"""Two runs of the same settings that differ by more than this did not meet the same conditions."""
_SAME_WORK = 1.05


def objection(trial: Trial, original: Trial, plan: Plan) -> str | None:
    """Why the trial's rate says nothing of these settings, if it does not."""
    return trial.error or next(_objections(trial, original, plan), None)


def changes_the_data(trial: Trial, original: Trial) -> str | None:
    new = sorted(trial.hazards - original.hazards)
    return f"it changes the data ({words.listing(new)})" if new else None


def judge_data(trial: Trial, original: Trial, names: Collection[str]) -> Json | None:
    """As `compare --same-data` would, for these loaders. None if either run has no fingerprints."""
    if not (trial.checks and original.checks):
        return None
    summaries = [
        {"loaders": [x for x in run.loaders if x["name"] in names], "flaws": [], "stopped": run.was_stopped}
        for run in (original, trial)
    ]
    return compare_data(summaries, [original.checks, trial.checks])


def _took_effect(name: str, value: object, loader: Json) -> bool:
    if _worker_count({name: value}) and loader["stages"] and not loader["threads"]:  # None was started.
        return False
    return plugins.is_in_force(name, value, loader["kind"], loader["settings"])


def _worker_count(settings: Settings) -> int:
    known = plugins.known_settings()
    return max(
        (value or 0 for name, value in settings.items() if name in known and known[name].role == "workers"), default=0
    )


def _objections(trial: Trial, original: Trial, plan: Plan) -> Iterator[str]:
    if change := changes_the_data(trial, original):
        yield change
    for name in dict.fromkeys(loader["name"] for loader in original.loaders if loader["samples"]):
        if name in plan or not trial.was_stopped or trial.ranks(name):  # A slower run may not reach validation.
            yield from _differences_in_work(trial, original, name)
    for name, settings in plan.items():
        ignored = {k: v for k, v in settings.items() if not all(_took_effect(k, v, x) for x in trial.ranks(name))}
        if ignored:
            yield f"{words.settings(ignored)} had no effect on {name}"
        copies = max([1, *(_worker_count(loader["settings"]) for loader in original.ranks(name))])
        is_counted = _whole_epoch(trial, name) and _whole_epoch(original, name)
        may_repeat = not is_counted and any(loader["may_repeat_data"] for loader in trial.ranks(name))
        if may_repeat and _worker_count(settings) > copies:
            yield f"nothing shows that {name} shards itself, so each worker may have yielded all of it"


def _differences_in_work(trial: Trial, original: Trial, name: str) -> Iterator[str]:
    """A run that was stopped would have gone on, so its count is only a lower bound."""
    ours, theirs = (sum(loader["samples"] for loader in run.ranks(name)) for run in (trial, original))
    is_short = not ours or (not trial.was_stopped and _SAME_WORK * ours < theirs)
    if is_short or (not original.was_stopped and ours > _SAME_WORK * theirs):
        yield f"it did other work: {name} delivered {ours:,} samples, against {theirs:,} with the script's own settings"
    ours, theirs = (_whole_epoch(run, name) for run in (trial, original))
    if ours and theirs and max(ours, theirs) > _SAME_WORK * min(ours, theirs):
        yield f"it did other work: an epoch of {name} had {ours:,} samples, against {theirs:,}"


def _whole_epoch(trial: Trial, name: str) -> int:
    return max((x["samples"] for loader in trial.ranks(name) for x in loader["epochs"] if x["exhausted"]), default=0)


def drift_in_words(ratio: float) -> str | None:
    """`ratio` is the rate of the script's own settings after the trials, over their rate before."""
    if ratio > DRIFT:
        return (
            f"The script's own settings ran {ratio:.2f}x as fast the second time, as when the first run fills a cache."
        )
    if ratio < 1 / DRIFT:
        return f"The script's own settings ran {ratio:.2f}x as fast the second time: the machine or the job has slowed."
    return None

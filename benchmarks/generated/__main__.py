"""Judges looptrace's advice on programs drawn from seeds, against untraced reruns of them.

    python benchmarks/generated 1000-1039

Each program is traced once. Every change in a grid is then measured, and the program's own settings, the best change
and the first advice three times each. Run it on two otherwise idle cores. With --tune, it is
`looptrace tune` that is judged against the same grid.
"""

import argparse
import json
import math
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import psutil
from recipes import Settings, changes_to_try, draw

TRAIN = Path(__file__).with_name("train.py")
REPEATS = 3

Trial = dict[str, Settings]


class Score(NamedTuple):
    shortfall: float
    """Of the first advice, from the best change."""
    gain: float
    errors: list[float]
    held: list[bool]
    withheld: int
    noise: float
    """Between two runs with the program's own settings."""


def python(*words: object) -> str:
    done = subprocess.run([sys.executable, *map(str, words)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


class Reruns:
    """A seed's measurements, kept in a file so that a changed model can be judged on them again."""

    def __init__(self, seed: int, path: Path) -> None:
        self._seed, self._path = seed, path
        self._results: dict[str, list[dict[str, float]]] = json.loads(path.read_text()) if path.exists() else {}

    def measure(self, trials: list[Trial], repeats: int) -> None:
        keys = dict.fromkeys(map(self._key, trials))
        if due := [key for done in range(repeats) for key in keys if len(self._results.get(key, ())) <= done]:
            for key, result in zip(due, json.loads(python(TRAIN, self._seed, f"[{','.join(due)}]")), strict=True):
                self._results.setdefault(key, []).append(result)
            self._path.write_text(json.dumps(self._results))

    def median(self, trial: Trial, figure: str = "seconds") -> float:
        return statistics.median(result[figure] for result in self._results[self._key(trial)])

    def noise(self) -> float:
        first, second, *_ = self._results[self._key({})]
        return abs(first["rate"] / second["rate"] - 1)

    @staticmethod
    def _key(trial: Trial) -> str:
        return json.dumps({name: changes for name, changes in trial.items() if changes}, sort_keys=True)


def title(name: str) -> str:
    return name.partition(" (")[0].replace("DALI pipeline", "Training")


def first_advice(summary: dict[str, Any]) -> Trial:
    """The change of settings that the report leads with. Empty if it advises none."""
    advice = summary["job"]["advice"]
    return {title(name): changes for name, changes in (advice["settings"] if advice else {}).items()}


def predict(run: Path, changes: list[Settings]) -> list[dict[str, Any]]:
    """Of the first rank's training loader. In this process, since starting `looptrace predict` takes a second."""
    from looptrace.reduce.run import profile_run
    from looptrace.summary.predictions import predictions

    job = profile_run(run).job
    replies = (predictions(job, change, {})["predictions"] for change in changes)
    return [next(p for p in reply if (title(p["loader"]), p["rank"]) == ("Training", 0)) for reply in replies]


def judge(seed: int, folder: Path, is_verbose: bool) -> Score:
    recipe, reruns, run = draw(seed), Reruns(seed, folder / f"{seed}.json"), folder / f"run-{seed}"
    python("-m", "looptrace", *(("report", run) if run.exists() else ("run", "-o", run, TRAIN, seed)))
    summary = json.loads((run / "summary.json").read_text())
    changes, advice = changes_to_try(recipe), first_advice(summary)
    trials = [dict.fromkeys(recipe.loaders, change) for change in changes]
    reruns.measure([{}, *trials], 1)
    best = min([{}, *trials], key=reruns.median)
    reruns.measure([{}, best, advice], REPEATS)
    own, advised = reruns.median({}), reruns.median(advice)
    least = min(own, advised, reruns.median(best))
    errors, held = [], []
    # A program with no workers passes no other setting, so its trace cannot show those that its trials add.
    unseen = {} if recipe.loaders["Training"].settings.get("num_workers", 1) else recipe.loaders["Training"].settings
    predictions = predict(run, [unseen | change for change in changes])
    for change, trial, prediction in zip(changes, trials, predictions, strict=True):
        if predicted := prediction["samples_per_second"]:
            rate = reruns.median(trial, "rate")
            errors.append(abs(predicted / rate - 1))
            held.append(prediction["low"] <= rate <= prediction["high"])
            if is_verbose:
                print(
                    f"      {change!s:52} predicted {predicted:6.0f}, measured {rate:6.0f} {predicted / rate - 1:+5.0%}"
                )
    causes = " ".join(dict.fromkeys(loader["cause"] for loader in summary["loaders"]))
    error = f"{statistics.median(errors):.0%}" if errors else "withheld"
    print(
        f"{seed:5} advice x{own / advised:.2f}, best x{own / least:.2f}, error {error}; {causes}; {advice}", flush=True
    )
    return Score(1 - least / advised, own / advised, errors, held, len(changes) - len(errors), reruns.noise())


class Tuning(NamedTuple):
    shortfall: float
    runs: int
    sweep_runs: int
    """Of a sweep that tries each change of the grid once, after its warm-up."""


def judge_tuning(seed: int, folder: Path) -> Tuning:
    recipe, reruns, runs = draw(seed), Reruns(seed, folder / f"{seed}.json"), folder / f"tune-{seed}"
    shutil.rmtree(runs, ignore_errors=True)
    result = json.loads(python("-m", "looptrace", "tune", "--json", "-o", runs, TRAIN, seed))
    chosen = {title(name): changes for name, changes in result["settings"].items()}
    trials = [{}, *(dict.fromkeys(recipe.loaders, change) for change in changes_to_try(recipe))]
    reruns.measure(trials, 1)
    best = min(trials, key=reruns.median)
    reruns.measure([{}, best, chosen], REPEATS)
    own, tuned, least = map(reruns.median, ({}, chosen, best))
    said = f"said x{result['gain'] or math.nan:.2f} in {len(result['runs'])} runs"
    print(f"{seed:5} tuned x{own / tuned:.2f} ({said}), best x{own / least:.2f}; {chosen}; best {best}", flush=True)
    return Tuning(1 - least / tuned, len(result["runs"]), len(trials) + 1)


def report_tuning(results: list[Tuning]) -> None:
    shortfalls, runs, sweep_runs = zip(*results, strict=True)
    near = sum(shortfall <= 0.05 for shortfall in shortfalls)
    print(f"Within 5% of the best for {near} of {len(results)} programs; at worst {max(shortfalls):.0%} short.")
    print(
        f"Runs: {statistics.mean(runs):.1f} on average, {max(runs)} at most; sweep: {statistics.mean(sweep_runs):.1f}."
    )


def report(scores: list[Score]) -> None:
    errors = sorted(error for score in scores for error in score.errors) or [math.nan]
    near, harmed = sum(score.shortfall <= 0.1 for score in scores), sum(score.gain < 0.95 for score in scores)
    print(f"The first advice was within 10% of the best change for {near} of {len(scores)} programs.")
    print(f"It cost more than 5% for {harmed}; its worst result was x{min(score.gain for score in scores):.2f}.")
    print(
        f"{len(errors)} predictions: median error {statistics.median(errors):.1%}, p90 "
        f"{errors[len(errors) * 9 // 10]:.1%}, worst {errors[-1]:.1%}; {sum(s.withheld for s in scores)} withheld. "
        f"The range held {sum(sum(score.held) for score in scores)}."
    )
    print(f"Two runs of one program differed by {statistics.median(score.noise for score in scores):.1%} (median).")


def seeds(text: str) -> range:
    first, _, last = text.partition("-")
    return range(int(first), int(last or first) + 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("seeds", nargs="+", type=seeds, help="a seed, or FIRST-LAST")
    parser.add_argument("--keep", type=Path, help="a folder for the runs and measurements, which are used again")
    parser.add_argument("--verbose", action="store_true", help="print every prediction")
    parser.add_argument("--tune", action="store_true", help="judge `looptrace tune`")
    arguments = parser.parse_args()
    before = psutil.cpu_times()
    with tempfile.TemporaryDirectory() as scratch:
        (folder := arguments.keep or Path(scratch)).mkdir(exist_ok=True)
        chosen = [seed for some in arguments.seeds for seed in some]
        if arguments.tune:
            report_tuning([judge_tuning(seed, folder) for seed in chosen])
        else:
            report([judge(seed, folder, arguments.verbose) for seed in chosen])
    after = psutil.cpu_times()
    print(f"A hypervisor took {(after.steal - before.steal) / (sum(after) - sum(before)):.1%} of the cores.")


if __name__ == "__main__":
    main()

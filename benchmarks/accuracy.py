"""How often looptrace names the planted cause, and how close its predictions come to untraced reruns.

    accuracy.py causes  [PROGRAM...]
    accuracy.py predict [PROGRAM...]

Run it on two otherwise idle cores.
"""

import argparse
import importlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from programs.registry import PROGRAMS

HAZARDS = {"cache-lost", "duplicate-samples", "duplicate-rng", "stale-worker-state", "memory-growth"}
LOOPTRACE = ("-m", "looptrace")

Json = dict[str, Any]


def python(*words: object) -> str:
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parent)}
    done = subprocess.run([sys.executable, *map(str, words)], env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def job(name: str, changes: list[Json]) -> tuple[str, ...]:
    return "-m", "programs", PROGRAMS[name].job.__module__, name, json.dumps(changes)


def trace(name: str, folder: Path) -> Json:
    python(*LOOPTRACE, "run", "-o", folder, *job(name, [{}]))
    [loader] = json.loads((folder / "summary.json").read_text())["loaders"]
    return loader


def predict(folder: Path, changes: Json) -> Json:
    words = (f"--set={name}={value}" for name, value in changes.items())
    return json.loads(python(*LOOPTRACE, "predict", folder, *words, "--json"))["predictions"][0]


def rerun(name: str, changes: list[Json], repeats: int) -> list[float]:
    rates = json.loads(python(*job(name, changes * repeats)))
    return [statistics.median(rates[number :: len(changes)]) for number in range(len(changes))]


def score_causes(names: list[str], runs: Path, repeats: int) -> None:
    right = 0
    for name in names:
        program, loader = PROGRAMS[name], trace(name, runs / name)
        hazards = HAZARDS & {finding["id"] for finding in loader["findings"]}
        is_right = program.cause in (None, loader["cause"]) and hazards == set(program.hazards)
        right += is_right
        print(f"{'ok   ' if is_right else 'WRONG'} {name:24}{loader['cause']} {' '.join(hazards)}", flush=True)
    print(f"{right} of {len(names)} programs diagnosed right")


def score_predictions(names: list[str], runs: Path, repeats: int) -> None:
    errors, held, shortfalls = [], [], []
    for name in (name for name in names if PROGRAMS[name].sweep):
        program, folder = PROGRAMS[name], runs / name
        trace(name, folder)
        changes = [{s: v} for s, values in program.sweep.items() for v in values if v != program.settings.get(s)]
        advised = predict(folder, {})["changes"]
        *rates, own_rate, advised_rate = rerun(name, [*changes, {}, advised], repeats)
        for change, rate in zip(changes, rates, strict=True):
            prediction = predict(folder, change)
            errors.append(abs(prediction["samples_per_second"] / rate - 1))
            held.append(prediction["low"] <= rate <= prediction["high"])
            figures = "{samples_per_second:6.0f} ({low:.0f} to {high:.0f})".format(**prediction)
            verdict = f"{errors[-1]:6.1%}{'' if held[-1] else ' outside'}"
            print(f"{name:24}{change!s:30}{figures:24} measured {rate:6.0f} {verdict}")
        shortfalls.append(1 - advised_rate / max(*rates, own_rate, advised_rate))
        print(f"{name:24}recommended {advised}: {advised_rate:.0f}, {shortfalls[-1]:.1%} short of the best", flush=True)
    p90 = statistics.quantiles(errors, n=10, method="inclusive")[-1] if len(errors) > 1 else errors[0]
    print(
        f"{len(errors)} predictions: median error {statistics.median(errors):.1%}, p90 {p90:.1%}, max {max(errors):.1%}"
    )
    print(f"the range held the measured rate {sum(held)} times ({statistics.mean(held):.0%})")
    print(
        f"the recommendation was within 10% of the sweep's best for {sum(short <= 0.1 for short in shortfalls)} of "
        f"{len(shortfalls)} programs; median shortfall {statistics.median(shortfalls):.1%}, worst {max(shortfalls):.1%}"
    )


def main() -> None:
    modes = {"causes": score_causes, "predict": score_predictions}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("mode", choices=modes)
    parser.add_argument("names", nargs="*", metavar="PROGRAM")
    parser.add_argument("--repeats", type=int, default=3, help="reruns of each setting, of which the median counts")
    parser.add_argument("--keep", type=Path, help="a folder to keep the traced runs in")
    arguments = parser.parse_intermixed_args()
    if len(os.sched_getaffinity(0)) != 2 or os.cpu_count() != 2:
        sys.exit("the planted causes hold on a machine with exactly two cores")
    for module in ("programs.dataloaders", "programs.pipelines"):
        importlib.import_module(module)
    with tempfile.TemporaryDirectory() as scratch:
        modes[arguments.mode](arguments.names or list(PROGRAMS), arguments.keep or Path(scratch), arguments.repeats)


if __name__ == "__main__":
    main()

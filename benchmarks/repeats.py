"""Traces unchanged jobs again and again, with and without --check-data.

It shows how long the check takes, whether it changes a job's rate, and how often `compare` takes noise for a change.
"""

import argparse
import itertools
import statistics
import subprocess
import sys
from pathlib import Path

from looptrace.experiments.comparison import compare_runs
from looptrace.profile.job import CHECKING
from looptrace.reduce.run import profile_run
from looptrace.summary.job import summarize

EXAMPLES = Path(__file__).parents[1] / "examples"
JOBS = {
    "no workers": [EXAMPLES / "resized_jpegs.py"],
    "two workers": ["--set", "num_workers=2", EXAMPLES / "resized_jpegs.py"],
    "augmented, stopped": ["--stop-after", "12batches", EXAMPLES / "dataloader_jpegs.py"],
}
REPEATS = 6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, default=Path("looptrace-runs/repeats"))
    parser.add_argument("--judge", action="store_true", help="only compare the runs that are already there")
    options = parser.parse_args()
    for number, (name, job) in itertools.product(range(0 if options.judge else REPEATS), JOBS.items()):
        flags = ["--no-report", *["--check-data"] * (number % 2), "-o", options.output / f"{name}-{number}"]
        subprocess.run([sys.executable, "-m", "looptrace", "run", *flags, *job], check=True, capture_output=True)
    print("| Job | The check took | Samples/s without it | With it | Usual range | Pairs called a change |")
    print("|---|--:|--:|--:|--:|--:|")
    for name in JOBS:
        runs = [summarize(profile_run(options.output / f"{name}-{number}").job) for number in range(REPEATS)]
        took = statistics.median(run["job"]["parts"][CHECKING] for run in runs[1::2])
        rates = [", ".join(f"{run['loaders'][0]['samples_per_second']:,.0f}" for run in runs[odd::2]) for odd in (0, 1)]
        speeds = [compare_runs(a, b)["speed"] for a, b in itertools.combinations(runs, 2)]
        margin = statistics.median(speed["high"] / speed["ratio"] - 1 for speed in speeds)
        changes = f"{sum(speed['result'] != 'same' for speed in speeds)} of {len(speeds)}"
        print(f"| {name} | {took:.1f} s | {rates[0]} | {rates[1]} | {margin:.0%} | {changes} |")


if __name__ == "__main__":
    main()

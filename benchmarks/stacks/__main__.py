"""Measures how near the shares from sampled stacks come to the truth, and what sampling costs."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from looptrace.read import read_run

JOB = Path(__file__).with_name("timed_lines.py")
MARKS = ("one C call", "short calls", "blocked", "a generator")
LINES = [next(n for n, text in enumerate(JOB.read_text().splitlines(), 1) if text.endswith(mark)) for mark in MARKS]


def measure(options: argparse.Namespace) -> tuple[np.ndarray, int, float, float, float]:
    """Each line's error in points, the stacks on those lines, the share unread, CPU time and wall time."""
    with tempfile.TemporaryDirectory() as folder:
        job = [options.python, JOB, *map(str, (options.seconds, options.workers, options.scale))]
        command = [sys.executable, "-m", "looptrace", "run", "-o", f"{folder}/run", "--", *job]
        said = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
        capture = read_run(Path(folder, "run"))
    frames = capture.frames.filter(
        pl.col("file") == str(JOB), pl.col("function") == "sample", pl.col("line").is_in(LINES)
    )
    stacks = capture.stacks.join(frames, on="stack")
    seen, truth = np.array([stacks.filter(line=line)["weight"].sum() for line in LINES]), np.array(said["totals"])
    unread = capture.stacks.filter(stack=0).height / capture.stacks.height
    return 100 * (seen / seen.sum() - truth / truth.sum()), stacks.height, unread, said["cpu"], said["seconds"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=10, help="of loading, in each run")
    parser.add_argument("--workers", type=int, default=2, help="-1 for a script with no loader")
    parser.add_argument("--scale", type=float, default=1, help="at 1, each line takes about 2 ms")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--python", default=sys.executable, help="that runs the job")
    options = parser.parse_args()
    errors, stacks, unread, cpu, seconds = map(
        np.array, zip(*(measure(options) for _ in range(options.runs)), strict=True)
    )
    bias = ", ".join(f"{mark} {error:+.1f}" for mark, error in zip(MARKS, errors.mean(axis=0), strict=True))
    print(f"{stacks.mean():,.0f} stacks a run on the timed lines; {unread.mean():.1%} of all stacks were unread")
    print(f"error of a share, in points: median {np.median(abs(errors)):.1f}, worst {abs(errors).max():.1f}")
    print(f"mean error: {bias}")
    print(f"the sampler's CPU time: {cpu.mean():.2f} s in {seconds.mean():.1f} s")


main()

"""Sends SIGKILL to workers and main processes at seeded random moments, and counts the finished samples lost.

A sample is finished once the dataset's own log says that it returned. The trace must have it, with its process
and its end. Only the last thing that a process did may lack its end, since the kill can come between the return
and the clock reading. The trace must also have every batch that reached the loop, and finish no sample that the
log does not.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path

import polars as pl
import victims
from victims import BEGAN, DELIVERED, KILLED, RETURNED, Trial

import looptrace

COLUMNS = ("kills", "samples checked", "cut short", "lost", "invented", "batches checked", "batches lost")
FAULTS = ("lost", "invented", "batches lost")


def check(trial: Trial, samples: pl.DataFrame, deliveries: pl.DataFrame) -> Counter[str]:
    entries = trial.entries()
    done = {what: {(pid, n) for did, pid, n in entries if did == what} for what in (RETURNED, DELIVERED, KILLED)}
    last_begun = set({pid: number for what, pid, number in entries if what == BEGAN}.items())
    own = samples.filter(pl.col("pid").is_in(list({pid for _, pid, _ in entries})))
    finished, unfinished = (
        set(own.filter(pl.col("end").is_not_null(), unfinished=state).select("pid", "index").rows())
        for state in (False, True)
    )
    return Counter(
        {
            "kills": len(done[KILLED]),
            "samples checked": len(done[RETURNED]),
            "cut short": len(unfinished),
            "lost": len(done[RETURNED] - finished - (unfinished & last_begun)),
            "invented": len(finished - done[RETURNED]),
            "batches checked": len(done[DELIVERED]),
            "batches lost": len(done[DELIVERED] - set(deliveries.select("pid", "batch").rows())),
        }
    )


def kill_and_check(first_seed: int, count: int, flags: list[str]) -> dict[Trial, Counter[str]]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        job = [victims.__file__, name, str(first_seed), str(count)]
        done = subprocess.run(
            [sys.executable, "-m", "looptrace", "run", "-o", folder / "run", *flags, *job],
            env={**os.environ, "TMPDIR": name},  # for what killed processes leave there
            capture_output=True,
            text=True,
        )
        if done.returncode or not (folder / "run" / "trace.json").exists():
            sys.exit(done.stderr)
        run = looptrace.load(folder / "run")
        if notes := json.loads((folder / "run" / "summary.json").read_bytes())["notes"]:
            print(*notes, sep="\n")
        deliveries = run.spans.filter(kind="wait", outcome="done")
        trials = (Trial(seed, folder) for seed in range(first_seed, first_seed + count))
        return {trial: check(trial, run.samples, deliveries) for trial in trials}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=200, help="how many kills")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--no-native", action="store_true", help="record with Python alone")
    options = parser.parse_args()
    began = time.monotonic()
    results = kill_and_check(options.first_seed, options.count, ["--no-native"] * options.no_native)
    rows: dict[str, Counter[str]] = defaultdict(Counter)
    for trial in sorted(results, key=lambda trial: trial.kind):
        rows[", ".join(trial.kind)] += results[trial]
    rows["all"] = sum(results.values(), Counter())
    print(" " * 32, *COLUMNS, sep="  ")
    for label, counts in rows.items():
        print(f"{label:32}", *(f"{counts[column]:>{len(column)},}" for column in COLUMNS), sep="  ")
    print(f"It took {time.monotonic() - began:.0f} s.")
    if failed := [trial.seed for trial, counts in results.items() if any(counts[fault] for fault in FAULTS)]:
        sys.exit(f"These seeds failed: {failed}")


if __name__ == "__main__":
    main()

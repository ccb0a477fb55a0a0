"""Does each remedy's advice appear on the right line of a real program, and does following it help?"""

import argparse
import contextlib
import io
import linecache
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import libraries  # noqa: F401  It adds its cases.
from cases import CASES, SAMPLES, Batched, Case, Load, counted
from torch.utils.data import DataLoader, Dataset

import looptrace
from looptrace.reduce.remedies import REMEDIES

TRACED_S, TIMED_S, ROUNDS = 1.5, 0.2, 3
LEAST_GAIN = 1.2
NAMES = {remedy.advice: remedy.name for remedy in REMEDIES}


class Samples(Dataset):
    def __init__(self, load: Load | Batched) -> None:
        self.load = load

    def __len__(self) -> int:
        return SAMPLES

    def __getitems__(self, indices: list[int]) -> list[Any]:
        if isinstance(self.load, Batched):
            return list(self.load.pool.map(self.load.load, indices))
        return list(map(self.load, indices))


def rate(load: Load | Batched, seconds: float) -> float:
    """Samples a second, with no step. Unless the case brings a loader of its own, there are no workers."""
    is_a_loader = isinstance(load, DataLoader)
    loader = load if is_a_loader else DataLoader(Samples(load), batch_size=8, shuffle=True, collate_fn=counted)
    began, count = time.perf_counter(), 0
    while True:
        for size, _ in loader:
            count += size
            if (spent := time.perf_counter() - began) > seconds:
                return count / spent


def first_hotspot(load: Load, folder: Path) -> dict[str, Any]:
    with contextlib.redirect_stderr(io.StringIO()), looptrace.trace(folder) as run:
        rate(load, TRACED_S)
    return next(iter(run.summary["loaders"][0]["hotspots"]), {"file": "", "line": 0, "source": None, "advice": None})


def tried(case: Case) -> bool:
    with tempfile.TemporaryDirectory() as folder, case.prepare(Path(folder)) as (load, fixed):
        hotspot = first_hotspot(load, Path(folder, "run"))
        rates = [(rate(load, TIMED_S), rate(fixed, TIMED_S)) for _ in range(ROUNDS if fixed is not None else 0)]
    faults, figures = [], "| | | "
    is_marked = linecache.getline(hotspot["file"], hotspot["line"]).endswith("# costly\n")
    if not (case.runs_in in hotspot["file"] if case.runs_in else is_marked):
        faults.append(f"named `{hotspot['source']}`")
    if (given := NAMES.get(hotspot["advice"])) != case.remedy:
        faults.append(f"advised {given}")
    if rates:
        before, after = map(statistics.median, zip(*rates, strict=True))
        price = f"x{gain:.1f}" if (gain := hotspot.get("advice_gain")) else ""
        figures = f"{before:,.0f} | {after:,.0f} | x{after / before:.1f} | {price} "
        if after / before < LEAST_GAIN:
            faults.append("did not help")
    print(f"| {case.remedy or 'none'} | {case.about} | {figures}| {'; '.join(faults) or 'yes'} |", flush=True)
    return not faults


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"by default all of: {', '.join(CASES)}")
    names = parser.parse_args().cases or list(CASES)
    if unknown := set(names) - set(CASES):
        parser.error(f"no such case: {', '.join(sorted(unknown))}")
    if untried := set(NAMES.values()) - {case.remedy for case in CASES.values()}:
        parser.error(f"no case tries: {', '.join(sorted(untried))}")
    print("| Entry | Program | Samples/s | With the remedy | Gain | Priced at | Right line and advice |")
    print("|---|---|--:|--:|--:|--:|---|")
    return int(sum(not tried(CASES[name]) for name in names) > 0)


if __name__ == "__main__":
    sys.exit(main())

"""Attaches to each program, traces it in a run of its own, and compares what the two say of its costliest loader."""

import json
import statistics
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from processes import looptrace, started

from looptrace.read import read_run

sys.path.append(str(Path(__file__).parents[1] / "real"))
import catalogue
import running

ENDLESS = Path(__file__).with_name("endless.py")
DATA = Path.home() / ".cache" / "looptrace-benchmarks"
_SETTLING_S = 1.0


class Verdict(NamedTuple):
    cause: str
    wait: float
    rate: float
    line: str | None
    """The costliest in loading."""


def jobs(names: list[str]) -> Iterator[tuple[str, list[object]]]:
    known = {name: program for name, program in catalogue.programs().items() if not program.is_held_out}
    for name in names:
        first, _, last = name.partition("-")
        if first.isdecimal():
            yield from ((str(seed), [seed]) for seed in range(int(first), int(last or first) + 1))
        else:
            chosen = known.values() if name == "real" else [known[name]]
            yield from ((each.name, [each.path, running.data_for(each, DATA)]) for each in chosen)


def verdicts(run: Path) -> dict[tuple[str, int], Verdict]:
    """By title and rank, the longest wait first."""

    def verdict(loader: dict[str, Any]) -> Verdict:
        lines = (each["place"] for each in loader["hotspots"] if each["stage"] in ("sample", "collate"))
        return Verdict(loader["cause"], loader["wait_fraction"], loader["samples_per_second"], next(lines, None))

    loaders = json.loads((run / "summary.json").read_bytes())["loaders"]
    return {(each["name"].partition(" (")[0], each["rank"]): verdict(each) for each in loaders}


def both(name: str, arguments: list[object], seconds: float, folder: Path) -> tuple[Verdict, Verdict | None]:
    traced, attached = folder / f"{name}-traced", folder / f"{name}-attached"
    if attached.exists():
        looptrace("report", attached)
    else:
        with started(ENDLESS, *arguments, STEPS=str(folder / f"{name}-steps")) as job:
            time.sleep(_SETTLING_S)
            looptrace("attach", job.pid, "--for", seconds, "-o", attached)
    looptrace(
        *(
            ["report", traced]
            if traced.exists()
            else ["run", "--stop-after", f"{seconds}s", "-o", traced, ENDLESS, *arguments]
        )
    )
    loader, truth = next(iter(verdicts(traced).items()))
    return truth, verdicts(attached).get(loader)


def miscount(name: str, folder: Path) -> float:
    """By how much the batches that `attach` counted differ from the steps that the job logged in the same time.

    Two runs differ by the machine's drift as well, which this leaves out.
    """
    capture = read_run(folder / f"{name}-attached")
    loaders = [each for each in capture.loaders if not each.name.startswith(("Validation", "Unlabelled"))]
    epochs = capture.epochs.filter(loader=loaders[0].id) if loaders else capture.epochs.clear()
    if epochs.is_empty():
        return -1.0
    pid, first, last = capture.processes[loaders[0].process].pid, epochs["start"].min(), epochs["end"].max()
    steps = (map(int, line.split()) for line in (folder / f"{name}-steps").read_text().splitlines())
    return epochs["batches"].sum() / sum(own == pid and first <= at - capture.origin < last for own, at in steps) - 1


def judge(names: list[str], seconds: float, folder: Path) -> None:
    print("| Program | Cause | Wait | Rate | Batches, against its log | First line |\n|---|---|---|---|---|---|")
    pairs, miscounts = [], []
    for name, arguments in jobs(names):
        truth, seen = both(name, arguments, seconds, folder)
        pairs.append((truth, seen := seen or Verdict("not seen", float("inf"), 0, "not seen")))
        cause, line = (
            a if a == b else f"{a}, but {b}" for a, b in ((truth.cause, seen.cause), (truth.line, seen.line))
        )
        wait, rate = (
            f"{truth.wait:.0%} {100 * (seen.wait - truth.wait):+.1f}",
            f"{truth.rate:,.0f} {seen.rate / truth.rate - 1:+.1%}",
        )
        miscounts.append(miscount(name, folder))
        print(f"| {name} | {cause} | {wait} | {rate} | {miscounts[-1]:+.1%} | {line} |", flush=True)
    waits = [abs(seen.wait - truth.wait) for truth, seen in pairs]
    rates = [abs(seen.rate / truth.rate - 1) for truth, seen in pairs]
    print(f"\nOf {len(pairs)} programs, the cause is the same for {sum(a.cause == b.cause for a, b in pairs)},")
    print(f"and the first line for {sum(a.line == b.line for a, b in pairs)}.")
    for what, errors in (("wait", waits), ("rate", rates), ("count of batches", list(map(abs, miscounts)))):
        near = sum(error <= 0.05 for error in errors)
        usual = statistics.median(errors)
        print(f"The {what} is within 5% for {near}: by {usual:.1%} at the median, and {max(errors):.1%} at worst.")

"""Does `compare --same-data` pass every harmless edit, and none of the harmful ones?

Each program is traced as it is and with each of its edits. The runs are kept, and `--judge` compares them again.
"""

import argparse
import json
import shutil
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import images  # noqa: F401  These add their programs.
import libraries  # noqa: F401
import storage  # noqa: F401
import streams  # noqa: F401
from catalogue import ORIGINAL, PROGRAMS, Edit, Program

from looptrace.experiments.same_data.records import read_checks
from looptrace.experiments.same_data.verdict import compare_data
from looptrace.reduce.remedies import REMEDIES

MOST_UNKNOWN = 0.1
LOOPTRACE = [sys.executable, "-m", "looptrace"]


def record(program: Program, folder: Path) -> None:
    shutil.rmtree(folder / "data", ignore_errors=True)
    (folder / "data").mkdir(parents=True)
    job = [Path(__file__).with_name("job.py"), program.prepare.__module__, program.name, (folder / "data").resolve()]
    command = [*LOOPTRACE, "run", "--check-data", "--no-stacks", "-o", folder / "run", *job]
    if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
        sys.exit(f"{program.name} failed:\n{done.stderr[-4000:]}")


def judged(program: Program, folder: Path) -> Iterator[tuple[Edit, dict[str, Any]]]:
    """Each edit's process stands for a run of its own."""
    summary, checks = json.loads((folder / "run" / "summary.json").read_bytes()), read_checks(folder / "run")
    pids = json.loads((folder / "data" / "pids.json").read_bytes())

    def run_of(edit: str) -> dict[str, Any]:
        return summary | {"loaders": [x for x in summary["loaders"] if x["key"].split("-")[-2] == str(pids[edit])]}

    for edit in program.edits:
        yield edit, compare_data([run_of(ORIGINAL), run_of(edit.name)], [checks, checks])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", nargs="*", help=f"by default all of: {', '.join(PROGRAMS)}")
    parser.add_argument("-o", "--output", type=Path, default=Path("looptrace-runs/same-data"))
    parser.add_argument("--judge", action="store_true", help="only compare the runs that are already there")
    options = parser.parse_args()
    if unknown := set(options.programs) - set(PROGRAMS):
        parser.error(f"no such program: {', '.join(sorted(unknown))}")
    print("| Program | Edit | It is | Result | Why |\n|---|---|---|---|---|")
    harmless, harmful = Counter[str](), Counter[str]()
    for program in map(PROGRAMS.__getitem__, options.programs or PROGRAMS):
        if not options.judge:
            record(program, options.output / program.name)
        for edit, data in judged(program, options.output / program.name):
            (harmful if edit.is_harmful else harmless)[result := data["result"]] += 1
            is_wrong = data["is_same"] if edit.is_harmful else result == "different"
            kind, why = (
                "harmful" if edit.is_harmful else "harmless",
                (data["reason"] or "").removeprefix(f"in {data['loaders'][0]['name']}, "),
            )
            print(f"| {program.name} | {edit.name} | {kind} | {result}{' (WRONG)' * is_wrong} | {why} |", flush=True)
    print(f"\nHarmless: {dict(harmless)}\nHarmful: {dict(harmful)}")
    followed = {edit.remedy for program in PROGRAMS.values() for edit in program.edits}
    if untried := {remedy.name for remedy in REMEDIES} - followed:
        print(f"No edit follows these remedies: {', '.join(sorted(untried))}")
    has_erred = harmless["different"] or harmful["identical"] or harmful["close"]
    return int(bool(has_erred or untried or harmless["unknown"] > MOST_UNKNOWN * harmless.total()))


if __name__ == "__main__":
    sys.exit(main())

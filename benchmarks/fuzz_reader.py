"""Damages real runs, one file at a time, and puts each through everything that reads a run.

python benchmarks/fuzz_reader.py [--cases 2000] [--first 0] [--outputs-every 1] [--keep DIR] [RUN]...

With no RUN it records its own. A case's number is its seed, so `--first N --cases 1` repeats it on the same runs.
"""

import argparse
import contextlib
import io
import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from pathlib import Path
from random import Random

import damage
from click.testing import CliRunner

import looptrace
from looptrace import format as fmt
from looptrace.cli import commands
from looptrace.format.layout import capture_files
from looptrace.read import read_run
from looptrace.read.launches import open_launch
from looptrace.record.writer import host_label
from looptrace.reduce.run import profile_run
from looptrace.report.export import export_chrome, export_markdown, export_parquet, export_speedscope
from looptrace.report.outputs import publish
from looptrace.report.predictions import print_predictions
from looptrace.summary.predictions import predictions

TESTS = Path(__file__).parents[1] / "tests"
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--standalone"]
JOBS = {
    **{scene: [TESTS / "report" / "scenes" / f"{scene}.py"] for scene in ("two_loaders", "resizing", "killed")},
    "transforms": ["--detail", TESTS / "report" / "scenes" / "transforms.py"],
    "text_keys": [
        *("--", sys.executable, "-c"),
        "from torch.utils.data import DataLoader as D; d = {f'k{n}': n for n in range(64)}; list(D(d, 4, sampler=d))",
    ],
    "spent_budget": [
        *("--budget=1MB", "--", sys.executable, "-c"),
        "from torch.utils.data import DataLoader as D; list(D(range(150_000), 200, num_workers=2))",
    ],
    "prefetching": [TESTS / "analysis" / "scripts" / "shapes.py", "prefetching"],
    "elements": [TESTS / "live" / "scripts" / "chains.py", "nodes"],
    "device": [TESTS / "gpu" / "train.py", "stand-in", "HiddenByTheQueue"],
    "watched": ["--watch=get_batch", "--watch=readers:Reader", TESTS / "live" / "scripts" / "plain_functions.py"],
    "ranks": ["--", *TORCHRUN, TESTS / "live" / "scripts" / "ranks.py"],
}
PATIENCE_S = 60


class Broken(BaseException):
    """The contract was not kept. Not an Exception, which the diagnosis would catch."""


def record(folder: Path) -> list[Path]:
    for name, words in JOBS.items():
        command = [sys.executable, "-m", "looptrace", "run", "-o", name, *words]
        subprocess.run(command, cwd=folder, capture_output=True, env={**os.environ, "GLOO_SOCKET_IFNAME": "lo"})
    return [*sorted(TESTS.glob("stored/format-*")), *(folder / name for name in JOBS)]


def forget_the_end(run: Path) -> None:
    """As if it were live, or its launcher had been killed."""
    for path in capture_files(run):
        for at, text in damage.notes(path.read_bytes()).items():
            if json.loads(text)["topic"] == "end":
                damage.overwrite(path, at, bytes(8 + len(text)))


def watch(run: Path) -> None:
    """`top` reads only the files of living processes, so each is lent this one's name."""
    (live := run / "live" / fmt.CAPTURE_FOLDER).mkdir(parents=True)
    for number, path in enumerate(filter(Path.is_file, capture_files(run))):
        (live / f"{host_label()}-{os.getpid()}-{number}{fmt.CAPTURE_SUFFIX}").symlink_to(path)
    with contextlib.suppress(looptrace.LooptraceError):
        CliRunner().invoke(commands, ["top", str(live)], catch_exceptions=False)


def make_every_output(run: Path) -> None:
    publish(run, io.StringIO())
    capture, notes = read_run(run), json.loads((run / fmt.SUMMARY_FILE).read_bytes())["notes"]
    if faults := [note for note in notes if "could not be diagnosed" in note]:
        raise Broken(faults[0])
    json.loads((run / fmt.TRACE_FILE).read_bytes())
    export_chrome(capture, (capture.end // 2, capture.end), run / "export.json")
    export_parquet(capture, (0, capture.end), run / "parquet")
    export_markdown(job := profile_run(run).job, run / "verdict.md")
    with contextlib.suppress(looptrace.LooptraceError):  # it has no stacks
        export_speedscope(capture, (0, capture.end), run / "speedscope.json")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "looptrace:")
        repr(looptrace.load(run))
    with contextlib.suppress(looptrace.LooptraceError):
        print_predictions(predictions(job, {"cores": 4}, {}), io.StringIO())


def check_what_precedes(run: Path, path: Path, sound: bytes, intact: int) -> None:
    """The notes before the damage must be there, and the events too unless it took the note that names them."""
    texts = [text for at, text in damage.notes(sound).items() if at + 8 + len(text) <= intact]
    if not texts or b'"tally"' in sound:  # such a note goes with its totals, which come later
        return
    source = next(source for source in open_launch(run).sources if source.file.name == path.stem)
    file, read = source.file, [start for events in source.events() for start in events["start"].tolist()]
    named = {0, *(note["id"] for note in file.about("subject"))}
    events = [event for at, event in damage.events_by_offset(sound).items() if at + fmt.EVENT.size <= intact]
    starts = [event["start"] for event in events if event["subject"] in named]
    if file.notes[: len(texts)] != [*map(json.loads, texts)] or read[: len(starts)] != starts:
        raise Broken("something that precedes the damage was lost")


def try_case(number: int, sources: list[Path], run: Path, has_outputs: bool) -> str:
    """Returns how the reader took it."""
    random = Random(number)
    shutil.copytree(random.choice(sources) / fmt.CAPTURE_FOLDER, run / fmt.CAPTURE_FOLDER)
    if random.random() < 0.25:
        forget_the_end(run)
    paths = capture_files(run)
    (mutation,) = random.choices(list(damage.WEIGHTS), list(damage.WEIGHTS.values()))
    topic = b'"topic": "function"' if mutation in (damage.absurd_stack, damage.absurd_frame) else b'"topic": "loader"'
    (path,) = random.choices(paths, [1 + 3 * (topic in path.read_bytes()) for path in paths])
    sound, harm = path.read_bytes(), mutation(path, random)
    try:
        problems = read_run(run).problems
    except looptrace.LooptraceError:
        return "refused by name"
    if harm.is_evident and not any(path.name in problem for problem in problems):
        raise Broken(f"{mutation.__name__} gave no warning")
    check_what_precedes(run, path, sound, harm.intact)
    watch(run)
    if has_outputs:
        make_every_output(run)
    return "read with a warning" if problems else "read without one"


def campaign(cases: range, sources: list[Path], outputs_every: int, keep: Path | None) -> Counter[str]:
    def give_up(*_: object) -> None:
        raise Broken(f"no answer in {PATIENCE_S} s")

    signal.signal(signal.SIGALRM, give_up)
    outcomes: Counter[str] = Counter()
    slowest = 0.0
    for number in cases:
        with tempfile.TemporaryDirectory() as scratch:
            began = time.perf_counter()
            signal.alarm(PATIENCE_S)
            try:
                outcomes[try_case(number, sources, Path(scratch), number % outputs_every == 0)] += 1
            except KeyboardInterrupt:
                break
            except BaseException as error:  # a panic in Polars is no Exception
                outcomes["FAILED"] += 1
                frames = traceback.extract_tb(error.__traceback__)
                last = [frame for frame in frames if "-packages" not in frame.filename][-1]
                print(f"case {number}: {Path(last.filename).name}:{last.lineno}: {error!r:.200}", flush=True)
                if keep:
                    shutil.move(scratch, keep / str(number))
            finally:
                signal.alarm(0)
            slowest = max(slowest, time.perf_counter() - began)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(f"{outcomes.total()} cases:", ", ".join(f"{count} {outcome}" for outcome, count in outcomes.most_common()))
    print(f"slowest {slowest:.1f} s, peak memory {peak:.2f} GB")
    return outcomes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", type=Path, metavar="RUN")
    parser.add_argument("--cases", type=int, default=2000)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--outputs-every", type=int, default=1, help="they take ten times as long as the reading")
    parser.add_argument("--keep", type=Path, help="a folder for the runs that break the contract")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        sources = options.runs or record(Path(scratch))
        if problems := [problem for run in sources for problem in read_run(run).problems]:
            sys.exit(f"a sound run was called damaged: {problems[0]}")
        cases = range(options.first, options.first + options.cases)
        outcomes = campaign(cases, sources, options.outputs_every, options.keep)
    sys.exit(bool(outcomes["FAILED"]))


if __name__ == "__main__":
    main()

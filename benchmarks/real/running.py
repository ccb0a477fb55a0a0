"""Generates a program's data, times the program untraced, and traces it."""

import importlib.util
import json
import os
import shutil
import statistics
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from catalogue import Change, Program

CHECKOUT = Path(__file__).resolve().parents[2]


class Failed(Exception):
    pass


class Measured(NamedTuple):
    """Medians in seconds, and the least and greatest gain of any one pair of runs."""

    version: str
    repeats: int
    unfixed: float
    fixed: float
    added_setup: float
    """How much longer the fixed program takes to reach its loop, as when it builds a cache."""
    least: float
    greatest: float

    @property
    def gain(self) -> float:
        return self.unfixed / (self.fixed + self.added_setup)


def interpreter_for(program: Program) -> str | None:
    """This one if it has the program's extra, or else that of the extra's own venv. None if that was never made."""
    if not program.extra or importlib.util.find_spec(program.extra):
        return sys.executable
    venv = CHECKOUT / f".venv-{program.extra}"
    return str(venv / "bin" / "python") if any(venv.glob(f"lib/*/site-packages/{program.extra}")) else None


def python(program: Program | None, *arguments: object) -> subprocess.CompletedProcess[str]:
    """In the environment that the program needs."""
    command = [interpreter_for(program) if program else sys.executable, *arguments]
    if program and program.extra == "ray":  # It asks cloud metadata addresses whatever it is told.
        as_root = ["--map-root-user"] if os.geteuid() else []
        command = ["unshare", *as_root, "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh", *command]
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode:
        raise Failed(f"`{' '.join(done.args)}` ended with status {done.returncode}:\n{done.stderr[-2000:]}")
    return done


def data_for(program: Program, cache: Path) -> Path:
    """Generates the data if need be, and reads it, so that every run finds it in the page cache."""
    folder = cache / f"{program.name}-{program.data_version}"
    if not (folder / ".complete").exists():
        for outdated in cache.glob(f"{program.name}-{'?' * len(program.data_version)}"):
            shutil.rmtree(outdated)
        folder.mkdir(parents=True)
        python(program, program.path, folder, "--generate")
        (folder / ".complete").touch()
    for file in filter(Path.is_file, folder.rglob("*")):
        file.read_bytes()
    return folder


def measure(program: Program, cache: Path, repeats: int) -> Measured:
    timed = python(program, program.path, data_for(program, cache), "--time", repeats)
    pairs = json.loads(timed.stdout.splitlines()[-1])
    if len(steps := {run["steps"] for pair in pairs for run in pair}) > 1:
        raise Failed(f"its runs took different numbers of steps: {sorted(steps)}")
    rows = [(unfixed["loop"], fixed["loop"], max(fixed["setup"] - unfixed["setup"], 0)) for unfixed, fixed in pairs]
    gains = [unfixed / (fixed + added_setup) for unfixed, fixed, added_setup in rows]
    return Measured(program.version, repeats, *map(statistics.median, zip(*rows, strict=True)), min(gains), max(gains))


def _gains_in(file: Path) -> dict[str, dict]:
    return json.loads(file.read_text()) if file.exists() else {}


def recall(program: Program, file: Path) -> Measured | None:
    earlier = _gains_in(file).get(program.name)
    return Measured(**earlier) if earlier and earlier["version"] == program.version else None


def remember(program: Program, measured: Measured, file: Path) -> None:
    file.write_text(json.dumps(_gains_in(file) | {program.name: measured._asdict()}, indent=1))


def trace(program: Program, cache: Path, run: Path) -> str:
    """Returns what looptrace printed."""
    (run / "summary.json").unlink(missing_ok=True)  # A report that fails must not leave the last one to be judged.
    return python(program, "-m", "looptrace", "run", "-o", run, program.path, data_for(program, cache)).stderr


def report_again(run: Path) -> str:
    return python(None, "-m", "looptrace", "report", run).stdout


def changes_in(run: Path) -> list[Change]:
    try:
        return json.loads((run / "summary.json").read_text())["changes"]
    except (OSError, KeyError) as error:
        raise Failed(f"{run} has no list of changes: {error!r}") from error

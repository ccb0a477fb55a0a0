"""The first half of `make test-gpu`: records training jobs and their truths. It needs only torch and this checkout.

It leaves `log.txt` and a few `recordings-N.tar.xz` in the folder, and brings them up to date after each scenario.
`test_recordings.py` judges them, on any machine.
"""

import argparse
import contextlib
import importlib.util
import io
import json
import os
import signal
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

from scenarios import SCENARIOS

HERE = Path(__file__).resolve().parent
CAPTURE, DALI = "Captured", "MixedDecoder"
NAMES = [*list(SCENARIOS)[:4], CAPTURE, DALI, *list(SCENARIOS)[4:]]

_LARGEST_PACK, _MOST_PACKS = 15 * 2**20, 4  # which the tightest of borrowed machines lets back out
_LONGEST_COMMAND_S = 100
_FIRST_GUESS = 100_000  # rows a second


class Failed(Exception):
    pass


class Skipped(Exception):
    pass


class Recorder:
    def __init__(self, folder, is_stand_in, seconds, batches):
        self._folder, self._is_stand_in, self._batches = folder, is_stand_in, batches
        self._deadline = time.monotonic() + seconds
        self._machine = None

    def record(self, name):
        """Returns whether all went well. Whatever was recorded before a failure is kept."""
        began, truths = time.monotonic(), {"name": name, "is_stand_in": self._is_stand_in, "batches": self._batches}
        with tempfile.TemporaryDirectory() as scratch:
            (place := Path(scratch, name)).mkdir()
            try:
                self._run_all(name, place, truths)
            except Skipped as why:
                truths["skipped"] = str(why)
            except Exception as error:
                truths["failed"] = str(error) if isinstance(error, Failed) else repr(error)
            (place / "truths.json").write_text(json.dumps(truths))
            if not self._pack(place):
                truths["failed"] = "there was no room for its recording"
        outcome = next((f"{key}: {truths[key]}" for key in ("failed", "skipped") if key in truths), "recorded")
        self._log(f"{name:28} {time.monotonic() - began:5.1f} s  {outcome}")
        return "failed" not in truths

    def _run_all(self, name, place, truths):
        if self._machine is None:
            self._machine = self._run(place, "calibration", self._training(_FIRST_GUESS, "calibrate"))["calibrate"]
            self._log(json.dumps(self._machine))
        truths["machine"], pace, variables = self._machine, self._machine["rows_a_second"], {}
        if name == CAPTURE:
            traced = untraced = self._training(pace, "capture")
        elif name == DALI:
            if not (importlib.util.find_spec("nvidia") and importlib.util.find_spec("nvidia.dali")):
                raise Skipped("DALI is not installed")
            command = [sys.executable, HERE / "dali_train.py", "cpu" if self._is_stand_in else "mixed"]
            traced, untraced = [*command, "1"], [*command, "1", "2", "4"]
        else:
            scenario = SCENARIOS[name]
            if scenario.processes > self._machine["count"]:
                raise Skipped(f"it needs {scenario.processes} GPUs")
            if scenario.ranks > 1:
                variables = {"WORLD_SIZE": str(scenario.ranks), "PROCESSES": str(scenario.processes)}
            traced = self._training(pace, name, f"{name}:profiled")
            untraced = self._training(pace, name, *(f"{name}:{workers}" for workers in scenario.reruns))
        launcher = [sys.executable, HERE / "bare_launcher.py", place / "run"]
        failures = []
        for kind, command in (("traced", [*launcher, *traced]), ("untraced", untraced)):
            try:  # If only the traced run fails, the fault is looptrace's. So the other is tried whatever happens.
                truths[kind] = self._run(place, kind, command, variables)
            except Failed as failure:
                failures.append(str(failure))
        if failures:
            raise Failed("; ".join(failures))

    def _training(self, pace, *words):
        return [sys.executable, HERE / "train.py", "stand-in" if self._is_stand_in else f"real:{pace}", *words]

    def _run(self, place, kind, command, variables=None):
        """Returns what it told. Its output goes to files, which a worker that outlives it cannot hold open on us."""
        if (patience := min(_LONGEST_COMMAND_S, self._deadline - time.monotonic())) <= 0:
            raise Failed(f"no time was left for the {kind} run")
        inherited = {name: value for name, value in os.environ.items() if name not in ("RANK", "WORLD_SIZE")}
        variables = inherited | (variables or {}) | ({"BATCHES": str(self._batches)} if self._batches else {})
        with tempfile.TemporaryFile("w+") as told, open(place / f"{kind}.txt", "w+", errors="replace") as said:
            options = {"stdin": subprocess.DEVNULL, "stdout": told, "stderr": said, "start_new_session": True}
            process = subprocess.Popen(command, cwd=place, env=variables, **options)
            try:
                status = process.wait(patience)
            except subprocess.TimeoutExpired:
                raise Failed(f"the {kind} run had not ended after {patience:.0f} s") from None
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
            told.seek(0), said.seek(0)
            if status:
                raise Failed(f"the {kind} run ended with status {status}: {said.read().strip()[-600:]}")
            return {word: truth for line in told if line.startswith('{"') for word, truth in json.loads(line).items()}

    def _pack(self, place):
        """A pack is archives end to end, which `tar --ignore-zeros` reads as one. Returns whether there was room."""
        with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:xz", preset=1) as archive:
            archive.add(place, place.name)
        for pack in (self._folder / f"recordings-{number + 1}.tar.xz" for number in range(_MOST_PACKS)):
            if (pack.stat().st_size if pack.exists() else 0) + packed.tell() <= _LARGEST_PACK:
                with open(pack, "ab") as file:
                    file.write(packed.getbuffer())
                return True
        return False

    def _log(self, line):
        print(line, flush=True)
        with open(self._folder / "log.txt", "a") as log:
            print(line, file=log)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", choices=NAMES, default=NAMES, metavar="SCENARIO")
    parser.add_argument("--stand-in", action="store_true", help="use the stand-in for a GPU")
    parser.add_argument("--seconds", type=float, default=450, help="stop after this long (default 450)")
    parser.add_argument("--batches", type=int, help="cut each loop to this many, which is too few to judge its rate")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    for earlier in (*options.folder.glob("recordings-*.tar.xz"), options.folder / "log.txt"):
        earlier.unlink(missing_ok=True)
    recorder = Recorder(options.folder, options.stand_in, options.seconds, options.batches)
    return not all([recorder.record(name) for name in dict.fromkeys(options.only)])  # noqa: C419 (each is recorded)


if __name__ == "__main__":
    sys.exit(main())

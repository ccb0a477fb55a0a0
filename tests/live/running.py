"""Runs the scripts beside this file as a user would, and reads what comes out."""

import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import polars as pl
import pytest

from looptrace.read import read_run

SCRIPTS = Path(__file__).parent / "scripts"
SITES = Path(__file__).parent / "sites"  # each holds a sitecustomize
# Or these libraries would call home.
OFFLINE = {"HF_HUB_OFFLINE": "1", "NO_ALBUMENTATIONS_UPDATE": "1", "YOLO_OFFLINE": "true"}
LOOPTRACE = [sys.executable, "-m", "looptrace"]


@dataclass
class Result:
    status: int
    stdout: str
    stderr: str
    folder: Path

    @cached_property
    def said(self):
        """What the script printed with `tell`."""
        lines = (json.loads(line) for line in self.stdout.splitlines() if line.startswith('{"'))
        return {name: value for line in lines for name, value in line.items()}

    @cached_property
    def capture(self):
        return read_run(self.folder)

    @cached_property
    def summary(self):
        return json.loads((self.folder / "summary.json").read_bytes())

    @property
    def notes(self):
        return " ".join(self.summary["notes"])

    def events(self, category):
        events = json.loads((self.folder / "trace.json").read_bytes())["traceEvents"]
        return [event for event in events if event.get("cat") == category and event["ph"] == "X"]

    def loader(self, title):
        """The loader whose dataset, or else whose DALI source or operator, has this name."""
        (loader,) = (
            loader
            for loader in self.capture.loaders
            if title
            in (loader.facts["title"], *loader.facts.get("operators", ()), *(s["name"] for s in loader.sources))
        )
        return loader

    def summary_of(self, title):
        (entry,) = (entry for entry in self.summary["loaders"] if entry["id"] == self.loader(title).id)
        return entry

    def samples(self, title):
        return self._of(title, self.capture.located_samples()).sort("epoch", "batch", "start")

    def delivered(self, title):
        return self._of(title, self.capture.batches).filter("delivered")

    def spans(self, title, kind):
        return self._of(title, self.capture.spans).filter(kind=kind)

    def _of(self, title, frame):
        return frame.filter(pl.col("loader") == self.loader(title).id)


def execute(command, cwd, env=None, **options):
    """The run, if the command makes one, is expected in cwd/run."""
    done = subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        env={**os.environ, **OFFLINE, **(env or {})},
        capture_output=True,
        text=True,
        **options,
    )
    return Result(done.returncode, done.stdout, done.stderr, Path(cwd, "run"))


def looptrace(*words, cwd, **options):
    return execute([*LOOPTRACE, *words], cwd, **options)


def traced(script, *words, cwd, flags=(), check=True, **options):
    result = looptrace("run", "-o", "run", *flags, SCRIPTS / script, *words, cwd=cwd, **options)
    return succeeded(result) if check else result


def untraced(script, *words, cwd, check=True, **options):
    result = execute([sys.executable, SCRIPTS / script, *words], cwd, **options)
    return succeeded(result) if check else result


def succeeded(result):
    assert result.status == 0, result.stderr
    assert "could not be written" not in result.stderr, result.stderr
    assert "could not be diagnosed" not in " ".join(result.stderr.split()), result.stderr
    assert "turned itself off" not in " ".join(result.stderr.split()), result.stderr
    assert "No cause can be named: the loading of" not in " ".join(result.stderr.split()), result.stderr
    return result


def on_python_path(folder):
    return {"PYTHONPATH": os.pathsep.join(filter(None, (str(folder), os.environ.get("PYTHONPATH"))))}


def in_namespace(mount, command, afterwards=":"):
    """The command, with mounts that nothing else sees. Skips the test where that is not allowed."""
    unshare = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    if not shutil.which("unshare") or execute([*unshare, "mount -t tmpfs none /proc"], ".").status:
        pytest.skip("mount namespaces are not allowed here")
    return [*unshare, f'{mount} && "$@"; status=$?; {afterwards}; exit $status', "sh", *command]


def with_only_loopback(command):
    """The command, in a network namespace of its own. Ray asks cloud metadata addresses whatever it is told."""
    as_root = ["--map-root-user"] if os.geteuid() else []
    return ["unshare", *as_root, "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh", *map(str, command)]


def eventually(condition, patience=90):
    deadline = time.monotonic() + patience
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return found

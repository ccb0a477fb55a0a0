import json
import os
import subprocess
import sys
from pathlib import Path

from versions import SEES_POOLS

SCRIPTS = Path(__file__).parent / "scripts"


def looptrace(*words, cwd=None, under=()):
    command = [*under, sys.executable, "-m", "looptrace", *map(str, words)]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, env={**os.environ, "COLUMNS": "80"})


def trace(folder, script, *arguments, flags=(), under=()):
    """The finished command, and its loaders by the name of their dataset."""
    done = looptrace("run", "-o", folder / "run", *flags, SCRIPTS / script, *arguments, under=under)
    assert (folder / "run" / "summary.json").exists(), done.stderr
    summary = json.loads((folder / "run" / "summary.json").read_text())
    assert [note for note in summary["notes"] if SEES_POOLS or "level 'operators'" not in note] == []
    return done, {loader["name"].partition(" (")[0]: loader for loader in summary["loaders"]}


def flat(text):
    return " ".join(text.split())

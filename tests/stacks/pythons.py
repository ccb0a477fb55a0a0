"""Finds an interpreter of each version whose stacks can be read. As a script, fetches the missing ones if it can."""

import functools
import os
import shutil
import subprocess
import sys
from pathlib import Path

VERSIONS = ("3.10", "3.11", "3.12", "3.13", "3.14")
FETCHED = Path(os.environ.get("LOOPTRACE_TEST_PYTHONS") or Path(__file__).parents[2] / ".venv-matrix" / "pythons")


@functools.cache
def find(version):
    """None if the machine has none."""
    name, pyenv = f"python{version}", Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    candidates = [*FETCHED.glob(f"*/bin/{name}"), *pyenv.glob(f"versions/{version}.*/bin/{name}"), shutil.which(name)]
    for candidate in filter(None, candidates):
        done = subprocess.run([candidate, "-c", "import sys; print(sys.executable)"], capture_output=True, text=True)
        if done.returncode == 0:
            return done.stdout.strip()
    return None


def fetch(version):
    if shutil.which("micromamba"):
        subprocess.run(
            ["micromamba", "create", "-yq", "-p", FETCHED / version, "-c", "conda-forge", f"python={version}"]
        )
    elif shutil.which("uv"):
        subprocess.run(["uv", "python", "install", "--no-bin", "--install-dir", FETCHED, version])


if __name__ == "__main__":
    for wanted in VERSIONS:
        if not find(wanted):
            fetch(wanted)
            find.cache_clear()
        print(f"Python {wanted}: {find(wanted) or 'not found, so its stacks are not tested'}", file=sys.stderr)

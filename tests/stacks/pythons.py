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
    # A free-threaded build answers to the plain name too.
    check = f"import sys; assert ('t' in sys.abiflags) == {version.endswith('t')}; print(sys.executable)"
    for candidate in filter(None, candidates):
        done = subprocess.run([candidate, "-c", check], capture_output=True, text=True)
        if done.returncode == 0:
            return done.stdout.strip()
    return None


def fetch(version):
    if shutil.which("micromamba"):
        package = f"python-freethreading={version[:-1]}" if version.endswith("t") else f"python={version}"
        subprocess.run(["micromamba", "create", "-yq", "-p", FETCHED / version, "-c", "conda-forge", package])
    elif shutil.which("uv"):
        subprocess.run(["uv", "python", "install", "--no-bin", "--install-dir", FETCHED, version])


def find_or_fetch(version):
    if not find(version):
        fetch(version)
        find.cache_clear()
    return find(version)


if __name__ == "__main__":
    for wanted in VERSIONS:
        print(f"Python {wanted}: {find_or_fetch(wanted) or 'not found, so its stacks are not tested'}", file=sys.stderr)

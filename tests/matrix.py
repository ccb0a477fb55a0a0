"""Runs the tests on other versions than those used for development, against one wheel built from this checkout.

    python tests/matrix.py [--venvs DIR] [--only NAME] [PYTEST ARGUMENTS]

Each environment is a venv of about 6 GB, which is kept for the next run.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from importlib.metadata import PathDistribution
from pathlib import Path
from typing import NamedTuple
from zipfile import Path as ZipPath

from packaging.requirements import Requirement

ROOT = Path(__file__).resolve().parent.parent
TEST_TOOLS = ["hypothesis", "pillow", "pytest", "pytest-timeout"]
TESTS = ["tests/recording", "tests/live", "tests/stored", "tests/analysis", "tests/report/test_export.py"]
TESTS += ["--ignore=tests/live/test_frameworks.py"]


class Environment(NamedTuple):
    python: str
    libraries: list[str]
    at_lower_bounds: bool = False


ENVIRONMENTS = {
    "oldest": Environment("3.10", ["torch==2.1.2", "torchvision==0.16.2", "nvidia-dali-cuda120==1.53.*"], True),
    "newest-python": Environment("3.13", ["torch==2.13.*", "torchvision==0.28.*", "nvidia-dali-cuda120==2.4.*"]),
}


def output_of(*command, **variables):
    """Empty if the command is missing or fails."""
    if not shutil.which(command[0]):
        return ""
    done = subprocess.run(command, env={**os.environ, **variables}, capture_output=True, text=True)
    return done.stdout.strip() if done.returncode == 0 else ""


def find_python(version):
    where = (f"python{version}", "-c", "import sys; print(sys.executable)")
    found = output_of(*where) or output_of("pyenv", "exec", *where, PYENV_VERSION=version)
    return (
        found or output_of("uv", "python", "find", version) or sys.exit(f"No Python {version} on PATH, in pyenv or uv.")
    )


def build_wheel(folder):
    subprocess.run([sys.executable, "-m", "build", "--quiet", "--outdir", folder, ROOT], check=True)
    return next(Path(folder).glob("*.whl"))


def lower_bounds(wheel):
    """`polars>=1.30` as `polars==1.30`, for each of the wheel's dependencies."""
    (metadata,) = (entry for entry in ZipPath(wheel).iterdir() if entry.name.endswith(".dist-info"))
    return [line.replace(">=", "==") for line in PathDistribution(metadata).requires if not Requirement(line).marker]


def prepare(venv, environment, wheel):
    if not (venv / "bin" / "pip").exists():
        subprocess.run([find_python(environment.python), "-m", "venv", venv], check=True)
    install = [venv / "bin" / "pip", "install", "--quiet"]
    pins = lower_bounds(wheel) if environment.at_lower_bounds else []
    subprocess.run([*install, "--force-reinstall", "--no-deps", wheel], check=True)
    subprocess.run([*install, wheel, *environment.libraries, *pins, *TEST_TOOLS], check=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--venvs", type=Path, default=ROOT / ".venv-matrix", help="where the environments are kept")
    parser.add_argument("--only", choices=ENVIRONMENTS, help="one environment, instead of all")
    options, pytest_arguments = parser.parse_known_args()
    os.environ.pop("PYTHONPATH", None)  # it could put the checkout before the wheel
    own_programs = str(Path(sys.executable).parent)  # or they would pass for installed in every environment
    other_programs = [folder for folder in os.get_exec_path() if folder != own_programs]

    statuses = {}
    with tempfile.TemporaryDirectory() as folder:
        wheel = build_wheel(folder)
        for name in [options.only] if options.only else ENVIRONMENTS:
            venv = options.venvs.resolve() / name
            prepare(venv, ENVIRONMENTS[name], wheel)
            variables = {**os.environ, "PATH": os.pathsep.join([str(venv / "bin"), *other_programs])}
            statuses[name] = subprocess.call(["pytest", "-ra", *(pytest_arguments or TESTS)], cwd=ROOT, env=variables)
    for name, status in statuses.items():
        python, libraries, _ = ENVIRONMENTS[name]
        print(f"{'FAILED' if status else 'passed'}  {name}: Python {python}, {', '.join(libraries)}")
    sys.exit(any(statuses.values()))


if __name__ == "__main__":
    main()

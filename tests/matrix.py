"""Runs the tests on other versions than those used for development, against one wheel built from this checkout.

    python tests/matrix.py [--venvs DIR] [--only NAME] [PYTEST ARGUMENTS]

Each environment is a venv of about 6 GB, which is kept for the next run.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from importlib.metadata import PathDistribution
from pathlib import Path
from typing import NamedTuple
from zipfile import Path as ZipPath

from packaging.requirements import Requirement
from stacks.pythons import find_or_fetch

ROOT = Path(__file__).resolve().parent.parent
TEST_TOOLS = ["hypothesis", "markdown-it-py", "pillow", "pytest", "pytest-timeout", "pytest-xdist"]
TESTS = ["tests/recording", "tests/live", "tests/odd", "tests/stored", "tests/analysis", "tests/report/test_export.py"]
TESTS += ["tests/attach", "--ignore=tests/live/test_frameworks.py"]


class Environment(NamedTuple):
    python: str
    libraries: list[str]
    at_lower_bounds: bool = False


ENVIRONMENTS = {
    "oldest": Environment("3.10", ["torch==2.1.2", "torchvision==0.16.2", "nvidia-dali-cuda120==1.53.*"], True),
    "middle": Environment("3.13", ["torch==2.13.*", "torchvision==0.28.*", "nvidia-dali-cuda120==2.4.*"]),
    "newest": Environment("3.14", ["torch==2.16.*", "torchvision==0.29.*", "nvidia-dali-cuda120==2.4.*"]),
    "free-threaded": Environment("3.14t", ["torch==2.16.*", "numpy"]),
}


def build_wheel(folder):
    subprocess.run([sys.executable, "-m", "build", "--quiet", "--outdir", folder, ROOT], check=True)
    return next(Path(folder).glob("*.whl"))


def lower_bounds(wheel):
    """`polars>=1.30` as `polars==1.30`, for each of the wheel's dependencies."""
    (metadata,) = (entry for entry in ZipPath(wheel).iterdir() if entry.name.endswith(".dist-info"))
    return [line.replace(">=", "==") for line in PathDistribution(metadata).requires if not Requirement(line).marker]


def installer(venv, version):
    if not (venv / "bin" / "pip").exists():
        subprocess.run([find_or_fetch(version) or sys.exit(f"No Python {version}."), "-m", "venv", venv], check=True)
    return lambda *words: subprocess.run([venv / "bin" / "pip", "install", "--quiet", *words], check=True)


def run_tests_inside(venv, environment, wheel, arguments):
    install = installer(venv, environment.python)
    install("--force-reinstall", "--no-deps", wheel)
    install(wheel, *environment.libraries, *(lower_bounds(wheel) if environment.at_lower_bounds else []), *TEST_TOOLS)
    own_programs = str(Path(sys.executable).parent)  # or they would pass for installed in every environment
    path = [str(venv / "bin"), *(folder for folder in os.get_exec_path() if folder != own_programs)]
    return pytest(venv / "bin" / "pytest", arguments or TESTS, PATH=os.pathsep.join(path))


def run_jobs_inside(venv, environment, arguments):
    """Polars has no free-threaded wheels, so only the jobs run in such a Python. This one traces them."""
    install = installer(venv, environment.python)
    install("--force-reinstall", "--no-deps", ROOT)
    install(*environment.libraries)
    ours = Path(sys.executable).with_name("pytest")
    return pytest(ours, arguments or ["tests/odd"], LOOPTRACE_TEST_JOB_PYTHON=str(venv / "bin" / "python"))


def pytest(program, arguments, **variables):
    command = [program, "-ra", "-n", "2", "--dist", "loadfile", *arguments]
    return subprocess.call(command, cwd=ROOT, env={**os.environ, **variables})


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--venvs", type=Path, default=ROOT / ".venv-matrix", help="where the environments are kept")
    parser.add_argument("--only", choices=ENVIRONMENTS, help="one environment, instead of all")
    options, pytest_arguments = parser.parse_known_args()
    os.environ.pop("PYTHONPATH", None)  # it could put the checkout before the wheel

    statuses = {}
    with tempfile.TemporaryDirectory() as folder:
        wheel = build_wheel(folder)
        for name in [options.only] if options.only else ENVIRONMENTS:
            venv, environment = options.venvs.resolve() / name, ENVIRONMENTS[name]
            if environment.python.endswith("t"):
                statuses[name] = run_jobs_inside(venv, environment, pytest_arguments)
            else:
                statuses[name] = run_tests_inside(venv, environment, wheel, pytest_arguments)
    for name, status in statuses.items():
        python, libraries, _ = ENVIRONMENTS[name]
        print(f"{'FAILED' if status else 'passed'}  {name}: Python {python}, {', '.join(libraries)}")
    sys.exit(any(statuses.values()))


if __name__ == "__main__":
    main()

"""The recorder's C++ twin under the sanitizers, by running its own tests in a Python that has their runtime."""

import shutil
import sys
import sysconfig
from pathlib import Path

import pytest
from running import execute
from sanitizers import ADDRESS, PACKAGE, THREAD, compile_with, preloading

pytestmark = [pytest.mark.slow, pytest.mark.needs("g++", "setarch")]
ITS_TESTS = Path(__file__).parents[1] / "recording" / "test_pens.py"


@pytest.mark.parametrize("sanitizer", [ADDRESS, THREAD])
def test_its_tests_pass_and_nothing_is_found(sanitizer, tmp_path):
    folder = shutil.copytree(PACKAGE, tmp_path / "looptrace", ignore=shutil.ignore_patterns("*.so")) / "capture/native"
    sources = sorted(folder.glob("*.cpp"))
    compile_with(sanitizer, "-shared", f"-I{sysconfig.get_path('include')}", *sources, "-o", "_pen.so", cwd=folder)
    tests = [sys.executable, "-m", "pytest", "-s", "-p", "no:cacheprovider", "-k", "C++", ITS_TESTS]
    done = execute([*preloading(sanitizer), "PYTHONMALLOC=malloc", f"PYTHONPATH={tmp_path}", *tests], tmp_path)
    assert done.status == 0, done.stdout + done.stderr
    assert "Sanitizer" not in done.stderr

"""The recorder's C++ twin under the sanitizers, in a Python that has their runtime."""

import shutil
import sys
import sysconfig
from pathlib import Path

import pytest
from running import execute, looptrace, succeeded
from sanitizers import ADDRESS, PACKAGE, THREAD, compile_with, preloading

pytestmark = [pytest.mark.slow, pytest.mark.needs("g++", "setarch")]
ITS_TESTS = Path(__file__).parents[1] / "recording" / "test_event_writers.py"


MANY_THREADS = """
import threading
from looptrace.record import native, session

def work():
    recorder = session.recorder()
    for number in range(2000):
        block = recorder.sample_block(1, [number])
        event, block.items = recorder.begin(6, 0, 0, number, block.position), [number]
        list(block)
        event.end()

session.recorder()
threads = [threading.Thread(target=work) for _ in range(8)]
for step in (threading.Thread.start, threading.Thread.join):
    list(map(step, threads))
print(native._event_writer.__file__)
"""


def sanitized_python(sanitizer, copy):
    folder = shutil.copytree(PACKAGE, copy / "looptrace", ignore=shutil.ignore_patterns("*.so")) / "record/native"
    sources = sorted(folder.glob("*.cpp"))
    compile_with(
        sanitizer, "-shared", f"-I{sysconfig.get_path('include')}", *sources, "-o", "_event_writer.so", cwd=folder
    )
    return [*preloading(sanitizer), "PYTHONMALLOC=malloc", sys.executable]


def test_its_own_tests_pass_under_the_address_sanitizer(tmp_path):
    tests = ["-m", "pytest", "-s", "-p", "no:cacheprovider", "-k", "C++", ITS_TESTS]
    done = execute([*sanitized_python(ADDRESS, tmp_path), *tests], tmp_path)
    assert done.status == 0, done.stdout + done.stderr
    assert "Sanitizer" not in done.stderr


def test_many_threads_do_not_race(tmp_path):
    """Not its own tests, since Polars crashes under this sanitizer."""
    job = [*sanitized_python(THREAD, tmp_path), "-c", MANY_THREADS]
    run = succeeded(looptrace("run", "-o", "run", "--", *job, cwd=tmp_path))  # `-m` takes the copy in the folder
    assert run.stdout.startswith(str(tmp_path)) and "Sanitizer" not in run.stderr
    assert run.capture.samples.height == 8 * 2000

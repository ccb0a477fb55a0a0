"""The recorder's C++ twin under the sanitizers, in a Python that has their runtime."""

import json
import shutil
import sys
import sysconfig
from pathlib import Path

import pytest
from running import execute, looptrace, succeeded
from sanitizers import ADDRESS, PACKAGE, THREAD, compile_with, preloading

pytestmark = [pytest.mark.slow, pytest.mark.needs("g++", "setarch")]
ITS_TESTS = [Path(__file__).parents[1] / "recording" / name for name in ("test_event_writers.py", "test_timing.py")]


MANY_THREADS = """
import threading
from looptrace.probes.chains import timed_elements
from looptrace.record import native, session
from looptrace.record.probe import Probe

load = timed_elements(Probe("elements"), list, lambda *_: (0, 0, 0))

def work():
    recorder = session.recorder()
    for number in range(2000):
        block = recorder.sample_block(1, [number])
        event, block.items = recorder.begin(6, 0, 0, number, block.position), [number]
        load(block)
        event.end()

session.recorder()
threads = [threading.Thread(target=work) for _ in range(8)]
for step in (threading.Thread.start, threading.Thread.join):
    list(map(step, threads))
print(native.extension.__file__)
"""


def sanitized_python(sanitizer, copy):
    package = shutil.copytree(PACKAGE, copy / "looptrace", ignore=shutil.ignore_patterns("*.so"))
    sources = [
        file for part in ("record", "libraries/pytorch") for file in sorted(package.glob(f"{part}/native/*.cpp"))
    ]
    flags = "-shared", "-fno-exceptions", f"-I{sysconfig.get_path('include')}"
    compile_with(sanitizer, *flags, *sources, "-o", "_recorder.so", cwd=package / "record" / "native")
    return [*preloading(sanitizer), "PYTHONMALLOC=malloc", sys.executable]


@pytest.fixture(scope="module")
def with_address_sanitizer(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sanitized")
    return sanitized_python(ADDRESS, folder), folder


def test_its_own_tests_pass_under_the_address_sanitizer(with_address_sanitizer):
    python, folder = with_address_sanitizer
    done = execute([*python, "-m", "pytest", "-s", "-p", "no:cacheprovider", "-k", "C++", *ITS_TESTS], folder)
    assert done.status == 0, done.stdout + done.stderr
    assert "Sanitizer" not in done.stderr


@pytest.mark.needs("torch", "torchdata")
def test_the_shortcuts_pass_under_the_address_sanitizer(with_address_sanitizer):
    python, folder = with_address_sanitizer
    shutil.copy(Path(__file__).with_name("loaders.py"), folder)  # so that it imports the copy that is beside it
    done = execute([*python, "loaders.py"], folder)
    assert done.status == 0 and "Sanitizer" not in done.stderr, done.stderr
    assert max(json.loads(done.stdout)["calls"][0]) < 100, "the shortcuts were taken"


def test_many_threads_do_not_race(tmp_path):
    """Not its own tests, since Polars crashes under this sanitizer."""
    job = [*sanitized_python(THREAD, tmp_path), "-c", MANY_THREADS]
    run = succeeded(looptrace("run", "-o", "run", "--", *job, cwd=tmp_path))  # `-m` takes the copy in the folder
    assert run.stdout.startswith(str(tmp_path)) and "Sanitizer" not in run.stderr
    assert run.capture.samples.height == 8 * 2000

"""`compare --fail-if-slower` on real runs that did not end well."""

import shutil
import sys

import pytest
from running import execute, looptrace, succeeded

JOB = """
import contextlib, os, sys, time, looptrace
with looptrace.trace("run") if "block" in sys.argv else contextlib.nullcontext():
    for number, batch in enumerate(looptrace.watch([[1, 2]] * 100)):
        time.sleep(0.002)
        if number == 99 and "raises" in sys.argv: raise MemoryError
        if number == 99 and "killed" in sys.argv: os.kill(os.getpid(), 9)
"""


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("sound")).joinpath("job.py").write_text(JOB)
    return succeeded(looptrace("run", "-o", "run", "job.py", cwd=folder)).folder


def gate(sound, other):
    return looptrace("compare", sound, other, "--fail-if-slower", "99%", cwd=sound)


@pytest.mark.parametrize(
    ("words", "why"),
    [
        (["raises"], "ended with exit status 1"),
        (["killed"], "was killed by SIGKILL"),
        (["raises", "block"], "the traced block raised MemoryError"),
        (["killed", "block"], "ended inside the traced block"),
    ],
)
def test_a_run_that_failed_at_its_very_end(sound, tmp_path, words, why):
    start = [sys.executable] if "block" in words else [sys.executable, "-m", "looptrace", "run", "-o", "run"]
    run = execute([*start, sound.with_name("job.py"), *words], tmp_path)
    assert why.lower() in run.summary["job"]["verdict"].lower()
    assert (done := gate(sound, run.folder)).status == 1 and why in done.stderr


def test_a_sound_run_passes_and_a_damaged_copy_does_not(sound, tmp_path):
    shutil.copytree(sound, copy := tmp_path / "copy")
    assert gate(sound, copy).status == 0
    file = max(copy.rglob("*.ltc"), key=lambda path: b'"loader"' in path.read_bytes())
    file.write_bytes(file.read_bytes()[:-3000])
    assert (done := gate(sound, copy)).status == 1 and "records are damaged" in done.stderr

"""Runs the scripts beside this file, under `looptrace run` or under a reader in the test's own process."""

import contextlib
import functools
import subprocess
from pathlib import Path

import polars as pl
import pytest
import pythons
from running import eventually, looptrace, succeeded

from looptrace.observe.stacks.interpreter import Interpreter

SCRIPTS = Path(__file__).parent / "scripts"

every_python = pytest.mark.parametrize("version", pythons.VERSIONS)


def python(version):
    return pythons.find(version) or pytest.skip(f"no Python {version}: `python tests/stacks/pythons.py` may fetch it")


def sampled(script, *words, cwd, flags=(), interpreter=None):
    command = ["--", interpreter] if interpreter else []
    return succeeded(looptrace("run", "-o", "run", *flags, *command, SCRIPTS / script, *words, cwd=cwd))


@contextlib.contextmanager
def child(interpreter, script, *words):
    """The script must print a line once it is under way. Gives its interpreter, and its main thread."""
    with subprocess.Popen([interpreter, SCRIPTS / script, *words], stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            reader = Interpreter(process.pid)
            yield reader, eventually(lambda: reader.threads()[0].get(process.pid))
        finally:
            process.kill()


@functools.cache
def marks(script):
    """The words of each line's closing comment, by line."""
    lines = enumerate((SCRIPTS / script).read_text().splitlines(), 1)
    return {number: text.rpartition("  # ")[2].split() for number, text in lines if "  # " in text.lstrip()}


def at(stacks, script, mark):
    """The rows of `staged` whose line has that mark."""
    lines = [number for number, words in marks(script).items() if mark in words]
    return stacks.filter(pl.col("file").str.ends_with(script), pl.col("line").is_in(lines))


def commonest(stacks, column):
    assert stacks.height
    return stacks.group_by(column).agg(pl.col("weight").sum()).sort("weight")[column][-1]

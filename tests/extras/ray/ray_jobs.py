"""Runs the scripts beside this file, each in a network namespace of its own that has only loopback."""

import sys
from pathlib import Path

import pytest
from running import LOOPTRACE, execute, succeeded, with_only_loopback

SCRIPTS = Path(__file__).with_name("scripts")
MARKS = [pytest.mark.slow, pytest.mark.needs("ray.data", "torch", "unshare", "ip")]


def traced(script, cwd, *flags):
    return succeeded(execute(with_only_loopback([*LOOPTRACE, "run", "-o", "run", *flags, SCRIPTS / script]), cwd))


def untraced(script, cwd):
    return succeeded(execute(with_only_loopback([sys.executable, SCRIPTS / script]), cwd))


def place(script, comment):
    """Of the line that has this comment."""
    lines = (SCRIPTS / script).read_text().splitlines()
    (number,) = (number for number, line in enumerate(lines, 1) if f"# {comment}" in line)
    return f"{script}:{number}"


def entries(run, name):
    """In the summary, of the loaders whose dataset has this name."""
    return [entry for entry in run.summary["loaders"] if f", {name})" in entry["name"]]


def steps(entry):
    return {stage["name"]: stage for stage in entry["stream_stages"]}


def costliest_line(entry):
    return max((x for x in entry["hotspots"] if x["stage"] == "sample"), key=lambda hotspot: hotspot["share"])

"""Starts the scripts beside this file without looptrace, and attaches to them."""

import contextlib
import functools
import subprocess
import sys
from pathlib import Path

import psutil
from published import conforming
from running import looptrace, succeeded

SCRIPTS = Path(__file__).parent / "scripts"
TRAINING, PLAIN = SCRIPTS / "training.py", SCRIPTS / "plain.py"
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node", "2"]


@contextlib.contextmanager
def started(*command, **options):
    """Gives the process once it has printed a line, and ends its whole family afterwards."""
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            assert process.stdout.readline(), "the job ended before it was under way"
            yield process
        finally:
            for member in family(process.pid):
                with contextlib.suppress(psutil.Error):
                    member.kill()


def training(*words, launcher=(sys.executable,), **options):
    return started(*launcher, TRAINING, *words, **options)


def family(pid):
    with contextlib.suppress(psutil.Error):
        return [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
    return []


def attached(pid, *flags, cwd, seconds=2):
    result = succeeded(looptrace("attach", pid, "--for", seconds, "-o", "run", *flags, cwd=cwd, env={"COLUMNS": "200"}))
    conforming("summary", result.summary)
    return result


@functools.cache
def place(mark, script=TRAINING):
    """The line that ends in this comment, as "training.py:12"."""
    (number,) = (n for n, text in enumerate(script.read_text().splitlines(), 1) if text.endswith(f"  # {mark}"))
    return f"{script.name}:{number}"


def costliest_line(loader):
    return next(each["place"] for each in loader["hotspots"] if each["stage"] == "sample")

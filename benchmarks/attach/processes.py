"""Starts a job that prints a line once it is under way, and ends all of it afterwards."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Iterator

import psutil

LOOPTRACE = [sys.executable, "-m", "looptrace"]


@contextlib.contextmanager
def started(*command: object, **variables: str) -> Iterator[subprocess.Popen[str]]:
    words, environment = [sys.executable, *map(str, command)], os.environ | variables
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True, env=environment) as job:
        try:
            if not job.stdout.readline():
                sys.exit(f"{command} ended before it was under way")
            yield job
        finally:
            kill(job.pid)


def kill(pid: int) -> None:
    """With its descendants."""
    with contextlib.suppress(psutil.Error):
        for process in (psutil.Process(pid), *psutil.Process(pid).children(recursive=True)):
            with contextlib.suppress(psutil.Error):
                process.kill()


def looptrace(*words: object) -> None:
    if (done := subprocess.run([*LOOPTRACE, *map(str, words)], capture_output=True, text=True)).returncode:
        sys.exit(done.stderr)

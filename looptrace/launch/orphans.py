"""The processes that a job leaves behind when it is killed."""

import contextlib
import os
import signal
import time
from pathlib import Path

import psutil

from looptrace.observe.live.job import LiveJob
from looptrace.observe.sampler import Sampler

_PATIENCE_S = 6.0  # torch's workers look for their parent every five seconds
_POLL_S = 0.1


def let_orphans_finish(sampler: Sampler, capture: Path) -> None:
    """Workers outlive a killed main process for a while, and go on with the batches that they were given."""
    deadline = time.monotonic() + _PATIENCE_S
    sampler.sample()
    job = LiveJob([capture])
    while time.monotonic() < deadline and any("worker" in tail.latest for tail in job.tails()):
        time.sleep(_POLL_S)
        sampler.sample()


def hand_down(number: int, reached_group: bool, sampler: Sampler, capture: Path) -> None:
    """This signal killed the job, which so could not pass it on. Each process that it orphans gets it, once.

    One that left our process group is spared, since that is how a helper asks to be, unless it is loading data.
    """
    deadline = time.monotonic() + _PATIENCE_S
    job = LiveJob([capture])
    told = {os.getpid()}
    while time.monotonic() < deadline:
        sampler.sample()
        family = {process.pid: process for process in sampler.processes()}
        recording = {tail.pid for tail in job.tails()}
        for pid in recording - family.keys():  # too young for the sampler to have seen
            with contextlib.suppress(psutil.Error):
                family[pid] = psutil.Process(pid)
        is_anyone_owed = False
        for pid in family.keys() - told:
            with contextlib.suppress(psutil.Error, OSError):
                if not reached_group if os.getpgid(pid) == os.getpgrp() else pid in recording:
                    is_anyone_owed = True
                    if family[pid].ppid() not in family:
                        told.add(pid)
                        family[pid].send_signal(number)
        if not is_anyone_owed:
            return
        time.sleep(_POLL_S)


def kill_family(job: int) -> None:
    """SIGKILL for the job. Its descendants get SIGTERM first, so that those that clean up shared memory can."""
    descendants = []
    with contextlib.suppress(psutil.Error, OSError):
        descendants = psutil.Process(job).children(recursive=True)
    os.kill(job, signal.SIGKILL)
    _send(descendants, signal.SIGTERM)
    deadline = time.monotonic() + _PATIENCE_S
    while any(map(_is_alive, descendants)) and time.monotonic() < deadline:
        time.sleep(_POLL_S)
    _send(descendants, signal.SIGKILL)


def _is_alive(process: psutil.Process) -> bool:
    """In a container, nothing may ever reap an orphan."""
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _send(processes: list[psutil.Process], number: int) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.send_signal(number)
